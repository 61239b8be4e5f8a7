"""The command line: one module for each command."""

import errno
import io
import os
import signal
import sys
import traceback
from importlib import metadata
from typing import Annotated

import typer

from graphfuzz.cli.backends import backends
from graphfuzz.cli.bisect import bisect
from graphfuzz.cli.common import Exit, print_json
from graphfuzz.cli.einsum import einsum
from graphfuzz.cli.fuzz import fuzz
from graphfuzz.cli.gen import gen
from graphfuzz.cli.known import known
from graphfuzz.cli.operators import operators
from graphfuzz.cli.reduce import reduce
from graphfuzz.cli.regress import regress
from graphfuzz.cli.report import report
from graphfuzz.cli.repro import repro
from graphfuzz.cli.validate import validate
from graphfuzz.errors import InputError, SetupError
from graphfuzz.report.terminal import say
from graphfuzz.sandbox.worker import ONE_THREAD

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for _command in (
    fuzz,
    gen,
    repro,
    reduce,
    report,
    regress,
    bisect,
    validate,
    einsum,
    known,
    backends,
    operators,
):
    app.command()(_command)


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
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name must not cost the report in an ASCII locale
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(arguments, prog_name="graphfuzz")
    except InputError as error:
        status, message = Exit.BAD_INPUT, str(error)
    except SetupError as error:
        status, message = Exit.OWN_FAULT, str(error)
    except OSError as error:
        status = Exit.BAD_INPUT if error.filename and error.errno != errno.ENOSPC else Exit.OWN_FAULT
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except Exception as error:
        traceback.print_exc()
        status, message = Exit.OWN_FAULT, f"this is a bug in graphfuzz: {type(error).__name__}: {error}"
    say(f"graphfuzz: {message}", stderr=True)
    if "--json" in arguments:
        print_json({"error": message})
    sys.exit(status)
