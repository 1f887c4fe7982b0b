"""Making one long call into many short steps, so that the other engines keep their share of the time.

The call runs in a thread of its own, but never at the same time as the scheduler: each hands over to the other. It does
so only where it calls `pause`, and it must not touch the `Findings`.
"""

import threading
import time
import traceback
from collections.abc import Callable, Generator
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

Pause = Callable[[], None]

_TURN_SECONDS = 0.25


class _Abandoned(BaseException):
    """Unwinds a call whose result nobody wants any more."""


def in_turns(call: Callable[[Pause], T]) -> Generator[float, None, T]:
    """The call's result or exception. On the way, it yields after each turn."""
    callers_turn, own_turn = threading.Semaphore(0), threading.Semaphore(0)
    outcome: Future[T] = Future()
    turn_ends, is_wanted = time.monotonic() + _TURN_SECONDS, True

    def pause() -> None:
        nonlocal turn_ends
        if is_wanted and time.monotonic() > turn_ends:
            callers_turn.release()
            own_turn.acquire()
            turn_ends = time.monotonic() + _TURN_SECONDS
        if not is_wanted:
            raise _Abandoned

    def run() -> None:
        try:
            outcome.set_result(call(pause))
        except BaseException as error:
            outcome.set_exception(error)
        callers_turn.release()

    threading.Thread(target=run, daemon=True).start()
    try:
        while callers_turn.acquire() and not outcome.done():
            yield 1
            own_turn.release()
        return outcome.result()
    finally:
        is_wanted = False
        own_turn.release()
        if outcome.done() and (error := outcome.exception()):
            traceback.clear_frames(
                error.__traceback__
            )  # they hold the call's arrays, in a circle of references
