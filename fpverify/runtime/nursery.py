"""An interpreter that has fpverify imported, and forks a fresh worker on request. Linux only.

A process with threads cannot fork safely, and the imports of a new interpreter take longer than most questions.
Between the nursery and each worker stands a *minder*, which collects the worker's status only when it is asked to.
Until then the worker's process number stays taken, so it is safe to kill.
"""

import contextlib
import importlib
import os
import signal
import socket
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn

from fpverify.runtime import processes, worker

_REQUESTS = 0
"""The nursery's standard input is a socket, which closes however the asking process ends."""
_DESCRIPTORS = 4


@contextlib.contextmanager
def opened() -> Iterator[Callable[[], processes.Process | None]]:
    """A function for `processes.nursery`. It gives None if the nursery has been killed."""
    requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = processes.interpreter(__name__, theirs.fileno())

    def start() -> processes.Process | None:
        try:
            return Nursling(requests)
        except (EOFError, ConnectionError):
            return None

    with requests, process:
        try:
            yield start
        finally:
            process.kill()


class Nursling(processes.Process):
    """A worker in this process's current folder, which waits for its job."""

    def __init__(self, requests: socket.socket) -> None:
        super().__init__()
        self._minder, theirs = Pipe()
        folder = os.open(".", os.O_PATH)
        try:
            with theirs:
                socket.send_fds(requests, [b"."], [*self._far_ends, folder, theirs.fileno()])
            self.pid = self._minder.recv()
        except BaseException:
            for end in (self.stdin, self.messages, self._minder):
                end.close()
            raise
        finally:
            for descriptor in (*self._far_ends, folder):
                os.close(descriptor)

    def _exit_code(self) -> int:
        with self._minder:
            self._minder.send("collect")
            return os.waitstatus_to_exitcode(self._minder.recv())


def _mind(stdin: int, answers: int, folder: int, control: int) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.fchdir(folder)
    pid = processes.fork(stdin, [folder, control], lambda: worker.main(answers))
    for descriptor in (_REQUESTS, stdin, answers):
        os.close(descriptor)
    with Connection(control) as asker, contextlib.suppress(EOFError, ConnectionError):
        asker.send(pid)
        asker.recv()
        asker.send(os.waitpid(pid, 0)[1])


def main() -> NoReturn:
    importlib.import_module("fpverify.search.engines.decision")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # nobody waits for a minder
    requests = socket.socket(fileno=_REQUESTS)
    requests.setblocking(True)
    while descriptors := socket.recv_fds(requests, 1, _DESCRIPTORS)[1]:
        if not os.fork():
            try:
                _mind(*descriptors)
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)
