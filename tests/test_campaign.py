import os
import resource
import signal
import sqlite3
import subprocess
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from random import Random
from unittest.mock import Mock

import psutil
import pytest

from graphfuzz.campaign.job import Job
from graphfuzz.campaign.ledger import _Learned
from graphfuzz.campaign.schedule import Schedule
from graphfuzz.campaign.settings import Settings
from graphfuzz.campaign.steering import Avoidance
from graphfuzz.campaign.summary import read_summary
from graphfuzz.campaign.tasks import FailingCase, FuzzTask, Knowledge, TriageTask
from graphfuzz.errors import InputError
from graphfuzz.files import read_folder
from graphfuzz.graph.kind import GraphKind
from graphfuzz.graph.mode import generation
from graphfuzz.oracle.kind import Guidance
from graphfuzz.triage.finding import Fingerprint
from support import COMMAND, PLANTED, TESTS, run_script

FUZZ = ["fuzz", "--plain", "--dtypes", "float32", "--seed", 1]  # wide cases would meet real faults too
ON_PLANTED = [*FUZZ, "--plugin", PLANTED, "-b", "planted", "--nodes", 4]
ALONE = [*ON_PLANTED, "--jobs", 1, "--no-guided"]
REWRITES = [*ALONE, "--operators", "Add,Div"]
CLEAN = [*FUZZ, "-b", "onnxruntime", "--operators", "Add,Neg"]


def start(*arguments, **options):
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def wait_until(condition):
    deadline = time.monotonic() + 180
    while time.monotonic() < deadline:
        with suppress(InputError):
            if condition():
                return
        time.sleep(0.05)
    pytest.fail("it never happened")


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def meet_both_rewrites(cli, *options):
    """Each among its own two operators, where a campaign meets it dozens of times whatever its timing."""
    cli(*REWRITES, *options, "--cases", 100)
    return cli(*ALONE, *options, "--operators", "Sub,Abs", "--cases", 200, "--json")


def test_five_planted_faults_make_exactly_five_findings(cli, tmp_path, monkeypatch):
    limits = "--timeout", "2s", "--memory", "250M", "--no-coverage", "--oracle", "reference", "-o", tmp_path
    pairs = *ALONE, *limits, "--nodes", 2
    with monkeypatch.context() as patch:  # a hang is confirmed with the whole limit, so haste does no harm
        patch.setattr("graphfuzz.triage.diagnose._LEAST_PROBE_SECONDS", 0)
        assert cli(*pairs, "--operators", "Cos", "--cases", 2, "--json").json["verdicts"] == {"timeout": 2}
    cli(*pairs, "--operators", "Sin,Tanh,Abs", "--cases", 16)
    ran = meet_both_rewrites(cli, *limits)
    findings = ran.json["findings"]
    assert (ran.status, ran.json["cases"], ran.json["untriaged"]) == (1, 200, 0)
    assert sorted((f["verdict"], f["operators"], f["culprit"]) for f in findings) == [
        ("crash", ["Sin"], []),
        ("out-of-memory", ["Tanh"], []),
        ("timeout", ["Cos"], []),
        ("wrong-result", ["Add", "Div"], ["SwapDivOfAdd"]),
        ("wrong-result", ["Sub", "Abs"], ["DropAbsOfSub"]),
    ]
    assert sorted(path.name for path in (tmp_path / "findings").iterdir()) == sorted(
        f["id"] for f in findings
    )
    assert all(run_script(Path(finding["path"], "repro.py")).returncode for finding in findings)


def test_cases_is_the_total_over_resumes_and_options_are_kept(cli, tmp_path):
    first = cli(*CLEAN, "--cases", 30, "--jobs", 2, "-o", tmp_path, "--json")
    assert (first.status, first.json["cases"], first.json["verdicts"]) == (0, 30, {"pass": 30})
    assert "0 findings" in first.err  # plain lines of progress, since it is piped
    again = cli("fuzz", "--cases", 45, "-o", tmp_path, "--json").json
    assert (again["verdicts"], again["seed"]) == ({"pass": 45}, 1)
    assert [path.name for path in tmp_path.iterdir()] == ["campaign.db"]


def test_every_backend_gets_a_share(cli, tmp_path):
    ran = cli(*CLEAN, "-b", "tvm:unfused", "--cases", 20, "-o", tmp_path, "--json")
    assert {backend["name"] for backend in ran.json["backends"] if backend["cases"]} == {"onnxruntime", "tvm"}


def test_without_triage_failures_are_saved_for_later(cli, tmp_path):
    ran = cli(*REWRITES, "--cases", 40, "--no-triage", "-o", tmp_path, "--json")
    saved = list((tmp_path / "failures").iterdir())
    assert (ran.status, ran.json["findings"]) == (1, [])
    assert len(saved) == ran.json["verdicts"]["wrong-result"] > 0
    assert cli("repro", saved[0], "--plugin", PLANTED, "-b", "planted").status == 1
    later = cli("fuzz", "--triage", "-o", tmp_path, "--json").json
    assert sum(finding["hits"] for finding in later["findings"]) == len(saved)
    assert not list((tmp_path / "failures").iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name)
