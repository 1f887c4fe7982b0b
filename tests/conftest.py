import contextlib
import itertools
import os
from collections import defaultdict

import pytest

from fpverify.interface.cli import execute
from fpverify.runtime import nursery, processes

collect_ignore = ["data"]

os.environ.setdefault(
    "OMP_NUM_THREADS", "1"
)  # each core has a worker already, and PyTorch's threads would fight it


def pytest_addoption(parser):
    parser.addoption("--bits", type=int, default=6, help="test every operand of the formats up to this width")
    parser.addoption("--thorough", action="store_true", help="run every test, case and seed")


def is_picked(number):
    """One number in seven, 0 among them. The golden ratio leaves no residue class out."""
    return number * 0.618034 % 1 < 1 / 7


def pytest_collection_modifyitems(config, items):
    if config.getoption("thorough"):
        return
    kept, counters = [], defaultdict(itertools.count)
    for item in items:
        if item.get_closest_marker("slow"):
            continue
        seed = item.callspec.params.get("seed", 0) if hasattr(item, "callspec") else 0
        if not is_picked(seed):
            continue
        if not item.get_closest_marker("sampled") or is_picked(next(counters[item.function])):
            kept.append(item)
    items[:] = kept


def pytest_generate_tests(metafunc):
    if "small_format" in metafunc.fixturenames:
        bits = metafunc.config.getoption("bits")
        metafunc.parametrize("small_format", [f"e{e}m{m}" for e in range(2, 9) for m in range(2, bits - e)])


@pytest.fixture(scope="session", autouse=True)
def forked_workers():
    """Saves each worker its imports. test_workers.py also starts them as new interpreters."""
    with nursery.opened() if processes.CAN_FORK else contextlib.nullcontext() as start:
        processes.nursery.set(start)
        yield


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command line in an empty folder. Gives the exit code, standard output and standard error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        code = execute([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run
