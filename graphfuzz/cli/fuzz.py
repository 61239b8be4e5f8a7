"""`graphfuzz fuzz`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from graphfuzz.campaign.campaign import run_campaign
from graphfuzz.campaign.folder import new_campaign_path
from graphfuzz.campaign.settings import read_config
from graphfuzz.cli import common
from graphfuzz.report.bug_report import finding_files
from graphfuzz.report.progress import Progress
from graphfuzz.report.terminal import print_summary


def fuzz(
    backends: common.Backends = None,
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="DIR", help="The campaign's folder; the same one resumes."),
    ] = None,
    time: Annotated[str | None, Option(metavar="DURATION", help="How long to run now, such as 8h.")] = None,
    cases: Annotated[
        int | None, Option(metavar="N", help="Stop when the campaign has this many cases in all.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="S", help="The seed of the cases. [default: random]")] = None,
    nodes: common.Nodes = None,
    jobs: common.Jobs = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the jobs on this Ray cluster, one for each CPU.")
    ] = None,
    mode: common.Mode = None,
    oracles: common.Oracles = None,
    operators: common.Operators = None,
    exclude_operators: common.ExcludedOperators = None,
    dtypes: common.Dtypes = None,
    focus: common.Focus = None,
    solver: common.Solver = None,
    plain: common.Plain = None,
    max_operands: Annotated[int | None, Option(metavar="N", help="The most operands. [default: 4]")] = None,
    max_rank: Annotated[
        int | None, Option(metavar="N", help="The most axes of a tensor. [default: 3]")
    ] = None,
    max_dim: Annotated[int | None, Option(metavar="N", help="The longest axis. [default: 6]")] = None,
    density: common.Density = None,
    patterns: common.Patterns = None,
    triage: Annotated[
        bool | None, Option(help="Without it, only count verdicts and save raw failures.")
    ] = None,
    guided: Annotated[
        bool | None, Option(help="Favour what is rare, and vary cases that reached something new.")
    ] = None,
    coverage: Annotated[bool | None, Option(help="Measure native coverage in the workers.")] = None,
    corpus: Annotated[list[Path] | None, Option(metavar="PATH", help="Add cases to the corpus.")] = None,
    known: common.KnownFile = None,
    timeout: common.Timeout = None,
    memory: common.Memory = None,
    options: common.CompilerOptions = None,
    trust_code: common.TrustCode = False,
    plugins: common.Plugins = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="Options in TOML; flags override them.")
    ] = None,
    json: common.Json = False,
) -> None:
    """Run a campaign, until --time or --cases is reached or it is interrupted."""
    flags = {name: value for name, value in locals().items() if value is not None and value != []}
    if not trust_code:  # the file may still give it
        del flags["trust_code"]
    given: dict[str, Any] = (read_config(config) if config else {}) | flags
    for name in ("config", "json"):
        given.pop(name, None)
    folder = Path(given.pop("output", None) or new_campaign_path())
    with Progress() as progress:
        summary = run_campaign(folder, given, finding_files, progress, progress.activity)
    if json:
        common.print_json(summary.to_json())
    else:
        print_summary(summary)
    common.exit_for_campaign(summary)
