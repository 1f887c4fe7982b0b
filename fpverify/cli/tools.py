"""The commands that simulate, re-check and list."""

import json
from collections.abc import Callable
from typing import Any

import click

import fpverify
from fpverify.cli import options, terminal
from fpverify.errors import LimitError


def _finish(flags: options.Flags, work: Callable[[Any], terminal.Result]) -> terminal.Result:
    """Show the result of some work. With --json, a limit that runs out still gives an object."""
    try:
        with terminal.progress() as progress:
            result = work(progress)
    except LimitError as error:
        if flags["as_json"]:
            click.echo(json.dumps({"verdict": "unknown", "reason": str(error)}))
        raise
    terminal.show(result, flags["as_json"])
    return result


@click.command()
@click.argument("model")
@click.argument("word", nargs=-1, required=True)
@options.steps
@click.option("--trace", is_flag=True, help="Show each head's denominator and its fate.")
@options.arithmetic
@options.resources
def run(model: str, word: tuple[str, ...], steps: Any, trace: bool, **flags: Any) -> None:
    """Simulate one word, such as abba or 'a b^2048 (ab)^3'."""
    clock = options.Clock(flags)
    decoder = fpverify.Decoder.load(model, **options.settings(flags))
    _finish(
        flags,
        lambda progress: fpverify.run(
            decoder, " ".join(word), steps=steps, trace=trace, **clock.left(progress)
        ),
    )


@click.command()
@click.argument("certificate")
@options.resources
def check(certificate: str, **flags: Any) -> int:
    """Re-check a saved verdict. Exits 0 if the certificate is valid, and 1 if not."""
    clock = options.Clock(flags)
    return 0 if _finish(flags, lambda progress: fpverify.check(certificate, **clock.left(progress))) else 1


@click.command()
@click.argument("name", required=False)
def examples(name: str | None) -> None:
    """List the example decoders, or print the model file of one."""
    from fpverify.files import json_text

    if name is None:
        click.echo("\n".join(fpverify.examples()))
    else:
        click.echo(json_text(fpverify.Decoder.load(name).to_json()), nl=False)


COMMANDS = (run, check, examples)
