"""Finished cells, kept so that a sweep can be resumed. What is kept is evidence, and it is checked again when read."""

import contextlib
import dataclasses
import hashlib
import json
import warnings
from pathlib import Path
from typing import Any, Literal

from fpverify import files
from fpverify.errors import EvidenceError, InputError, LimitError, printable
from fpverify.forms.certificate import digest, evidence_json
from fpverify.forms.verdict import Verdict
from fpverify.interface.sweeps.cells import SweepCell
from fpverify.runtime.checking import checked
from fpverify.runtime.pools import fingerprint
from fpverify.runtime.standing import Standing
from fpverify.runtime.supervisor import Limits
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.evidence import Evidence
from fpverify.trusted.languages.dfa import Dfa
from fpverify.validation import Record, validate


class _Finding(Record):
    """`bound` and `dfa` are what `collapse` and `language` found."""

    verdict: Literal["proved", "refuted", "unknown"]
    bound: int | None
    bound_at_least: int | None
    dfa: Any
    evidence: Any
    method: str


class SavedCell(Record):
    """`stated` is for a claim about any kernel. An `unknown` has the `limits` under which it stayed so."""

    found: _Finding
    stated: _Finding | None
    reason: str | None
    limits: str | None
    seconds: float


def _named(allowed: Limits) -> str:
    return f"{allowed.timeout and float(allowed.timeout)} s, {allowed.memory} bytes"


def _finding(verdict: Verdict) -> _Finding:
    dfa = verdict._claim.dfa if verdict._claim.question.finds_language else None
    return _Finding(
        verdict=verdict.verdict,
        bound=verdict.bound,
        bound_at_least=verdict.details.get("bound_at_least"),
        dfa=dfa and dataclasses.asdict(dfa),
        evidence=evidence_json(verdict._evidence),
        method=verdict.method,
    )


def entry_for(standing: Standing, verdict: Verdict, allowed: Limits, seconds: float) -> SavedCell:
    """`verdict` is the standing's, with its reason."""
    stated = standing.stated if "stated_order_holds" in verdict.details else None
    return SavedCell(
        found=_finding(verdict),
        stated=None if stated is None else _finding(stated),
        reason=verdict.reason,
        limits=_named(allowed) if verdict.verdict == "unknown" else None,
        seconds=seconds,
    )


def _rechecked(claim: Claim, found: _Finding, allowed: Limits) -> Verdict:
    evidence = validate(Evidence, found.evidence)
    if found.verdict == "unknown" and not evidence.parts:
        if found.bound_at_least is None:
            return Verdict("unknown", claim)
        checked(claim.but(bound=found.bound_at_least - 1).validated(), "refuted", evidence, allowed)
        return Verdict("unknown", claim, evidence, details={"bound_at_least": found.bound_at_least})
    if found.verdict == "proved" and claim.pairs_words and claim.bound is None:
        claim = claim.but(bound=found.bound)
    if claim.question.finds_language:
        claim = claim.but(dfa=validate(Dfa, found.dfa))
    return checked(claim.validated(), found.verdict, evidence, allowed)._with(method=found.method)


def resumed(claim: Claim, entry: SavedCell, allowed: Limits) -> Verdict | None:
    """None unless the kernel accepts the evidence for this very claim."""
    if entry.found.verdict == "unknown" and entry.limits != _named(allowed):
        return None
    with contextlib.suppress(InputError, EvidenceError, LimitError):
        standing = Standing(claim)
        standing.add(_rechecked(claim, entry.found, allowed))
        if entry.stated is not None and claim.any_kernel:
            standing.add(_rechecked(claim.but(any_kernel=False), entry.stated, allowed))
        verdict = standing.verdict()
        return verdict._with(reason=entry.reason) if verdict.verdict == "unknown" else verdict
    return None


class Cache:
    """One file for each cell, named by its claim and by this very code."""

    def __init__(self, folder: files.PathLike) -> None:
        self._folder = Path(folder, "sweeps")

    def path(self, cell: SweepCell) -> Path:
        identity = json.dumps([digest(cell.claim), cell.engine, fingerprint()])
        name = hashlib.sha256(identity.encode()).hexdigest()[:32]
        return self._folder / name[:2] / f"{name}.json"

    def load(self, cell: SweepCell) -> SavedCell | None:
        with contextlib.suppress(InputError), files.unguarded():
            return validate(SavedCell, files.read_json(self.path(cell)))
        return None

    def save(self, cell: SweepCell, entry: SavedCell) -> None:
        try:
            (path := self.path(cell)).parent.mkdir(parents=True, exist_ok=True)
            files.write_json(path, entry.model_dump(), "a certificate")
        except (OSError, InputError):
            message = f"{printable(str(self._folder))} cannot be written, so this sweep cannot be resumed"
            warnings.warn(message, stacklevel=1)
