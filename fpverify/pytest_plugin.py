"""Lets pytest collect suites, one test for each claim. pytest loads this in every run, so it imports little."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from fpverify.errors import InputError, printable
from fpverify.files import read_text

if TYPE_CHECKING:
    from fpverify.interface.suites.file import SuiteClaim

_CLAIM_TABLE = re.compile(r"^\s*\[\[\s*claims?\s*\]\]", re.MULTILINE)
_OUR_VALUE = re.compile(
    r"""^\s*(question|expect)\s*=\s*["']"""
    r"""(collapse|assumption|recognizes|language|equivalent|run|proved|refuted)["']""",
    re.MULTILINE | re.IGNORECASE,
)


def _is_suite(text: str) -> bool:
    """Other tools have tables of claims too, so one of our questions or verdicts must be there as well."""
    return bool(_CLAIM_TABLE.search(text) and _OUR_VALUE.search(text))


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> "SuiteFile | None":
    """A TOML file that is a suite, or that was named on the command line."""
    if file_path.suffix.lower() != ".toml" or file_path.name == "pyproject.toml":
        return None
    try:
        if not parent.session.isinitpath(file_path) and not _is_suite(read_text(file_path)):
            return None
    except InputError:
        return None
    return SuiteFile.from_parent(parent, path=file_path)


class SuiteFile(pytest.File):
    def collect(self) -> Iterator["ClaimItem"]:
        from fpverify.interface.suites.file import read_suite

        try:
            tasks = read_suite(self.path)
        except InputError as error:
            raise self.CollectError(str(error)) from None
        if not tasks:
            raise self.CollectError("the suite has no claims")
        for task in tasks:
            yield ClaimItem.from_parent(self, name=printable(task.entry.name), task=task)


class ClaimItem(pytest.Item):
    def __init__(self, *, task: "SuiteClaim", **arguments: Any) -> None:
        super().__init__(**arguments)
        self.task = task

    def runtest(self) -> None:
        from fpverify.interface.suites.running import run_task

        cache = getattr(self.config, "cache", None)
        outcome = run_task(self.task, cache.mkdir("fpverify") if cache else None)
        if not outcome.passed:
            pytest.fail(f"{outcome.problem}\n{outcome.text}", pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"claim: {self.name}"
