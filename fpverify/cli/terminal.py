"""Results on standard output, and progress on standard error."""

import contextlib
import enum
import functools
import json
import sys
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import click

from fpverify.errors import LimitError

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


def show(result: Result, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(result.to_json(), allow_nan=False))
    else:
        head, colon, rest = str(result).partition(":")
        click.echo(
            (click.style(head, fg=_COLOURS[head], bold=True) if head in _COLOURS else head) + colon + rest
        )


def warn(message: str) -> None:
    click.echo(f"warning: {message}", err=True)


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
            click.echo(json.dumps({"verdict": "unknown", "reason": str(error)}))
        raise
