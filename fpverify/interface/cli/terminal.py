"""Results on standard output, and progress on standard error."""

import contextlib
import enum
import functools
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TextIO, TypeVar

import click

from fpverify.errors import InputError, Interrupted, LimitError, printable
from fpverify.files import why_unwritable

T = TypeVar("T")

FAILURE = "fpverify.failure"
"""In the context's `meta`, the exit code once an output has failed. The command goes on with its other outputs."""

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
    """If the reader has gone or the disk is full, the command goes on, since it may still have files to write."""
    try:
        click.echo(text, err=err, nl=nl)
    except OSError as error:
        silence(sys.stderr if err else sys.stdout)
        if not err and isinstance(error, BrokenPipeError):
            click.get_current_context().meta[FAILURE] = Exit.BROKEN_PIPE
        elif not err:
            fail(f"cannot write to standard output: {why_unwritable(error)}", Exit.BAD_INPUT)


def fail(message: str, code: Exit) -> None:
    """For an output that was asked for and is not there."""
    echo(f"error: {message}", err=True)
    click.get_current_context().meta.setdefault(FAILURE, code)


@contextlib.contextmanager
def output() -> Iterator[None]:
    """Around the writing of one file, so that its failure does not cost the others."""
    try:
        yield
    except InputError as error:
        fail(str(error), Exit.BAD_INPUT)


def not_written(path: str, reason: object) -> str:
    """An older file of that name must not be taken for the new one."""
    is_stale = os.path.isfile(path) and os.path.getsize(path)
    return printable(
        f"{path} was not written{', and is as an earlier command left it' * bool(is_stale)}: {reason}"
    )


def result_of(work: Callable[[], T]) -> tuple[T, bool]:
    """Also whether it was interrupted. If so, this is what it had by then, and the exit code will say so."""
    try:
        return work(), False
    except Interrupted as stop:
        echo("interrupted", err=True)
        click.get_current_context().meta[FAILURE] = Exit.INTERRUPTED
        return stop.result, True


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
