"""Rows as CSV and plain text. Whatever a name holds, it stays text."""

import csv
import io
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from fpverify.errors import printable

Rows = Sequence[Mapping[str, Any]]


def cell_text(value: object) -> str:
    return "" if value is None else printable(str(value))


def _no_formula(value: object) -> str:
    """A spreadsheet takes a field with a leading apostrophe as text."""
    text = cell_text(value)
    return f"'{text}" if unicodedata.normalize("NFKC", text).lstrip().startswith(tuple("=+-@")) else text


def as_csv(columns: Sequence[str], rows: Rows) -> str:
    writer = csv.writer(output := io.StringIO(), lineterminator="\n")
    writer.writerows([columns, *([_no_formula(row[name]) for name in columns] for row in rows)])
    return output.getvalue()


def as_text(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
