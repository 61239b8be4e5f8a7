"""A finding's short script: the program as text, the compiler's own calls, the inputs and one check."""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from graphfuzz.oracle.check import Checkable, Result, check, program_for, settings_for
from graphfuzz.oracle.judge import compare
from graphfuzz.oracle.kind import C, Kind, Restating
from graphfuzz.oracle.literals import HANDY, TooLong, array_source, text_source
from graphfuzz.oracle.reproduction import Reproduction
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.outcome import ServiceFailed
from graphfuzz.sandbox.worker import Worker
from graphfuzz.triage.assertion import assertion
from graphfuzz.triage.recurrence import Recurrence
from graphfuzz.triage.script import MEMORY_WATCH
from graphfuzz.triage.symptom import symptom
from graphfuzz_backends.backend import source_of
from graphfuzz_backends.idioms import calls_for, stages
from graphfuzz_backends.idioms.calls import Calls, Use, indented, literal, wrapped
from graphfuzz_backends.routines import routine_source

_MOST_EARLIER = 8
_PLAIN_TRIALS = ("inputs", "again", "between", "rebuilt")
_IMPORTS = {
    r"\bnp\.": "import numpy as np",
    r"\bonnx\.parser\.": "import onnx.parser",
    r"\bml_dtypes\.": "import ml_dtypes",
    r"\bctypes\.string_at\(outputs": "import ctypes",
    r"\bfaulthandler\.": "import faulthandler",
    r"\bcontextlib\.suppress\(Exception": "import contextlib",
    r"\btempfile\.NamedTemporaryFile\(.* as saved": "import tempfile",
    r"\bsys\.platform": "import sys",
    r"\bSimpleNamespace\(": "from types import SimpleNamespace",
}


def written_from_calls(
    kind: Kind[C],
    case: C,
    result: Result,
    culprit: Sequence[str],
    recurrence: Recurrence,
    worker: Worker,
    exact: bool = False,
) -> Reproduction | None:
    """With its repeats and earlier programs. None where only the general script can hold the case.

    With `exact` it also keeps what seldom matters: the number of threads, and weights as raw bytes.
    """
    backend = worker.backend
    if backend.judges_itself or backend.language == "torch" or program_for(case, worker).beside:
        return None
    is_quick_to_check = recurrence.is_steady and result.verdict != Verdict.TIMEOUT
    if isinstance(kind, Restating) and is_quick_to_check and not exact:
        case, result = _restated(kind, case, result, worker, culprit)
    try:
        return _Writer(case, result, worker, culprit, recurrence, exact).reproduction()
    except (TooLong, ServiceFailed):
        return None


def _restated(
    kind: Restating, case: Any, result: Result, worker: Worker, culprit: Sequence[str]
) -> tuple[Any, Result]:
    if (other := kind.restated(case, result)) is not None:
        again = check(other, worker, result.level)
        if symptom(again) == symptom(result) and (
            not culprit or check(other, worker, result.level, culprit).verdict == Verdict.PASS
        ):
            return other, again
    return case, result


