import gc
import json
import os
import signal
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache

import psutil
import pytest
import torch

import graphfuzz.campaign.job
import graphfuzz.graph.oracles.kind  # noqa: F401
from graphfuzz.campaign import pool
from graphfuzz.cli import main
from graphfuzz.sandbox.target import select_targets
from graphfuzz.sandbox.worker import NO_TELEMETRY, Worker
from graphfuzz_operators import OPERATORS
from support import PLANTED

os.environ.update(NO_TELEMETRY)  # for the tests that import ONNX Runtime themselves
torch.set_num_threads(1)


def pytest_collection_finish():
    """As a job does, or every full collection walks all of torch and thousands of tests."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def forked_jobs():
    """Spares each job its imports, which take seconds. Commands in a subprocess start theirs as usual."""

    def launch(descriptor):
        parent = os.getpid()
        if child := os.fork():
            return psutil.Process(child)
        try:
            pool.serve(os.dup(descriptor), parent)
        finally:
            os._exit(1)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool, "launch", launch)
        yield


@pytest.fixture(scope="session")
def worker():
    """Gives the long-lived worker of a backend."""
    with ExitStack() as stack:
        yield cache(lambda name: stack.enter_context(Worker(select_targets([name], [PLANTED])[0])))


@pytest.fixture
def without_spec(monkeypatch):
    """Takes an operator's spec away, so that its meaning is borrowed."""
    return lambda name: monkeypatch.delitem(OPERATORS, name)


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process."""

    def run(*arguments):
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        signal.signal(signal.SIGTERM, handler)
        ran = Ran(stop.value.code, *capsys.readouterr())
        assert "Traceback" not in ran.err, ran.err
        return ran

    return run
