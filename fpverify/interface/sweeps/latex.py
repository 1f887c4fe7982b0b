"""Rows as a LaTeX table that needs no package. Words are set as mathematics, and their letters as text."""

from collections.abc import Sequence

from fpverify.forms.verdict import Family
from fpverify.interface.sweeps.tables import Rows, cell_text
from fpverify.trusted.model.words import Word, token_text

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
    """Other characters than ASCII are written as their code points, which any LaTeX can set."""
    return "".join(_LATEX.get(c, c if c.isascii() else f"U+{ord(c):04X}") for c in cell_text(value))


def _power(base: str | Word, exponent: int | str) -> str:
    if isinstance(base, Word):
        written = _word(base) if base.length == 1 else f"({_word(base)})"
    elif len(base) == 1 and base.isascii() and base.isalnum():
        written = base
    else:
        written = rf"\mbox{{\texttt{{{_text(token_text(base))}}}}}"
    return written if exponent == 1 else f"{written}^{{{exponent}}}"


def _word(word: Word) -> str:
    return r"\,".join(_power(part, count) for part, count in word.runs)


def _witness(witness: Word | Family) -> str:
    if isinstance(witness, Word):
        return f"${_word(witness)}$" if witness.length else r"$\varepsilon$"
    members = r"\,".join(
        filter(None, [_word(witness.prefix), _power(witness.loop, "k"), _word(witness.suffix)])
    )
    return rf"${members}$ for $k \geq {witness.start}$"


def _entry(value: object) -> str:
    return "; ".join(map(_witness, value)) if isinstance(value, list) else _text(value)


def as_latex(columns: Sequence[str], rows: Rows) -> str:
    head, *body = (
        " & ".join(map(_entry, line)) + r" \\" for line in [columns, *([r[c] for c in columns] for r in rows)]
    )
    lines = [rf"\begin{{tabular}}{{{'l' * len(columns)}}}", r"\hline", head, r"\hline", *body, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])
