"""A failing case as a regression test, in the style of the compiler's own tests."""

import ast
import re
import textwrap
from dataclasses import dataclass, replace
from typing import NamedTuple

from graphfuzz.oracle.reproduction import Reproduction
from graphfuzz.oracle.verdict import Verdict
from graphfuzz.sandbox.script_run import ScriptRun
from graphfuzz.triage.script_check import ending, run_for, why_not
from graphfuzz.triage.scripts import Failing

_MAIN = 'if __name__ == "__main__":'
_WIDTH, _LONGEST_DETAIL, _LONGEST_NAME = 88, 300, 70
# So that a test's runner prints a failure as Python would.
_PLAIN_RUNNER = {
    "PYTEST_ADDOPTS": "--tb=native -s -p no:cacheprovider",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "CI": "",  # or PyTorch's writes XML, with a package that only its own CI has
}
_NO_PYTEST = "ModuleNotFoundError: No module named 'pytest'"
_HOPES = {
    Verdict.WRONG_RESULT: "is_right",
    Verdict.ERROR: "does_not_raise",
    Verdict.CRASH: "does_not_crash",
    Verdict.TIMEOUT: "does_not_hang",
    Verdict.OUT_OF_MEMORY: "fits_in_memory",
    Verdict.SLOW: "is_not_slow",
}


class _Style(NamedTuple):
    imports: tuple[str, ...]
    main: str
    base: str = ""  # of a test's class, if it has one
    comparison: str = "np.testing.assert_allclose"


_PLAIN = _Style((), "import pytest\n\nraise SystemExit(pytest.main([__file__]))")
_STYLES = {
    "tvm": _Style(("import tvm.testing",), "tvm.testing.main()", comparison="tvm.testing.assert_allclose"),
    "torch": _Style(
        ("from torch._inductor.test_case import TestCase, run_tests",), "run_tests()", "TestCase"
    ),
}


@dataclass(frozen=True)
class UpstreamTest:
    name: str
    text: str
    cured_text: str  # empty if no part can be switched off
    today: str  # "" if it failed as stated, or else why not
    cured: str | None  # "" if `cured_text` passed, or else why not


def upstream_test(failing: Failing, title: str) -> UpstreamTest:
    """It has been run both ways. The short form gives way to the general one if it does not do."""
    tests = []
    for form in (failing.short, lambda: _from_general(failing)):
        if reproduction := form():
            tests.append(_tried(failing, reproduction, title))
            if not tests[-1].today and (not tests[-1].cured or failing.is_against_eager):
                break
    return min(tests, key=lambda test: (bool(test.today), bool(test.cured)))


def _tried(failing: Failing, reproduction: Reproduction, title: str) -> UpstreamTest:
    name, result, worker = _name(failing), failing.result, failing.worker

    def run(text: str, fails: bool) -> ScriptRun:
        how = result if fails else None, worker, f"{name}.py"
        ran = run_for(*how, text, failing.case.files(), _PLAIN_RUNNER)
        if ran.exception[0] == _NO_PYTEST and text.endswith(_main(_PLAIN)):  # as in another release's folder
            return run_for(*how, f"{text.removesuffix(_main(_PLAIN))}{name}()\n", failing.case.files())
        return ran

    cured_text, cured, note = "", None, ""
    if cure := list(reproduction.cure):
        cured_text = _text(failing, reproduction, title, f"disabled = {cure!r}  # fails with []")
        ran = run(cured_text, fails=False)
        cured, note = (ending(ran), "") if ran.status != 0 else ("", f"  # passes with {cure!r}")
    text = _text(failing, reproduction, title, f"disabled = []{note}" if cure else "")
    return UpstreamTest(name, text, cured_text, why_not(run(text, fails=True), result, worker), cured)


def _from_general(failing: Failing) -> Reproduction:
    script = failing.general()
    takes_passes = "sys.argv[1:]" in script
    cure = failing.culprit if takes_passes else ()
    script = script.replace("sys.argv[1:]", "disabled" if cure else "[]")
    start, _, body = script.rpartition(f"{_MAIN}\n" if takes_passes else "\n\n\n")
    if failing.result.verdict != Verdict.TIMEOUT:  # a watchdog would end the tests that come later
        body = re.sub(r"(?m)^ *faulthandler\..*\n", "", body)
    start = re.sub(r"(?ms)^def tell_own_failure.*?^sys.excepthook = \w+$", "", start)  # the runner's job
    statements = ast.parse(start).body
    if isinstance(statements[0], ast.Expr):  # the docstring
        statements = statements[1:]
    first = next(s for s in statements if not isinstance(s, ast.Import | ast.ImportFrom))
    imports = list(map(ast.unparse, statements[: statements.index(first)]))
    definitions = "\n".join(start.split("\n")[first.lineno - 1 :])
    return failing.looped(Reproduction(imports, definitions, textwrap.dedent(body), cure))


def _name(failing: Failing) -> str:
    operators = failing.kind.describe(failing.case)["operators"][:3]
    names = " ".join([*failing.culprit[:1], *operators])
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z])", " ", names)
    words = dict.fromkeys(re.findall(r"[a-z0-9]+", spaced.lower()))
    subject = "_".join(textwrap.shorten(" ".join(words), _LONGEST_NAME, placeholder="").split())
    return f"test_{subject or 'program'}_{_HOPES[failing.result.verdict]}"


def _text(failing: Failing, reproduction: Reproduction, title: str, switch: str) -> str:
    style, name = _STYLES.get(failing.worker.backend.module, _PLAIN), _name(failing)
    body = _body(reproduction.body, style)
    test = f"def {name}({'self' * bool(style.base)}):\n" + _indented(f"{_docstring(failing, title)}\n{body}")
    if style.base:
        test = f"class TestRegression({style.base}):\n{_indented(test)}"
    imports = "\n".join(dict.fromkeys([*reproduction.imports, *style.imports]))
    top = "\n\n".join(filter(None, [imports, switch]))
    definitions = re.sub(r"\n\n+(?=def |class |@)", "\n\n\n", reproduction.definitions.strip("\n"))
    return "\n\n\n".join(filter(None, [top, definitions, test, _main(style)]))


def _body(body: str, style: _Style) -> str:
    body = re.sub(r'(?m)^ *print\("ok"\)$', "", body).lstrip("\n").rstrip()
    if not re.search(r"equal_nan=|strict=|err_msg=", body):  # which only NumPy's takes
        body = body.replace(_PLAIN.comparison, style.comparison)
    is_armed = "faulthandler.dump" in body and "faulthandler.cancel" not in body
    return f"{body}\nfaulthandler.cancel_dump_traceback_later()" if is_armed else body


def _docstring(failing: Failing, title: str) -> str:
    result = replace(failing.result, detail=failing.result.detail.strip().partition("\n")[0])
    seen = (
        f"With {result.backend} {result.version} at level {result.level}: {result.detail[:_LONGEST_DETAIL]}"
    )
    # Names from a model stay text.
    quoted = (repr(text + '"')[1:-2].replace("\\'", "'").replace('"', '\\"') for text in (title, seen))
    paragraphs = (textwrap.fill(text, _WIDTH, break_long_words=False) for text in quoted)
    return '"""' + "\n\n".join(paragraphs) + '\n"""'


def _main(style: _Style) -> str:
    return f"{_MAIN}\n{_indented(style.main)}\n"


def _indented(text: str) -> str:
    return textwrap.indent(text, "    ")
