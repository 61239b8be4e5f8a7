"""The command line: one module for each command."""

import errno
import os
import signal
import sys
import traceback
from contextlib import suppress
from importlib import metadata
from typing import Annotated, Any

import typer

from graphfuzz.cli.backends import backends
from graphfuzz.cli.bisect import bisect
from graphfuzz.cli.common import Exit, print_json
from graphfuzz.cli.completion import completion
from graphfuzz.cli.corpus import corpus
from graphfuzz.cli.einsum import einsum
from graphfuzz.cli.export import export
from graphfuzz.cli.fuzz import fuzz
from graphfuzz.cli.gen import gen
from graphfuzz.cli.help import Command, Commands
from graphfuzz.cli.known import known
from graphfuzz.cli.mark import mark
from graphfuzz.cli.merge import merge
from graphfuzz.cli.operators import operators
from graphfuzz.cli.passes import passes
from graphfuzz.cli.process import interruptible, lasting_output
from graphfuzz.cli.reduce import reduce
from graphfuzz.cli.regress import regress
from graphfuzz.cli.releases import releases
from graphfuzz.cli.report import report
from graphfuzz.cli.repro import repro
from graphfuzz.cli.validate import validate
from graphfuzz.errors import InputError, SetupError
from graphfuzz.oracle.focus import NeverFired
from graphfuzz.report.terminal import say
from graphfuzz.sandbox.worker import ONE_THREAD


class _Commands(Commands):
    def invoke(self, ctx: Any) -> Any:
        """typer would exit 1 on these errors, which claims a finding."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            say("graphfuzz: a pipe was closed before the command could finish", stderr=True)
            raise typer.Exit(128 + signal.SIGPIPE) from None
        except EOFError as error:
            raise RuntimeError("a file or a pipe ended early") from error


app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (
    fuzz,
    gen,
    repro,
    reduce,
    report,
    mark,
    merge,
    regress,
    bisect,
    export,
    releases,
    validate,
    einsum,
    known,
    corpus,
    backends,
    passes,
    operators,
    completion,
):
    app.command(cls=Command)(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"graphfuzz {metadata.version('graphfuzz')}")
        raise typer.Exit


@app.callback()
def _graphfuzz(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Find bugs in deep-learning compilers."""


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    os.environ.update(ONE_THREAD | dict(os.environ))
    with lasting_output(), interruptible() as signals:
        try:
            app(arguments, prog_name="graphfuzz")
        except KeyboardInterrupt:
            sys.exit(Exit.INTERRUPTED)
        except Exception as error:
            # A library may turn an interrupt into an error of its own, as while it is imported.
            sys.exit(Exit.INTERRUPTED if signals else _report(error, "--json" in arguments))


def _report(error: Exception, json: bool) -> Exit:
    trace = ""
    if isinstance(error, InputError):
        status, message = Exit.BAD_INPUT, str(error)
    elif isinstance(error, NeverFired):
        status, message = Exit.NOTHING_JUDGED, str(error)
    elif isinstance(error, SetupError):
        status, message = Exit.OWN_FAULT, str(error)
    elif isinstance(error, OSError):
        status = Exit.BAD_INPUT if error.filename and error.errno != errno.ENOSPC else Exit.OWN_FAULT
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    else:
        trace = "".join(traceback.format_exception(error))
        status, message = Exit.OWN_FAULT, f"this is a bug in graphfuzz: {type(error).__name__}: {error}"
    with suppress(OSError):  # the output may be what failed
        say(f"{trace}graphfuzz: {message}", stderr=True)
        if json:
            print_json({"error": message})
    return status
