"""`graphfuzz validate`"""

from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from graphfuzz.campaign.folder import new_campaign_path
from graphfuzz.campaign.settings import Settings
from graphfuzz.cli import common
from graphfuzz.files import write_text
from graphfuzz.report.terminal import say
from graphfuzz.report.validation import print_validation
from graphfuzz.validation.options import MEASURES, METHODS, Options


def validate(
    model: Annotated[Path, Argument(metavar="MODEL", help="An ONNX model, or a case's folder.")],
    backends: common.Backends = None,
    data: Annotated[
        list[Path] | None,
        Option(
            metavar="PATH",
            help="Samples, as .npz, .npy, .safetensors, .pt, ONNX test data, or a folder of images.",
        ),
    ] = None,
    ranges: Annotated[
        list[str] | None,
        Option(
            "--range", metavar="NAME=LOW,HIGH", help="The range of an input; with no name, of all floats."
        ),
    ] = None,
    shapes: common.Shapes = None,
    imagenet: Annotated[bool, Option("--imagenet", help="Normalize images as for ImageNet.")] = False,
    samples: Annotated[
        int | None, Option(metavar="N", help="How many to check. [default: 2 made up, or 8 of the data]")
    ] = None,
    seed: Annotated[int, Option(min=0, metavar="S", help="The seed of the samples.")] = 0,
    relations: Annotated[
        list[str] | None,
        Option(
            "--relation",
            metavar="CHAIN",
            help="A relation to check, such as 'noise(0.01) >> flip >> same_label'.",
        ),
    ] = None,
    coverage: Annotated[
        str | None, Option(metavar="|".join(MEASURES), help="Pick samples by this measure of coverage.")
    ] = None,
    gini: Annotated[bool, Option("--gini", help="Pick near-ties, and run them first.")] = False,
    candidates: Annotated[
        int, Option(metavar="N", help="How many to pick samples from.")
    ] = Options.candidates,
    steps: Annotated[
        str | None, Option(metavar="|".join(METHODS), help="Add samples by gradient steps.")
    ] = None,
    distance: Annotated[
        float, Option(metavar="D", help="How far those may move an element.")
    ] = Options.distance,
    mutants: Annotated[int, Option(min=0, metavar="N", help="Measure the check on this many mutants.")] = 0,
    intervals: Annotated[
        bool, Option("--intervals", help="Name the nodes that can overflow float16 or leave their domain.")
    ] = False,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="DIR", help="For findings and follow-up inputs.")
    ] = None,
    html_file: common.Html = None,
    max_elements: common.MaxElements = None,
    timeout: common.Timeout = None,
    memory: common.Memory = None,
    options: common.CompilerOptions = None,
    plugins: common.Plugins = None,
    json: common.Json = False,
) -> None:
    """Find out whether a compiler changes a real model's answers, and where."""
    from graphfuzz.report.html import validation_html
    from graphfuzz.report.stored_validation import FOLLOW_UPS, run_validation

    given: dict[str, Any] = locals() | {"max_elements": max_elements or Options.max_elements}
    wanted = Options(
        **{field.name: given[field.name] for field in fields(Options) if given.get(field.name) is not None}
    )
    settings = Settings().updated(
        {"backends": backends, "plugins": plugins, "timeout": timeout, "memory": memory, "options": options}
    )
    output = output or new_campaign_path()
    report = run_validation(model, wanted, settings, output, partial(say, stderr=True))
    report.notes += [f"The follow-up inputs are in {output / FOLLOW_UPS}."] if report.follow_ups else []
    if json:
        common.print_json(report.to_json())
    else:
        print_validation(report)
    if html_file:
        write_text(html_file, validation_html(report))
    common.exit_for_verdicts(row.verdict for row in report.results)
