"""Any Python function that turns an ONNX model into another, such as `onnxslim:slim`."""

from __future__ import annotations

import ast
import importlib.util
import inspect
import os
import re
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from importlib import metadata
from keyword import iskeyword
from pathlib import Path
from typing import Any

from graphfuzz_backends.backend import SMALLEST_MODEL, BadOption, Release, source_of
from graphfuzz_backends.rewriter import Rewriter, flaw_of

_NAME = r"[^\W\d]\w*(\.[^\W\d]\w*)*"
_TRIAL_SECONDS = 30
_NO_MODEL = "the function returns no model"


def import_tool(place: str) -> Any:
    """A module; or a file, which can import its neighbours."""
    import importlib.util
    import pathlib
    import sys

    if not place.endswith(".py"):
        return importlib.import_module(place)
    file = pathlib.Path(place)
    root = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    sys.path.insert(0, str(root))
    if root != file.parent:
        name = ".".join(file.relative_to(root).with_suffix("").parts)
        return importlib.import_module(name.removesuffix(".__init__"))
    name = f"{file.stem}_under_test" if file.stem in sys.modules else file.stem
    spec: Any = importlib.util.spec_from_file_location(name, file)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def takes_ir(function: Any) -> bool:
    import inspect
    import re

    try:
        wanted = str(next(iter(inspect.signature(function).parameters.values())).annotation)
    except ValueError:  # a native function may have no signature
        return False
    return bool(re.search(r"(\b|_)ir\b[\w.]*\.Model\b", wanted)) and "Proto" not in wanted


def call(function: Any, options: Any, program: bytes) -> tuple[Any, str | None]:
    """The new model, and which part of the returned value that is: None if it was changed in place."""
    import onnx

    model: Any = onnx.load_from_string(program)
    if takes_ir(function):
        import onnx_ir

        model = onnx_ir.from_proto(model)
    result = function(model, **options)
    if isinstance(result, tuple) and result:
        return result[0], "[0]"
    if hasattr(result, "model"):  # what a pass of onnx_ir returns
        return result.model, ".model"
    return (model, None) if result is None else (result, "")


def serialized(model: Any) -> bytes:
    import onnx

    if hasattr(model, "opset_imports"):
        import onnx_ir

        model = onnx_ir.to_proto(model)
    if not isinstance(model, (onnx.ModelProto, bytes)):
        raise TypeError(f"the function returns no model, but a value of type {type(model).__name__}")
    return model if isinstance(model, bytes) else model.SerializeToString()


