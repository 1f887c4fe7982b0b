"""Starting a worker: as a new interpreter or, where that is safe, as a copy of a process that has the imports."""

import abc
import gc
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from pathlib import Path
from typing import Any

CAN_FORK = sys.platform == "linux"

_ROOT = Path(__file__).resolve().parents[2]
_may_fork = False

nursery: ContextVar[Callable[[], "Process | None"] | None] = ContextVar("nursery", default=None)
"""Where this thread gets its workers, if it starts many."""


def allow_forking() -> None:
    """For the command line, which knows that a copy inherits nothing but fpverify. It saves the imports."""
    global _may_fork
    _may_fork = CAN_FORK


def fork(stdin: int, foreign: Iterable[int], work: Callable[[], object]) -> int:
    """The number of a copy of this process, which closes the `foreign` descriptors and does the work."""
    gc.freeze()  # or both processes would soon search every module for cycles
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for descriptor in foreign:
            os.close(descriptor)
        os.dup2(stdin, 0)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        work()
    finally:
        os._exit(1)


class Process(abc.ABC):
    """A worker. It reads its job from `stdin`, and answers on a pipe of its own, into which no `print` can stray."""

    pid: int

    def __init__(self) -> None:
        (child_in, parent_out), (parent_in, child_out) = os.pipe(), os.pipe()
        self.stdin, self.messages = os.fdopen(parent_out, "wb"), os.fdopen(parent_in, "rb")
        self._far_ends = child_in, child_out
        self.returncode: int | None = None

    @abc.abstractmethod
    def _exit_code(self) -> int:
        """Wait for the end. A signal gives its negative number."""

    def kill(self) -> None:
        if self.returncode is None:
            os.kill(self.pid, signal.SIGKILL)

    def wait(self) -> int:
        if self.returncode is None:
            self.returncode = self._exit_code()
        return self.returncode


class OwnCopy(Process):
    """Of this process, so it has its job already."""

    def __init__(self, request: tuple[Any, ...]) -> None:
        from fpverify.runtime.worker import serve

        super().__init__()
        (jobs, answers), near_ends = self._far_ends, (self.stdin.fileno(), self.messages.fileno())
        self.pid = fork(jobs, near_ends, lambda: serve(answers, *request))
        for descriptor in self._far_ends:
            os.close(descriptor)

    def _exit_code(self) -> int:
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


class Fresh(Process):
    """A new interpreter, which waits for its job."""

    def __init__(self) -> None:
        super().__init__()
        try:
            self._process = interpreter("fpverify.runtime.worker", *self._far_ends)
        finally:
            for descriptor in self._far_ends:
                os.close(descriptor)
        self.pid = self._process.pid

    def _exit_code(self) -> int:
        return self._process.wait()


_PROGRAM = """
import sys
sys.path.insert(0, {root!r})
import fpverify
sys.path[:] = sys.path[1:] + {path!r}
from {module} import main
main(*{descriptors!r})
"""
"""It takes fpverify from where the caller has it, whatever else is installed. Nothing else is shadowed from there."""


def interpreter(module: str, stdin: int, *descriptors: int) -> subprocess.Popen[bytes]:
    """A new interpreter that gives the descriptors to the module's `main`."""
    path = [entry for entry in sys.path if isinstance(entry, str) and os.path.isabs(entry)]
    program = _PROGRAM.format(root=str(_ROOT), path=path, module=module, descriptors=descriptors)
    return subprocess.Popen(
        [sys.executable, "-P", "-c", program],
        stdin=stdin,
        stdout=subprocess.DEVNULL,
        pass_fds=descriptors,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C reaches the parent alone, which then kills its children
    )


def _has_one_thread() -> bool:
    """Threads of native libraries count too."""
    return os.path.isdir("/proc/self/task") and len(os.listdir("/proc/self/task")) == 1


def launch(request: tuple[Any, ...]) -> tuple[Process, bytes]:
    """A worker for `worker.serve(*request)`, and what must still be written to its standard input."""
    if _may_fork and sys.stdin and sys.stdout and sys.stderr and _has_one_thread():
        return OwnCopy(request), b""
    message, start = pickle.dumps(request), nursery.get()
    return (start and start()) or Fresh(), message
