"""The answer to a question, as the user gets it."""

import dataclasses
import html
from dataclasses import dataclass, field
from typing import Any, Literal

from fpverify.claims.claim import Claim, Output
from fpverify.claims.evidence import Evidence
from fpverify.claims.restrictions import qualified
from fpverify.files import PathLike, real, require_all_writable, write_json
from fpverify.model.words import Word


@dataclass(frozen=True)
class Family:
    """The words prefix·loop^k·suffix for every k >= start, which all give the same output."""

    prefix: Word
    loop: Word
    suffix: Word
    start: int

    def member(self, k: int) -> Word:
        return self.prefix + self.loop * k + self.suffix

    def __str__(self) -> str:
        loop = str(self.loop) if self.loop.length == 1 else f"({self.loop})"
        pieces = [str(self.prefix), f"{loop}^k", str(self.suffix)]
        return " ".join(pieces[not self.prefix.length : 2 + bool(self.suffix.length)])

    def to_json(self) -> dict[str, Any]:
        words = {name: getattr(self, name).to_json() for name in ("prefix", "loop", "suffix")}
        return {**words, "from": self.start}


@dataclass(frozen=True, repr=False)
class Verdict:
    """`str` gives it in plain sentences and `to_json` as `--json` prints it. docs/commands.md has the fields."""

    verdict: Literal["proved", "refuted", "unknown"]
    _claim: Claim
    _evidence: Evidence = field(default_factory=Evidence)
    method: str = "none"
    why: str = ""
    trusts: tuple[str, ...] = ()
    reason: str | None = None
    checked_up_to: int | None = None
    least: bool | None = None
    assumption: Literal["holds", "fails", "unknown"] | None = None
    words: tuple[Word, ...] = ()
    outputs: tuple[Output, ...] = ()
    families: tuple[Family, ...] = ()
    shortest: bool | None = None
    details: dict[str, Any] = field(default_factory=dict)
    """The other keys of the JSON form, which depend on the question."""

    @property
    def question(self) -> str:
        return self._claim.question

    @property
    def arithmetic(self) -> dict[str, str]:
        return self._claim.model.arithmetic.to_json()

    @property
    def up_to(self) -> int | None:
        return self._claim.up_to

    @property
    def bound(self) -> int | None:
        return self._claim.bound

    def __bool__(self) -> bool:
        raise TypeError('a verdict has three values; compare its .verdict with "proved"')

    def __str__(self) -> str:
        from fpverify.claims.wording import describe

        return describe(self)

    def __repr__(self) -> str:
        return f"<Verdict: {self.question} {qualified(self.verdict, self._claim)}, by {self.method}>"

    def _repr_html_(self) -> str:
        """For Jupyter. The classes keep MathJax away from names that have dollar signs."""
        colour = {"proved": "#2e9e6f", "refuted": "#d9572b", "unknown": "#d4b106"}[self.verdict]
        head, _, rest = html.escape(str(self)).partition("\n")
        style = f"border-left: 4px solid {colour}; padding: 0.2em 0.8em; white-space: pre-wrap"
        return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}"><b>{head}</b>\n{rest}</div>'

    def to_json(self) -> dict[str, Any]:
        claim = self._claim
        result: dict[str, Any] = {
            "verdict": self.verdict,
            "question": self.question,
            "method": self.method,
            "arithmetic": self.arithmetic,
            "up_to": self.up_to,
            "steps": claim.steps,
            "inputs": claim.inputs,
            "ranges": claim.model.has_ranges,
        }
        if claim.question == "recognizes":
            result["target"] = {
                k: v
                for k, v in claim.parameters().items()
                if k in ("regex", "words", "dfa") and v is not None
            }
        if claim.other is not None:
            result["other_arithmetic"] = claim.other.arithmetic.to_json()
        if self.verdict == "unknown":
            result |= {"reason": self.reason, "checked_up_to": self.checked_up_to}
        else:
            result |= {"why": self.why, "trusts": list(self.trusts)}
        optional = {
            "over": claim.over,
            "bound": self.bound,
            "least": self.least,
            "assumption": self.assumption,
            "shortest": self.shortest,
            "words": [word.to_json() for word in self.words] or None,
            "outputs": [list(output) for output in self.outputs] or None,
            "families": [family.to_json() for family in self.families] or None,
        }
        return result | {key: value for key, value in optional.items() if value is not None} | self.details

    def certificate(self) -> dict[str, Any]:
        """The self-contained evidence for a `proved` or `refuted` verdict, as JSON."""
        from fpverify.claims.certificate import write_certificate

        return write_certificate(self)

    def save(self, path: PathLike) -> None:
        """Write the certificate."""
        from fpverify.claims.certificate import write_certificate

        require_all_writable([path], self._claim.weight_files)
        write_json(path, write_certificate(self, real(path).parent))

    def _with(self, **changes: Any) -> "Verdict":
        return dataclasses.replace(self, **changes)