def test_a_stopped_campaign_loses_nothing_and_leaves_no_process(cli, tmp_path, number):
    with start(*REWRITES, "-o", tmp_path) as process:
        wait_until(lambda: read_summary(tmp_path).findings)
        assert "in use by a running campaign" in cli("fuzz", "-o", tmp_path).err
        before = cli("report", tmp_path, "--json").json
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        out, err = process.communicate()
    assert "Traceback" not in err
    assert number == signal.SIGKILL or (process.returncode == 130 and "resumes" in out)
    assert children
    wait_until(lambda: all(map(is_gone, children)))

    total = read_summary(tmp_path).cases + 10
    after = cli("fuzz", "--cases", total, "-o", tmp_path, "--json").json
    assert after["cases"] == total > before["cases"]
    assert {f["id"] for f in before["findings"]} <= {f["id"] for f in after["findings"]}
    assert all(Path(finding["path"], "repro.py").is_file() for finding in after["findings"])


def test_a_dead_job_costs_one_case(tmp_path):
    with start(*CLEAN, "--jobs", 1, "-o", tmp_path) as process:
        wait_until(lambda: read_summary(tmp_path).cases)
        psutil.Process(process.pid).children()[0].kill()
        wait_until(lambda: read_summary(tmp_path).own_faults)
        cases = read_summary(tmp_path).cases
        wait_until(lambda: read_summary(tmp_path).cases > cases)
        process.terminate()
        assert "graphfuzz itself failed" in process.communicate()[0]


def test_a_fault_of_our_own_is_counted_apart_and_the_batch_goes_on():
    class Faulty(GraphKind):
        def generate(self, seed, *arguments):
            return super().generate(seed, *arguments) if seed != "1/2" else 1 / 0

    with Job(Settings(backends=("onnxruntime",), seed=1), Faulty(), None) as job:
        report = job.perform(FuzzTask("onnxruntime", Knowledge(Guidance(), []), range(5), 600))
    assert report.verdicts.total() == 4
    assert [(fault.index, "ZeroDivisionError" in fault.trace) for fault in report.own_faults] == [(2, True)]


def test_a_failing_case_counts_as_a_use_of_its_features():
    menu = {"operators": ("Sin",), "dtypes": ("float32",), "plain": True}
    settings = Settings(("planted",), seed=1, nodes=1, plugins=(str(PLANTED),), **menu)
    with Job(settings, GraphKind(generation(settings)), None) as job:
        report = job.perform(FuzzTask("planted", Knowledge(Guidance(), []), range(1), 600))
    assert (report.verdicts, report.supported.total()) == ({"crash": 1}, 1)


def test_the_cases_that_are_traced_are_not_all_of_one_sort():
    settings = Settings(("onnxruntime",), seed=1, nodes=4, plain=True)
    with Job(settings, GraphKind(generation(settings)), None) as job:
        task = FuzzTask("onnxruntime", Knowledge(Guidance(), []), range(60), 600)
        drawn = [job._draw(index, "", task, job.workers["onnxruntime"]) for index in task.indices]
    assert any(one.watch.trace and len(one.case.graph.nodes) > 1 for one in drawn)


def test_a_full_disk_stops_it_cleanly_and_it_resumes(cli, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    quiet = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    with start(*CLEAN, "-o", tmp_path, preexec_fn=limit_file_size, env=quiet) as process:
        _, err = process.communicate()
    assert process.returncode == 3 and "is full" in err and "Traceback" not in err
    total = read_summary(tmp_path).cases + 5
    assert cli("fuzz", "--cases", total, "-o", tmp_path, "--json").json["cases"] == total


def test_a_campaign_that_can_judge_nothing_stops_and_says_why(cli, tmp_path):
    ran = cli("fuzz", "--plugin", PLANTED, "-b", "refuser", "--nodes", 1, "--time", "8h", "-o", tmp_path)
    assert ran.status == 125 and "declined, as everything is" in ran.out


def test_a_backend_that_will_not_start_is_named(cli, tmp_path):
    ran = cli("fuzz", "--plugin", TESTS / "unusable.py", "-b", "broken", "-o", tmp_path)
    assert ran.status == 3 and "libmissing.so" in ran.err


@pytest.mark.parametrize("name", ["notes.txt", "campaign.db"])
def test_a_folder_that_is_not_a_campaign_is_refused_untouched(cli, tmp_path, name):
    (tmp_path / name).write_text("precious " * 50)
    for arguments in (["fuzz", "-o", tmp_path], ["report", tmp_path]):
        ran = cli(*arguments)
        assert ran.status == 2 and "campaign" in ran.err
    assert read_folder(tmp_path) == {name: b"precious " * 50}


def test_a_newer_format_is_refused(cli, tmp_path):
    cli(*CLEAN, "--cases", 1, "-o", tmp_path)
    with closing(sqlite3.connect(tmp_path / "campaign.db")) as database:
        database.execute("PRAGMA user_version = 99")
    assert "newer graphfuzz" in cli("report", tmp_path).err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--time", "8 hours"], "not a duration"),
        (["--nodes", 0], "at least 1"),
        (["--operators", "Covn"], "did you mean 'Conv'"),
        (["--operators", "Sqrt", "--dtypes", "bool"], "none of the chosen operators"),
        (["--known", "missing.toml"], "missing.toml"),
        (["--memory", "4"], "not a size"),
        (["-b", "tmv"], "unknown backend"),
    ],
)
def test_a_mistyped_option_leaves_no_folder(cli, tmp_path, options, cause):
    ran = cli("fuzz", *options, "-o", tmp_path / "new")
    assert ran.status == 2 and cause in ran.err
    assert not (tmp_path / "new").exists()


