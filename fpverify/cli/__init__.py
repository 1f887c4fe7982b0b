"""The command line: the only part of fpverify that prints. Heavy imports wait until a command runs."""

import gc
import io
import os
import signal
import sys
import traceback
import warnings
from typing import NoReturn

import click

from fpverify.cli import questions, suites, sweeps, tools
from fpverify.cli.terminal import Exit
from fpverify.errors import InputError, LimitError, printable
from fpverify.runtime.processes import allow_forking


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="fpverify")
def commands() -> None:
    """Prove what a floating-point Transformer decoder does at every input length.

    MODEL is a JSON model file or the name of an example. Try: fpverify collapse contains-a

    Exit codes: 0 proved, 1 refuted, 2 bad input, 3 unknown, 4 internal error.
    """


for _command in (*questions.COMMANDS, *tools.COMMANDS, *suites.COMMANDS, *sweeps.COMMANDS):
    commands.add_command(_command)


def _fail(message: str, code: int) -> int:
    click.echo(message, err=True)
    return code


def execute(arguments: list[str]) -> int:
    """Run a command line and give its exit code."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: click.echo(f"warning: {message}", err=True)
            with commands.make_context("fpverify", list(arguments), obj=arguments) as context:
                return int(commands.invoke(context) or 0)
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
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.BROKEN_PIPE
    except Exception as error:
        if os.environ.get("FPVERIFY_DEBUG"):
            traceback.print_exc()
        advice = "This is a bug, not a verdict. Set FPVERIFY_DEBUG=1 for details, and please report it."
        return _fail(f"internal error: {printable(str(error))}\n{advice}", Exit.INTERNAL)


def main() -> NoReturn:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # nothing here multiplies matrices in floating point
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    allow_forking()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    code = execute(sys.argv[1:])
    gc.freeze()  # or the interpreter would search every module for cycles on its way out
    sys.exit(code)
