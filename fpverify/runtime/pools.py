"""Many pieces of work side by side: on this machine's cores, or on a Dask cluster.

Either way a piece runs in a thread, and starts its own child processes under its own limits.
"""

import functools
import hashlib
import pickle
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from fpverify import extras
from fpverify.errors import InputError, InternalError, printable
from fpverify.runtime.asking import cores

T = TypeVar("T")

_CONNECTING_SECONDS = 10
_WAITING_SECONDS = 60


class Slot(NamedTuple):
    """How many processes a piece may use, and what tells it to stop."""

    workers: int
    cancelled: threading.Event | None = None


@functools.cache
def fingerprint() -> str:
    """Equal for equal copies of fpverify's code."""
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(root.rglob("*.py"), key=Path.as_posix):
        digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


def require_pool(jobs: int | None, scheduler: str | None) -> None:
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs is {jobs}, but it must be at least 1")
    if scheduler is not None:
        if jobs is not None:
            raise InputError("jobs is for this machine; on a cluster, each worker's threads set the number")
        extras.require("distributed", "a scheduler")


def side_by_side(
    pieces: Sequence[Callable[[Slot], T]], jobs: int | None, scheduler: str | None
) -> Generator[tuple[int, T | Exception], None, None]:
    """Each piece's number with its result or its exception, as they finish. Closing this stops the rest."""
    if pieces:
        yield from _locally(pieces, jobs or cores()) if scheduler is None else _on_cluster(pieces, scheduler)


def _locally(
    pieces: Sequence[Callable[[Slot], T]], jobs: int
) -> Generator[tuple[int, T | Exception], None, None]:
    pool, cancelled = ThreadPoolExecutor(jobs), threading.Event()
    slot = Slot(2 if 2 * min(jobs, len(pieces)) <= cores() else 1, cancelled)
    try:
        numbers = {pool.submit(piece, slot): number for number, piece in enumerate(pieces)}
        for future in as_completed(numbers):
            error = future.exception()
            yield numbers[future], error if isinstance(error, Exception) else future.result()
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def _run_remotely(piece: bytes, expected: str) -> Any:
    """Pieces travel as bytes, since Dask would take their lists and dataclasses apart."""
    if fingerprint() != expected:
        raise InternalError("a worker of the cluster has another version of fpverify")
    return pickle.loads(piece)(Slot(1))


def _on_cluster(
    pieces: Sequence[Callable[[Slot], T]], address: str
) -> Generator[tuple[int, T | Exception], None, None]:
    import distributed

    try:
        client = distributed.Client(address, timeout=_CONNECTING_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"cannot reach the scheduler at {printable(address)}: {printable(str(error))}"
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WAITING_SECONDS)
        except TimeoutError:
            raise InputError(f"the scheduler at {printable(address)} has no workers") from None
        futures = [
            client.submit(_run_remotely, pickle.dumps(piece), fingerprint(), pure=False) for piece in pieces
        ]
        numbers = {future.key: number for number, future in enumerate(futures)}
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                result = future.result()
            except Exception as error:
                result = error
            yield numbers[future.key], result
            future.release()  # or the loss of its worker would have it computed again
