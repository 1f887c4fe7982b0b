"""Results on standard output, and progress on standard error."""

import contextlib
import enum
import functools
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TextIO

import click

from fpverify.errors import LimitError

CLOSED = "fpverify.closed"
"""In the context's `meta` once standard output has no reader."""

_COLOURS = {"Proved": "green", "Refuted": "red", "Unknown": "yellow"}


class Exit(enum.IntEnum):
    PROVED = 0
    REFUTED = 1
    BAD_INPUT = 2
    UNKNOWN = 3
    INTERNAL = 4
    INTERRUPTED = 130
    BROKEN_PIPE = 141


class Result(Protocol):
    def to_json(self) -> dict[str, Any]: ...


def silence(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def echo(text: str, err: bool = False, nl: bool = True) -> None:
    """If the reader has gone, the command goes on, since it may still have files to write."""
    try:
        click.echo(text, err=err, nl=nl)
    except BrokenPipeError:
        silence(sys.stderr if err else sys.stdout)
        if not err:
            click.get_current_context().meta[CLOSED] = True


def show(result: Result, as_json: bool) -> None:
    text = json.dumps(result.to_json(), allow_nan=False) if as_json else str(result)
    verdict = next((word for word in _COLOURS if text.startswith(word)), None)
    echo(
        click.style(verdict, fg=_COLOURS[verdict], bold=True) + text.removeprefix(verdict)
        if verdict
        else text
    )


def warn(message: str) -> None:
    echo(f"warning: {message}", err=True)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None] | None]:
    """A spinner with the current activity and the time so far, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    with contextlib.ExitStack() as stack:

        @functools.cache
        def spinner() -> Callable[..., None]:
            """Started by the first report, since its thread would keep a worker from being forked."""
            from rich.console import Console
            from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

            columns = (SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
            display = stack.enter_context(Progress(*columns, console=Console(stderr=True), transient=True))
            return functools.partial(display.update, display.add_task(""))

        yield lambda text: spinner()(description=text)


@contextlib.contextmanager
def working(as_json: bool) -> Iterator[Callable[[str], None] | None]:
    """Progress for work that raises if a limit runs out. With --json, that still gives an object."""
    try:
        with progress() as report:
            yield report
    except LimitError as error:
        if as_json:
            echo(json.dumps({"verdict": "unknown", "reason": str(error)}))
        raise
