"""Running claims side by side, and reusing their certificates."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from fpverify import files
from fpverify.errors import EvidenceError, InputError, InternalError, Interrupted, LimitError, quote
from fpverify.forms.certificate import digest, load_certificate
from fpverify.forms.verdict import Verdict
from fpverify.interface.api import simulate
from fpverify.interface.building import Order
from fpverify.interface.inputs import read_word
from fpverify.interface.suites.file import SuiteClaim, find_suites, read_suite
from fpverify.interface.suites.results import Outcome, Report
from fpverify.limits import DEFAULT_CACHE
from fpverify.runtime.asking import ask
from fpverify.runtime.carrying import carried_for
from fpverify.runtime.checking import checked
from fpverify.runtime.pools import Slot, require_pool, side_by_side
from fpverify.runtime.replaying import at_hand, leaving_time, replayed
from fpverify.runtime.supervisor import Limits
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.evidence import Evidence
from fpverify.trusted.model.words import parse_steps


def _mismatch(expected: Any, found: Any, place: str) -> str | None:
    """Tables may leave keys out; everything else must be equal."""
    if isinstance(expected, dict) and isinstance(found, dict):
        pairs = [(value, found.get(key), f"{place}.{key}") for key, value in expected.items()]
    elif isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        pairs = [(a, b, f"{place}[{i}]") for i, (a, b) in enumerate(zip(expected, found))]
    elif expected == found and isinstance(expected, bool) == isinstance(found, bool):
        return None
    else:
        return f"{place} is {quote(expected)}, but the result has {quote(found)}"
    return next(filter(None, (_mismatch(*pair) for pair in pairs)), None)


def _surprise(task: SuiteClaim, answer: str, result: dict[str, Any]) -> str | None:
    if answer != task.entry.expect:
        return f"expected {task.entry.expect}, but it is {answer}"
    return _mismatch(task.entry.shows, result, "shows")


Saved = tuple[Claim, str, Evidence]


def _path(task: SuiteClaim, folder: Path) -> Path:
    """Where the task's certificate is kept. The name is not trusted."""
    entry = task.entry
    about = entry.model_dump(exclude={"name", "expect", "shows", "timeout", "memory"}) | {"dfa": task.dfa}
    identity = about if isinstance(task.source, Order) else [digest(task.claim(task.source)), entry.engine]
    return folder / f"{hashlib.sha256(json.dumps(identity, default=str).encode()).hexdigest()[:32]}.json"


def _load(task: SuiteClaim, folder: Path | None) -> Saved | None:
    with contextlib.suppress(InputError, EvidenceError), files.unguarded():
        if folder is not None and task.entry.question != "run":
            return load_certificate(_path(task, folder))
    return None


def _keep(task: SuiteClaim, folder: Path | None, verdict: Verdict | None) -> None:
    if folder is not None and verdict is not None and verdict.verdict != "unknown":
        with contextlib.suppress(OSError, InputError):  # a folder that cannot be written only costs time
            folder.mkdir(parents=True, exist_ok=True)
            verdict.save(_path(task, folder))


def _rechecked(saved: Saved, claim: Claim, limits: Limits) -> Verdict | None:
    """A saved certificate's verdict, checked again, if it is about exactly this claim."""
    stated, verdict, _ = saved
    asked = stated.but(dfa=None) if claim.question.finds_language else stated
    asked = asked.but(bound=None) if claim.bound is None and verdict == "proved" else asked
    with contextlib.suppress(InputError, EvidenceError, LimitError):
        if digest(asked) == digest(claim):
            return checked(*saved, limits)
    return None


def _outcome(task: SuiteClaim, answer: str, text: str, result: dict[str, Any], **more: Any) -> Outcome:
    entry = task.entry
    return Outcome(
        str(task.path),
        entry.name,
        entry.expect,
        answer,
        _surprise(task, answer, result),
        text,
        result,
        **more,
    )


def _run(task: SuiteClaim, saved: Saved | None, slot: Slot) -> tuple[Outcome, Verdict | None]:
    """Also gives a verdict that is new. This touches no file, so any machine can do it."""
    entry, began, reused = task.entry, time.monotonic(), False
    limits = dataclasses.replace(task.limits, cancelled=slot.cancelled).started()
    result: dict[str, Any] = {}
    verdict = claim = None
    try:
        model = task.source.fill(limits).decoder._model if isinstance(task.source, Order) else task.source
        if entry.question == "run":
            run = simulate(model, read_word(entry.word or "", model), parse_steps(entry.steps), True, limits)
            answer, result, text = "accepted" if run.accepted else "rejected", run.to_json(), str(run)
        else:
            claim = task.claim(model)
            origins = at_hand(claim, task.origins)
            verdict = _rechecked(saved, claim, limits) if saved else None
            if verdict is None or _surprise(task, verdict.verdict, verdict.to_json()):
                verdict = ask(claim, entry.engine, leaving_time(limits, origins), workers=slot.workers)
            else:
                reused = True
            verdict = carried_for(entry.engine, replayed(verdict, origins, limits, None), limits)
            answer, result, text = verdict.verdict, verdict.to_json(), str(verdict)
    except LimitError as error:
        answer, text = "unknown", str(error)
    except InputError as error:
        answer, text = "not built" if isinstance(task.source, Order) else "not run", str(error)
    except InternalError as error:
        answer, text = "internal error", str(error)
    outcome = _outcome(
        task, answer, text, result, seconds=time.monotonic() - began, reused=reused, asked=claim
    )
    return outcome, None if reused else verdict


def run_task(task: SuiteClaim, certificates: Path | None) -> Outcome:
    outcome, verdict = _run(task, _load(task, certificates), Slot(2))
    _keep(task, certificates, verdict)
    return outcome


def prove(
    paths: files.PathLike | Sequence[files.PathLike],
    *,
    jobs: int | None = None,
    certificates: files.PathLike | None = DEFAULT_CACHE,
    progress: Callable[[str], None] | None = None,
    scheduler: str | None = None,
) -> Report:
    """Run suite files, or folders of them, `jobs` claims at a time. `certificates` is where proofs are kept."""
    require_pool(jobs, scheduler)
    suites = {
        path: read_suite(path)
        for path in find_suites([paths] if isinstance(paths, str | os.PathLike) else paths)
    }
    tasks = [task for some in suites.values() for task in some]
    folder, outcomes = None if certificates is None else Path(certificates), dict[int, Outcome]()
    pieces = enumerate(functools.partial(_run, task, _load(task, folder)) for task in tasks)
    empty = [
        Outcome(str(path), "(the suite)", "claims", "empty", "the suite has no claims")
        for path, some in suites.items()
        if not some
    ]

    def report() -> Report:
        found = (
            outcomes.get(number) or _outcome(task, "unfinished", "", {}) for number, task in enumerate(tasks)
        )
        return Report((*found, *empty))

    try:
        with contextlib.closing(side_by_side(pieces, jobs, scheduler)) as finishing:
            for number, found in finishing:
                if isinstance(found, Exception):
                    found = (
                        _outcome(tasks[number], "internal error", f"{type(found).__name__}: {found}", {}),
                        None,
                    )
                outcomes[number] = found[0]
                _keep(tasks[number], folder, found[1])
                if progress:
                    progress(f"{len(outcomes)} of {len(tasks)} claims")
    except KeyboardInterrupt:
        raise Interrupted(report()) from None
    return report()
