"""What has been decided about a claim, as plain data. `forms.verdict` gives it sentences and files."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.demands import Output
from fpverify.trusted.claims.evidence import Evidence
from fpverify.trusted.model.words import Word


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
class Ruling:
    """Only the kernel makes one that is `proved` or `refuted`. docs/commands.md has the fields."""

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
    carried_reason: str | None = "Z3 was not asked"
    """Why Z3 has not proved this too. None if it has."""

    @property
    def carried_by(self) -> str:
        return "z3" if self.carried_reason is None else "kernel"

    @property
    def question(self) -> str:
        return self._claim.question.name

    @property
    def arithmetic(self) -> dict[str, str]:
        return self._claim.model.arithmetic.to_json()

    @property
    def up_to(self) -> int | None:
        return self._claim.up_to

    @property
    def bound(self) -> int | None:
        return self._claim.bound

    def _with(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)
