"""A verdict, a sweep or a suite as one HTML file. The template escapes every value."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from fpverify import extras, files
from fpverify.errors import printable
from fpverify.forms.restrictions import qualified
from fpverify.forms.verdict import Verdict
from fpverify.interface.api import Resources, resource_limits
from fpverify.interface.suites.results import Report
from fpverify.interface.sweeps.results import Sweep

if TYPE_CHECKING:
    from fpverify.interface.reports.sections import Section

_ILLUSTRATED = 6
"""How many claims of a sweep or a suite get pictures."""

_Entry = tuple["Section", dict[str, Any]]


def require_reports() -> None:
    for module in ("matplotlib", "jinja2"):
        extras.require(module, "a report")


def _of_verdict(verdict: Verdict, command: str | None) -> tuple[dict[str, Any], Sequence[_Entry]]:
    from fpverify.interface.reports.sections import Section, command_for

    claim = verdict._claim
    command = command or command_for(claim, "MODEL.json", None if claim.other is None else "OTHER.json")
    page = {
        "title": f"{verdict.question}: {qualified(verdict.verdict, claim)}",
        "command": command,
        "single": True,
    }
    return page, [(Section("", verdict.verdict, str(verdict), claim=claim), verdict.to_json())]


def _of_sweep(sweep: Sweep, command: str | None) -> tuple[dict[str, Any], Sequence[_Entry]]:
    from fpverify.interface.pictures.charts import heat_map
    from fpverify.interface.reports.sections import Section, command_for

    overview, entries = Section("", "", ""), []
    overview.add("the verdict of each cell", heat_map(sweep._grid(), sweep.question))
    for cell, answer in sweep._finished():
        title = ", ".join(cell.settings[name] for name in sweep._varying() or ["model"])
        again = command_for(cell.claim, cell.settings["model"], cell.other, cell.engine)
        entries.append((Section(title, answer.verdict, answer.text, again, claim=cell.claim), answer.result))
    return {"title": f"sweep of {sweep.question}", "command": command, "pictures": overview.pictures}, entries


def _of_suite(report: Report, command: str | None) -> tuple[dict[str, Any], Sequence[_Entry]]:
    from fpverify.interface.reports.sections import Section

    entries = []
    for claim in sorted(report.claims, key=lambda claim: claim.passed):
        title = f"{claim.suite}: {claim.name}"
        section = Section(title, claim.answer, claim.text, problem=claim.problem, claim=claim._claim)
        entries.append((section, claim.result))
    failed = sum(not claim.passed for claim in report.claims)
    return {
        "title": f"suite: {len(report.claims) - failed} passed, {failed} failed",
        "command": command,
    }, entries


def _worth_pictures(entries: Sequence[_Entry]) -> list[_Entry]:
    """Failures first; then each kind of verdict by turns."""
    turns, ranked = Counter[str](), []
    for entry in entries:
        section, found = entry
        if found.get("verdict") not in (None, "error"):
            turns[section.verdict] += 1
            ranked.append(((section.problem is None, turns[section.verdict]), entry))
    return [entry for _, entry in sorted(ranked, key=lambda pair: pair[0])[:_ILLUSTRATED]]


def write_report(
    result: Verdict | Sweep | Report,
    path: files.PathLike,
    *,
    command: str | None = None,
    **resources: Unpack[Resources],
) -> None:
    """Write one self-contained page. `command` is shown as the way to reproduce it; the limits are for its pictures."""
    require_reports()
    import jinja2

    from fpverify.interface.reports.sections import Illustrator

    illustrator = Illustrator(resource_limits(resources), resources.get("progress"))
    if isinstance(result, Verdict):
        page, entries = _of_verdict(result, command)
    else:
        page, entries = (
            _of_sweep(result, command) if isinstance(result, Sweep) else _of_suite(result, command)
        )
    files.require_all_writable([path], (file for s, _ in entries if s.claim for file in s.claim.weight_files))
    for section, found in _worth_pictures(entries):
        if section.claim is not None:
            illustrator.illustrate(section, section.claim, found)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True, finalize=_visible)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    files.write_text(path, template.render(page, sections=[section for section, _ in entries]))


def _visible(value: object) -> object:
    return printable(value) if type(value) is str else value
