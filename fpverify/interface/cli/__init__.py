"""The command line: the only part of fpverify that prints. Heavy imports wait until a command runs."""

import errno
import gc
import io
import os
import signal
import sys
import threading
import traceback
import warnings
from typing import NoReturn

import click

from fpverify import files
from fpverify.errors import InputError, LimitError, printable
from fpverify.interface.cli import importing, questions, suites, sweeps, terminal, tools
from fpverify.interface.cli.terminal import Exit
from fpverify.runtime.processes import allow_forking

_signals: list[int] = []
"""Those that have interrupted the command."""


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="fpverify")
def commands() -> None:
    """Prove what a floating-point Transformer decoder does at every input length.

    MODEL is a JSON model file or the name of an example. Try: fpverify collapse contains-a

    Exit codes: 0 proved, 1 refuted, 2 bad input, 3 unknown, 4 internal error.
    """


for _command in (
    *questions.COMMANDS,
    *tools.COMMANDS,
    *importing.COMMANDS,
    *suites.COMMANDS,
    *sweeps.COMMANDS,
):
    commands.add_command(_command)


def _fail(message: str, code: int) -> int:
    terminal.echo(message, err=True)
    return code


def execute(arguments: list[str]) -> int:
    """Run a command line and give its exit code."""
    try:
        with warnings.catch_warnings(), files.guarded():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: terminal.warn(str(message))
            with commands.make_context("fpverify", list(arguments), obj=arguments) as context:
                code = int(commands.invoke(context) or 0)
                return int(context.meta.get(terminal.FAILURE, code))
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        return _fail(error.format_message(), Exit.BAD_INPUT)
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "fpverify"
        return _fail(f"error: {printable(error.format_message())} (see {path} --help)", Exit.BAD_INPUT)
    except InputError as error:
        return _fail(f"error: {error}", Exit.BAD_INPUT)
    except (LimitError, MemoryError) as error:
        return _fail(f"unknown: {printable(str(error)) or 'memory ran out'}", Exit.UNKNOWN)
    except (KeyboardInterrupt, click.Abort):
        return _fail("interrupted", Exit.INTERRUPTED)
    except BrokenPipeError:
        terminal.silence(sys.stdout)
        return Exit.BROKEN_PIPE
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            terminal.silence(sys.stdout)
            return _fail(f"error: {files.why_unwritable(error)}", Exit.BAD_INPUT)
        if _signals:  # an extension module turns an interrupted import into an error of its own
            return _fail("interrupted", Exit.INTERRUPTED)
        if os.environ.get("FPVERIFY_DEBUG"):
            traceback.print_exc()
        advice = "This is a bug, not a verdict. Set FPVERIFY_DEBUG=1 for details, and please report it."
        return _fail(f"internal error: {printable(str(error))}\n{advice}", Exit.INTERNAL)


def _interrupt(number: int, _: object) -> NoReturn:
    _signals.append(number)
    raise KeyboardInterrupt


def _unraisable(report: "sys.UnraisableHookArgs") -> None:
    """Python ignores an interrupt that arrives in a finaliser, so it is sent again."""
    if report.exc_type is KeyboardInterrupt:
        threading.Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(report)


def main() -> NoReturn:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are small, and workers share the cores
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # looking for them reads every installed package
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    allow_forking()
    signal.signal(signal.SIGTERM, _interrupt)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, _interrupt)
    sys.unraisablehook = _unraisable
    code = execute(sys.argv[1:])
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # there is nothing left to interrupt
    gc.freeze()  # or the interpreter would search every module for cycles on its way out
    sys.exit(128 + _signals[0] if _signals and code == Exit.INTERRUPTED else code)
