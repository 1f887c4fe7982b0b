"""What to write instead, for the usual slips in a formula. It shapes error messages, and nothing else."""

import re

from fpverify.errors import quote
from fpverify.trusted.model.words import Alphabet

_SPELLINGS = {
    r"≥|=>": ">=",
    r"≤|=<": "<=",
    r"≠|<>|/=|~=": "!=",
    r"(?<![<>=!])=(?![<>=])|===": "==",
    r"&+|∧|\b(?!and)(?i:and)\b": "and",
    r"\|+|∨|\b(?!or)(?i:or)\b": "or",
    r"!(?!=)|~|¬|\b(?!not)(?i:not)\b": "not",
    r"[×·]": "*",
    r"[−–]": "-",
}
_RULES = {
    r"\d*\.\d+|/": "numbers are whole, so multiply both sides, as in 2 * #[a] > #[a] + #[b]",
    r"#\s*[^\s\[]|\bcount\s*[(\[]": "a count is written #[a]",
    r"\b\d+\s*[#(]": "a product needs its sign, as in 2 * #[a]",
    r"#\[[()\[\]]\]": 'a letter that is a bracket goes in quotes, as in #["("]',
    r"%|\bmod\b": "there is no remainder; for a parity, use a regex",
}


def advice(text: str, start: int, end: int, alphabet: Alphabet) -> str:
    """For a formula that could not be read past text[start:end]. The slip is there, or just before."""
    before = len(text[:start].rstrip())

    def nearby(pattern: str) -> str | None:
        found = (
            match for match in re.finditer(pattern, text) if match.start() < end and match.end() >= before
        )
        return next((match[0] for match in found), None)

    for name in alphabet:
        if not re.fullmatch(r"\w+", name) and nearby(rf"(?<=\[)\s*{re.escape(name)}(?=\s*(\]|and\b|or\b))"):
            return f"; write the letter in quotes, as {quote(name)}"
    for pattern, spelling in _SPELLINGS.items():
        if slip := nearby(pattern):
            return f"; write {spelling} for {slip}"
    for pattern, rule in _RULES.items():
        if nearby(pattern):
            return f"; {rule}"
    names = [name for name in alphabet if not re.fullmatch(r"\w+", name) and text.startswith(name, start)]
    return f"; write the letter in quotes, as {quote(max(names, key=len))}" if names else ""
