"""A worker behaves the same whether it is a new interpreter or comes from a nursery."""

import contextlib

import psutil
import pytest

import fpverify
from fpverify.errors import LimitError
from fpverify.runtime import nursery, processes

pytestmark = pytest.mark.skipif(not processes.CAN_FORK, reason="a nursery needs Linux")

ENDLESS = {"model": "two-layer", "word": "a^3000000", "format": "float32", "softmax": "online"}


def descendants():
    return set(psutil.Process().children(recursive=True))


@contextlib.contextmanager
def workers_from(start):
    token = processes.nursery.set(start)
    try:
        yield
    finally:
        processes.nursery.reset(token)


@pytest.fixture(params=["interpreter", "nursery"])
def either(request):
    source = nursery.opened() if request.param == "nursery" else contextlib.nullcontext()
    with source as start, workers_from(start):
        yield


def test_a_worker_decides(either):
    assert fpverify.recognizes("contains-a", ".*a.*").verdict == "proved"


def test_a_worker_that_is_killed_gives_no_verdict(either):
    before = descendants()

    def kill_it(_):
        for process in descendants() - before:
            if not process.children():
                process.kill()

    with pytest.raises(LimitError, match="killed"):
        fpverify.run(**ENDLESS, timeout=60, progress=kill_it)


def test_no_worker_outlives_its_time(either):
    before = descendants()
    with pytest.raises(LimitError, match="time limit"):
        fpverify.run(**ENDLESS, timeout=0.5)
    assert not psutil.wait_procs(descendants() - before, timeout=30)[1]


def test_a_nursling_is_in_the_current_folder(tmp_path, monkeypatch):
    with nursery.opened() as start:
        monkeypatch.chdir(tmp_path)
        worker = start()
        with worker.stdin, worker.messages:
            folder = psutil.Process(worker.pid).cwd()
        assert (folder, worker.wait()) == (str(tmp_path), 1)


def test_work_goes_on_when_the_nursery_is_killed():
    before = descendants()
    with nursery.opened() as start, workers_from(start):
        (process,) = descendants() - before
        process.kill()
        assert fpverify.run("contains-a", "ab", timeout=60).accepted


def test_a_sweep_leaves_no_process():
    before = descendants()
    assert len(fpverify.sweep("collapse", "majority", bound=1, up_to=[2, 3], cache=None).rows) == 2
    assert not psutil.wait_procs(descendants() - before, timeout=30)[1]
