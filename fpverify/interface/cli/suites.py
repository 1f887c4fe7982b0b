"""The commands that build decoders and run suites."""

import sys
from typing import TYPE_CHECKING, Any

import click

import fpverify
from fpverify import files, limits
from fpverify.errors import printable
from fpverify.interface.cli import options, terminal
from fpverify.interface.cli.questions import language_flags, read_language
from fpverify.search.constructions import CONSTRUCTIONS

if TYPE_CHECKING:
    from fpverify import Report


@click.command()
@click.option(
    "--alphabet", required=True, metavar="LETTERS", help="Such as abc, or names with commas between."
)
@language_flags
@click.option("-o", "--output", required=True, metavar="FILE", help="Where to write the model.")
@click.option(
    "--construction",
    default="auto",
    show_default=True,
    metavar="NAME",
    help=f"{', '.join(CONSTRUCTIONS[1:])}.",
)
@click.option("--certificate", metavar="FILE", help="Save the proof, for `fpverify check`.")
@options.arithmetic
@options.resources
def build(alphabet: str, output: str, construction: str, certificate: str | None, **flags: Any) -> None:
    """Construct a decoder for a finite, co-finite, cyclic or letter-set language.

    It is proved at all lengths before it is written. Without --format, the smallest format that can be proved
    is chosen.
    """
    clock, language = options.Clock(flags), read_language(flags)
    files.require_all_writable(model=output, certificate=certificate)
    with terminal.working(flags["as_json"]) as progress:
        settings = options.settings(flags)
        built = fpverify.build(
            alphabet, **language, construction=construction, arithmetic=settings, **clock.left(progress)
        )
    with terminal.output():
        built.decoder.save(output)
    if certificate is not None:
        with terminal.output():
            built.verdict.save(certificate)
    terminal.show(built, flags["as_json"])


def _show_table(report: "Report") -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    from fpverify.forms.restrictions import labelled

    console = Console(width=None if sys.stdout.isatty() else 200, highlight=False)
    columns = ("", "suite", "claim", "answer", "method", "seconds")
    table = Table(
        *(
            Column(name, overflow="fold", justify="right" if name == "seconds" else "left")
            for name in columns
        ),
        box=None,
        pad_edge=False,
    )
    for claim in report.claims:
        method = "certificate" if claim.reused else claim.result.get("method", "")
        cells = (
            claim.suite,
            claim.name,
            labelled(claim.answer, claim._claim, claim.result),
            method,
            f"{claim.seconds:.1f}",
        )
        status = Text("pass", "green") if claim.passed else Text("FAIL", "bold red")
        table.add_row(status, *(Text(printable(cell)) for cell in cells))
    with console.capture() as captured:
        console.print(table)
    terminal.echo(captured.get(), nl=False)
    failed = [claim for claim in report.claims if not claim.passed]
    for claim in failed:
        terminal.echo(f"\n{printable(f'{claim.suite}: {claim.name}: {claim.problem}')}\n{claim.text}")
    terminal.echo(f"\n{len(report.claims) - len(failed)} passed, {len(failed)} failed")


@click.command()
@click.argument("paths", nargs=-1, required=True)
@options.pool
@click.option(
    "--certificates",
    default=limits.DEFAULT_CACHE,
    show_default=True,
    metavar="FOLDER",
    help="Where proofs are kept, to be re-checked rather than found again.",
)
@click.option("--no-certificates", is_flag=True, help="Neither read nor write them.")
@click.option("--junit", metavar="FILE", help="Write a JUnit XML report.")
@options.report
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def prove(
    paths: tuple[str, ...],
    jobs: int | None,
    certificates: str,
    no_certificates: bool,
    junit: str | None,
    as_json: bool,
    **flags: Any,
) -> int:
    """Run suites of claims: TOML files, or folders of them.

    Exits 0 if every claim is as expected, and 1 for a surprise or an empty suite.
    """
    files.require_all_writable([junit, flags["report"]])
    options.require_report(flags)

    def work() -> "Report":
        with terminal.working(as_json) as progress:
            folder = None if no_certificates else certificates
            return fpverify.prove(
                paths, jobs=jobs, certificates=folder, progress=progress, scheduler=flags["scheduler"]
            )

    report, was_interrupted = terminal.result_of(work)
    if as_json:
        terminal.show(report, as_json)
    else:
        _show_table(report)
    if junit is not None:
        with terminal.output():
            files.write_text(junit, report.to_junit())
    if not was_interrupted:
        options.write_report(report, flags["report"])
    return (
        terminal.Exit.INTERNAL
        if any(claim.answer == "internal error" for claim in report.claims)
        else int(not report.passed)
    )


COMMANDS = (build, prove)