class _Writer:
    def __init__(
        self,
        case: Checkable,
        result: Result,
        worker: Worker,
        culprit: Sequence[str],
        recurrence: Recurrence,
        exact: bool,
    ) -> None:
        self.exact = exact
        self.result, self.worker, self.recurrence = result, worker, recurrence
        self.program = program = program_for(case, worker)
        self.envelope = result.envelope or next(case.expected.envelopes())
        arrays = [*program.inputs.values(), *(allowed.value for allowed in self.envelope)]
        is_large = len(program.code) > 16 * HANDY or any(x is not None and x.size > HANDY for x in arrays)
        stage = result.outcome.stage
        self.use = Use(
            backend=worker.backend,
            program=program.code,
            level=result.level,
            settings=settings_for(case, worker),
            cure=culprit,
            stage=stage if stage in ("import", "compile") and not result.mismatch else "run",
            message=result.detail,
            crashes=result.verdict == Verdict.CRASH,
            is_delicate=exact or is_large or not recurrence.is_steady or result.verdict == Verdict.CRASH,
            expected=[allowed.value for allowed in self.envelope],
            ask=worker.service,
            name="model" if worker.backend.language == "onnx" else "program",
        )
        self.imports: list[str] = []
        self.programs: list[str] = []
        self.functions: list[str] = []

    def reproduction(self) -> Reproduction:
        body = self._one_run()
        if self.recurrence.runs > 1:
            body = [f"for _ in range({self.recurrence.runs}):  # not every run fails", *indented(body)]
        body = self._limited([*self._earlier(), *body])
        definitions = "\n\n".join(dict.fromkeys([*self.programs, *filter(None, self.functions)]))
        source = "\n".join([definitions, *body])
        imports = {*self.imports, *(line for pattern, line in _IMPORTS.items() if re.search(pattern, source))}
        return Reproduction(sorted(imports, key=_import_order), definitions, "\n".join(body), self.use.cure)

    def _one_run(self) -> list[str]:
        routine, trials = self.program.routine, list(self.program.options.get("trials", ()))
        if self.result.mismatch and self._wrong_output() is None:
            return self._by_routine()
        if routine == "once":
            return self._once()
        if routine == "each":
            return self._each()
        if routine == "repeat" and len(trials) == 1 and trials[0] in _PLAIN_TRIALS:
            return self._repeat(trials[0])
        if (
            routine == "repeat"
            and trials in (["threads"], ["reloaded"])
            and (lines := self._built_otherwise())
        ):
            return lines
        return self._by_routine()

    def _calls(self, use: Use, by_stages: bool = False) -> Calls:
        backend = self.worker.backend
        calls = stages.calls(use) if by_stages else calls_for(use)
        if backend.language == "onnx":
            from graphfuzz.graph.formats.model_source import model_source  # imports torch

            self.programs.append(model_source(use.program, use.name, self.exact))
        else:
            self.programs.append(calls.program or f"{use.name} = {text_source(use.program.decode().strip())}")
        self.imports += calls.imports
        self.functions.append(calls.definitions)
        return calls

    def _once(self) -> list[str]:
        calls, sets = self._calls(self.use), self.program.input_sets
        if self.use.stage != "run":
            return [*calls.load, *(calls.build if self.use.stage == "compile" else ())]
        if (place := self._wrong_output()) is None:
            is_in_conversion = re.search(r"\bin (to_)?numpy\b", self.result.outcome.log)
            places = range(len(self.envelope) // len(sets) if is_in_conversion else 0)
            converting = replace(calls, run=[*calls.run, *(f"print({calls.output(n)})" for n in places)])
            return [*calls.load, *calls.build, *_runs(converting, sets)]
        last, own = divmod(place, len(self.envelope) // len(sets))
        return [*calls.load, *calls.build, *_runs(calls, sets[: last + 1]), *self._check(calls.output(own))]

    def _each(self) -> list[str]:
        """The second program must agree with the first."""
        assert self.program.second_code is not None
        use, place = replace(self.use, stage="run"), self._wrong_output()
        uses = use, replace(use, program=self.program.second_code, name="rewritten")
        lines: list[str] = []
        for one, inputs in zip(uses, self.program.input_sets):
            calls = self._calls(one)
            lines += [*calls.load, *calls.build, *_runs(calls, [inputs])]
            if place is not None:
                output = calls.output(place - len(self.envelope) // 2)
                lines += [f"first = {output}"] if one is use else self._check(output, "first")
        return lines

    def _repeat(self, trial: str) -> list[str]:
        calls, place = self._calls(replace(self.use, stage="run")), self._wrong_output()
        (inputs, *others), start = self.program.input_sets, [*calls.load, *calls.build]
        first = [*start, *_runs(calls, [inputs])]
        again = {"between": _runs(calls, [*others, inputs]), "rebuilt": [*start, *calls.run]}.get(
            trial, calls.run
        )
        if place is None:
            return [*first, *again]
        count = len(self.envelope) - len(inputs) if trial == "inputs" else len(self.envelope) // 2
        if place < count:
            return [*first, *self._check(calls.output(place))]
        if trial == "inputs":
            return [*first, *self._check(f"inputs[{literal(list(inputs)[place - count])}]")]
        output = calls.output(place - count)
        if self.envelope[place].like is None:
            return [*first, *again, *self._check(output)]
        return [*first, f"first = np.copy({output})", *again, *self._check(output, "first")]

    def _built_otherwise(self) -> list[str]:
        """With more threads, or from the saved model. Nothing, if it takes the first run to tell."""
        backend, place, count = self.worker.backend, self._wrong_output(), len(self.envelope) // 2
        use = replace(self.use, stage="run")
        plain = calls_for(use)
        if not plain.save or (place is not None and (place < count or self.envelope[place].like is not None)):
            return []
        if self.program.options["trials"][0] == "threads":
            lines, calls = [], self._calls(replace(use, settings={**use.settings, backend.thread_option: 3}))
        else:
            lines = list(self._calls(use).save)
            calls = calls_for(replace(use, name="optimized", level=backend.levels[0], cure=()))
        lines += [*calls.build, *_runs(calls, [self.program.inputs])]
        return lines if place is None else [*lines, *self._check(calls.output(place - count))]

    def _by_routine(self) -> list[str]:
        """The stages and the routine, just as the worker ran them."""
        program, backend, use = self.program, self.worker.backend, self.use
        uses = [use, *(replace(use, program=code, name="rewritten") for code in program.codes[1:])]
        for one in uses:
            self._calls(one, by_stages=True)
        extras = backend.extras if program.routine == "repeat" else ()
        self.functions += [source_of(*(getattr(backend, x) for x in extras)), routine_source(program.routine)]
        members = [f"{name}={name}" for name in ("load", "build", "execute", *extras)]
        members += [
            f"extras={extras!r}",
            f"lowest={literal(backend.levels[0])}",
            f"timeout={backend.timeout}",
        ]
        encode = "SerializeToString" if backend.language == "onnx" else "encode"
        arguments = ["stages", "programs", "inputs", literal(use.level), "disabled" if use.cure else "[]"]
        arguments += [f"{name}={literal(value)}" for name, value in program.options.items()]
        lines = [
            *wrapped("stages = SimpleNamespace(", members, ")"),
            f"programs = [{', '.join(f'{one.name}.{encode}()' for one in uses)}]",
            *wrapped("inputs = [", (f"{{{', '.join(_items(x))}}}" for x in program.input_sets), "]"),
            f"outputs = {program.routine}({', '.join(arguments)})",
        ]
        if self.result.mismatch is None:
            return lines
        if (place := self._wrong_output()) is not None:
            like = self.envelope[place].like
            return [*lines, *self._check(f"outputs[{place}]", "" if like is None else f"outputs[{like}]")]
        tensors = [place for place, allowed in enumerate(self.envelope) if allowed.value is not None]
        return [
            *lines,
            f'assert len(outputs) == {len(self.envelope)}, f"there are {{len(outputs)}} outputs"',
            f'assert all(outputs[place] is not None for place in {tensors}), "an output is not a tensor"',
        ]

    def _wrong_output(self) -> int | None:
        """Its place among all outputs, if it is a tensor."""
        mismatch, outputs = self.result.mismatch, self.result.outcome.outputs
        for place, (allowed, actual) in enumerate(zip(self.envelope, outputs) if mismatch else ()):
            found = compare(allowed.given(outputs), actual) if actual is not None else None
            if found and mismatch and (found.aspect, found.output) == (mismatch.aspect, mismatch.output):
                return place
        return None

    def _check(self, output: str, other: str = "") -> list[str]:
        place, outputs = self._wrong_output(), self.result.outcome.outputs
        assert place is not None and self.result.mismatch is not None
        allowed, is_steady = self.envelope[place].given(outputs), self.recurrence.is_steady
        return [
            f"actual = {output}",
            *assertion(allowed, outputs[place], self.result.mismatch, other, is_steady),
        ]

    def _earlier(self) -> list[str]:
        earlier, lines = self.recurrence.earlier, []
        if earlier and (len(earlier) > _MOST_EARLIER or self.worker.backend.language != "onnx"):
            raise TooLong
        for number, (program, level, _) in enumerate(earlier, 1):
            settings = {**program.settings, **self.worker.backend.options}
            use = replace(self.use, program=program.code, level=level, settings=settings, expected=[None])
            calls = self._calls(replace(use, stage="run", name=f"earlier_{number}"))
            run = [*calls.load, *calls.build, *_runs(calls, program.input_sets)]
            lines += ["with contextlib.suppress(Exception):  # only the state that it leaves matters"]
            lines += indented(run)
        return lines

    def _limited(self, body: Sequence[str]) -> list[str]:
        if self.result.verdict == Verdict.TIMEOUT:
            start = f"faulthandler.dump_traceback_later({self.worker.timeout:g}, exit=True)  # it hangs"
            return [start, *body, "faulthandler.cancel_dump_traceback_later()"]
        if self.result.verdict == Verdict.OUT_OF_MEMORY:
            self.functions.append(MEMORY_WATCH.strip())
            return [f"watch_memory({self.worker.limits.memory})", *body]
        return list(body)


def _runs(calls: Calls, input_sets: Sequence[dict[str, Any]]) -> list[str]:
    if len(input_sets) == 1:
        return [*wrapped("inputs = {", _items(input_sets[0]), "}"), *calls.run]
    sets = (line for inputs in input_sets for line in wrapped("{", _items(inputs), "},"))
    return ["for inputs in (", *indented(sets), "):", *indented(calls.run)]


def _items(inputs: dict[str, Any]) -> Iterable[str]:
    return (f"{literal(name)}: {array_source(array)}" for name, array in inputs.items())


def _import_order(line: str) -> tuple[bool, bool, bool, str]:
    module = line.split()[1].partition(".")[0]
    return module != "__future__", module not in sys.stdlib_module_names, line.startswith("from"), line
