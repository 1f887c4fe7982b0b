"""Rows as CSV, LaTeX and plain text. Whatever a name holds, it stays text."""

import csv
import io
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from fpverify.errors import printable

Rows = Sequence[Mapping[str, Any]]

_LATEX = {c: f"\\{c}" for c in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "-": "{-}",
    "[": "{[}",
    "*": "{*}",
    "ε": r"$\varepsilon$",
}


def _text(value: object) -> str:
    return "" if value is None else printable(str(value))


def _no_formula(value: object) -> str:
    """A spreadsheet takes a field with a leading apostrophe as text."""
    text = _text(value)
    return f"'{text}" if unicodedata.normalize("NFKC", text).lstrip().startswith(tuple("=+-@")) else text


def as_csv(columns: Sequence[str], rows: Rows) -> str:
    writer = csv.writer(output := io.StringIO(), lineterminator="\n")
    writer.writerows([columns, *([_no_formula(row[name]) for name in columns] for row in rows)])
    return output.getvalue()


def _latex(value: object) -> str:
    """Other characters than ASCII are written as their code points, which any LaTeX can set."""
    return "".join(_LATEX.get(c, c if c.isascii() else f"U+{ord(c):04X}") for c in _text(value))


def as_latex(columns: Sequence[str], rows: Rows) -> str:
    head, *body = (
        " & ".join(map(_latex, line)) + r" \\" for line in [columns, *([r[c] for c in columns] for r in rows)]
    )
    lines = [rf"\begin{{tabular}}{{{'l' * len(columns)}}}", r"\hline", head, r"\hline", *body, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def as_text(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