class Function(Rewriter):
    name = "function"
    argument = "MODULE:FUNCTION or FILE.py:FUNCTION"
    takes_options = True
    declines = (*Rewriter.declines, r"^NotImplementedError")
    boilerplate = (
        *Rewriter.boilerplate,
        r"^AssertionError: (?=the result )",
        r"\[\w+InferenceError\] |Inference error\(s\): |\(op_type:[^)]*\): ",
        r"(?s)(?<=^the result is invalid: Nodes in a graph must be topologically sorted).*",
        r"^rewriter\.py:check_result$",
    )

    def __init__(self, text: str = "") -> None:
        place, _, self.attribute = text.strip().rpartition(":")
        self.place = _found(place)
        is_file = self.place.endswith(".py")
        path = Path(self.place)
        short = (path.parent.name if path.stem == "__init__" else path.name) if is_file else self.place
        super().__init__(f"{short}:{self.attribute}")
        self.signed_as = self.tool

    def lacks(self) -> str:
        is_file = self.place.endswith(".py")
        if not re.fullmatch(_NAME, self.attribute) or not (is_file or re.fullmatch(_NAME, self.place)):
            return "give it as -b function@MODULE:FUNCTION or -b function@FILE.py:FUNCTION"
        if is_file:
            return "" if os.path.isfile(self.place) else f"there is no file {self.place}"
        package = self.place.partition(".")[0]
        return (
            "" if _is_installed(package) else f"there is no module {package!r}; install it beside graphfuzz"
        )

    def spelled_out(self) -> str:
        return f"{self.place}:{self.attribute}"

    def anchored(self, text: str, folder: Path) -> str:
        place, colon, attribute = text.strip().rpartition(":")
        return f"{_found(place, folder)}{colon}{attribute}"

    def start(self) -> Release:
        import onnx  # noqa: F401  (once, and not in each fork)

        try:
            self._module = import_tool(self.place)
        except (Exception, SystemExit) as error:
            raise BadOption(f"{self.place} cannot be imported: {type(error).__name__}: {error}") from None
        self._function = _function_in(self._module, self.attribute, self.place)
        self._check_call()
        return self.released_as(self._version())

    def imported(self) -> str:
        return getattr(self._module, "__file__", None) or ""

    @property
    def keywords(self) -> dict[str, Any]:
        return {key: _collection(value) for key, value in self.options.items()}

    def rewrite(self, model: bytes) -> bytes:
        return serialized(call(self._function, self.keywords, model)[0])

    def rewrite_source(self) -> tuple[str, str]:
        functions = source_of(import_tool, takes_ir, call, serialized)
        rewrite = f"serialized(call(TOOL.{self.attribute}, {self.keywords!r}, model)[0])"
        return f"{functions}\n\nTOOL = import_tool({self.place!r})\n", rewrite

    def serve(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """How a short script imports and calls the function, and what it gets."""
        module, is_file = self._module.__name__, self.place.endswith(".py")
        is_plain = re.fullmatch(_NAME, module) and not module.endswith("_under_test")
        depth = module.count(".") + self.place.endswith("__init__.py")
        facts: dict[str, Any] = {
            "module": (module if is_file else self.place) if is_plain else "",
            "folder": str(Path(self.place).parents[depth]) if is_file and is_plain else "",
            "function": self.attribute,
            "keywords": "".join(_keyword(*item) for item in self.keywords.items()),
            "takes ir": takes_ir(self._function),
        }
        program = bytes.fromhex(arguments["program"])
        if arguments["call"]:
            with suppress(Exception):  # then the call is all that the script needs
                model, facts["part"] = call(self._function, self.keywords, program)
                facts |= {
                    "gives ir": hasattr(model, "opset_imports"),
                    "gives bytes": isinstance(model, bytes),
                }
                facts["flaw"] = flaw_of(program, serialized(model))[0]
        return facts

    def _check_call(self) -> None:
        """So that a mistake of the user's does not become a finding."""
        try:
            with suppress(ValueError):  # a native function may have no signature
                inspect.signature(self._function).bind(None, **self.keywords)
        except TypeError as error:
            given = "a model and these options" if self.options else "a model alone"
            raise BadOption(f"it cannot be called with {given}: {error}") from None
        complaint = _trial(self._function, self.keywords)
        if _NO_MODEL in complaint:
            raise BadOption(complaint.removeprefix("TypeError: "))
        if complaint and self.options and not _trial(self._function, {}):
            raise BadOption(f"with these options it fails on a model of one Relu: {complaint}")

    def _version(self) -> str:
        if self.place.endswith(".py"):
            return self.tool.rpartition(":")[0]
        package = self.place.partition(".")[0]
        with suppress(metadata.PackageNotFoundError):
            return f"{package} {metadata.version(package)}"
        return f"{package} {getattr(sys.modules[package], '__version__', '')}".strip()


def _is_installed(package: str) -> bool:
    """`python -m` also finds what lies in the working directory, where a worker does not look."""
    spec = importlib.util.find_spec(package) if package != "__main__" else None
    local = os.path.abspath(f"{package}.py"), os.path.abspath(f"{package}/__init__.py")
    return spec is not None and spec.origin not in local


def _found(place: str, folder: Path = Path()) -> str:
    """The whole path of a file, or of a module that only `folder` has: a worker runs elsewhere."""
    if place.endswith(".py"):
        return os.path.abspath(folder / os.path.expanduser(place))
    if not re.fullmatch(_NAME, place) or _is_installed(place.partition(".")[0]):
        return place
    stem = os.path.abspath(folder.joinpath(*place.split(".")))
    return next(filter(os.path.isfile, (f"{stem}.py", f"{stem}/__init__.py")), place)


def _function_in(module: Any, path: str, place: str) -> Callable[..., Any]:
    found = module
    for name in path.split("."):
        if not hasattr(found, name):
            close = get_close_matches(name, dir(found), 1)
            raise BadOption(
                f"{place} has no function {path!r}" + (f"; did you mean {close[0]!r}?" if close else "")
            )
        found = getattr(found, name)
    if not callable(found):
        raise BadOption(f"{path!r} in {place} is not a function, but of type {type(found).__name__}")
    return found


def _keyword(key: str, value: Any) -> str:
    return f", {key}={value!r}" if key.isidentifier() and not iskeyword(key) else f", **{ {key: value}!r}"


def _collection(value: Any) -> Any:
    """An option holds a list, a tuple or a dict as text."""
    if isinstance(value, str) and value.startswith(("[", "(", "{")):
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return ast.literal_eval(value)
    return value


def _trial(function: Callable[..., Any], keywords: Mapping[str, Any]) -> str:
    """What it raises for the smallest model. In a child, since a crash or a hang is for a finding to tell."""
    reading, writing = os.pipe()
    if child := os.fork():
        os.close(writing)
        os.waitpid(child, 0)
        os.set_blocking(reading, False)  # a process that the tool has started may hold the other end
        with open(reading, "rb") as pipe:
            return (pipe.read() or b"").decode(errors="replace")
    try:
        signal.alarm(_TRIAL_SECONDS)
        serialized(call(function, keywords, SMALLEST_MODEL)[0])
    except Exception as error:
        os.write(writing, f"{type(error).__name__}: {error}".encode(errors="replace")[:500])
    finally:
        os._exit(0)