def test_options_come_from_a_file_and_flags_win(cli, tmp_path):
    config = tmp_path / "night.toml"
    config.write_text(
        'backends = ["onnxruntime:all"]\noperators = ["Neg"]\ncases = 99\nseed = 4\noutput = "run"\n'
    )
    summary = cli("fuzz", "--config", config, "--cases", 7, "--json").json
    assert (summary["cases"], summary["seed"], summary["path"]) == (7, 4, str(tmp_path / "run"))
    config.write_text("node = 5")
    assert "night.toml: unknown option 'node'; did you mean 'nodes'" in cli("fuzz", "--config", config).err


def test_known_findings_are_counted_but_do_not_fail(cli, tmp_path):
    known, first = tmp_path / "known.toml", tmp_path / "first"
    found = meet_both_rewrites(cli, "-o", first).json["findings"]
    known.write_text('# mine\n[[known]]\npattern = "SwapDiv"\nlink = "https://example.org/1"\n')
    assert (
        cli("report", first, "--known", known, "--json").json["known"][0]["link"] == "https://example.org/1"
    )
    assert cli("known", first, "-o", known, "--json").json["added"] == 1
    assert known.read_text().startswith("# mine")

    ran = meet_both_rewrites(cli, "--seed", 2, "--known", known, "-o", tmp_path / "second")
    assert (ran.status, ran.json["findings"]) == (0, [])
    assert {f["id"] for f in ran.json["known"]} == {f["id"] for f in found}
    assert not list(tmp_path.glob("second/findings/*"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[known]]\nnote = 'x'", "either a signature or a pattern"),
        ("[[known]]\npattern = '('", "entry 1"),
        ("[[known]]\nsignatur = 'x'", "did you mean 'signature'"),
        ("[known", "not valid TOML"),
    ],
)
def test_a_bad_known_file_names_the_cause(cli, tmp_path, text, cause):
    (tmp_path / "known.toml").write_text(text)
    ran = cli("fuzz", "--known", tmp_path / "known.toml", "-o", tmp_path / "run")
    assert ran.status == 2 and cause in ran.err


@pytest.mark.parametrize(("is_new", "triaged"), [(False, 24), (True, 50)])
def test_a_new_symptom_gets_more_of_the_time_for_triage(is_new, triaged, monkeypatch):
    failure, clock = FailingCase(0, "tvm", "fused", "error", "", "", {}), [0]
    ledger = Mock(waiting=[failure], samples=[], attempts=0, next_index=0)
    ledger.has_promising_failure.return_value = is_new
    ledger.triage_task.return_value = TriageTask("tvm", None, failure, True)
    monkeypatch.setattr("graphfuzz.campaign.schedule.time", Mock(monotonic=lambda: clock[0]))
    schedule, tasks = Schedule(Settings(), ["tvm"], ledger), []
    for _ in range(100):
        tasks.append(schedule.assign(0))
        clock[0] += 100
        schedule.finish(0, None)
    assert sum(isinstance(task, TriageTask) for task in tasks) == pytest.approx(triaged, abs=1)


def test_a_recurring_fault_is_mostly_avoided_but_never_wholly():
    fault, random = Fingerprint("id", "", frozenset({"Sin:float32"}), (), "", ""), Random(0)

    def avoided(hits, *traits, failing=1.0):
        knowledge, avoidance, count = Knowledge(Guidance(), [(fault, hits)]), Avoidance(), 0
        for _ in range(1000):
            if avoidance.avoids(knowledge, frozenset(traits), random):
                count += 1
            else:
                avoidance.note(knowledge, frozenset(traits), passed=random.random() > failing)
        return count

    assert avoided(2, "Sin:float32") == avoided(500, "Sin:float16") == 0
    assert 900 < avoided(500, "Sin:float32", "Add:float32") < 1000
    assert avoided(500, "Sin:float32", failing=0.05) < 150  # the likeness is far wider than the fault


def test_a_symptom_that_keeps_giving_new_faults_is_triaged_before_one_that_does_not():
    learned = _Learned.__new__(_Learned)
    learned.triaged, learned.found = Counter(vague=10, precise=1), Counter(vague=5, precise=1)
    assert learned.promise("unseen") > learned.promise("vague") > learned.promise("precise")
