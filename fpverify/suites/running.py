"""Running claims side by side, and reusing their certificates."""

import contextlib
import dataclasses
import hashlib
import json
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from fpverify import files
from fpverify.api import read_word, simulate
from fpverify.building import Order
from fpverify.claims.certificate import read_certificate, statement
from fpverify.claims.claim import Claim
from fpverify.claims.verdict import Verdict
from fpverify.errors import EvidenceError, InputError, InternalError, LimitError, quote
from fpverify.model.words import parse_steps
from fpverify.runtime import jobs
from fpverify.runtime.asking import ask, cores
from fpverify.runtime.supervisor import Limits, call
from fpverify.suites.file import Task, find_suites, read_suite
from fpverify.suites.results import Outcome, Report

DEFAULT_CERTIFICATES = ".fpverify_cache"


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


def _surprise(task: Task, answer: str, result: dict[str, Any]) -> str | None:
    if answer != task.entry.expect:
        return f"expected {task.entry.expect}, but it is {answer}"
    return _mismatch(task.entry.shows, result, "shows")


def _saved(path: Path, claim: Claim, limits: Limits) -> Verdict | None:
    """A saved certificate's verdict, checked again, if it is about exactly this claim. Its name is not trusted."""
    with contextlib.suppress(InputError, EvidenceError, LimitError):
        stated, verdict, evidence = read_certificate(files.read_json(path), files.real(path).parent)
        asked = stated.but(dfa=None) if claim.question == "language" else stated
        asked = asked.but(bound=None) if claim.bound is None and verdict == "proved" else asked
        if statement(asked) == statement(claim):
            return call(jobs.check, stated, verdict, evidence, limits=limits)
    return None


def _decide(
    task: Task, claim: Claim, limits: Limits, certificates: Path | None, workers: int
) -> tuple[Verdict, bool]:
    """The verdict, and whether it came from a saved certificate."""
    digest = hashlib.sha256(json.dumps([statement(claim), task.entry.engine]).encode()).hexdigest()
    path = certificates and certificates / f"{digest[:32]}.json"
    saved = _saved(path, claim, limits) if path else None
    if saved is not None and not _surprise(task, saved.verdict, saved.to_json()):
        return saved, True
    verdict = ask(claim, task.entry.engine, limits, workers=workers)
    if path and verdict.verdict != "unknown":
        with contextlib.suppress(OSError, InputError):  # a folder that cannot be written only costs time
            path.parent.mkdir(parents=True, exist_ok=True)
            verdict.save(path)
    return verdict, False


def run_task(
    task: Task, certificates: Path | None, workers: int = 2, cancelled: threading.Event | None = None
) -> Outcome:
    entry, began, reused = task.entry, time.monotonic(), False
    limits = dataclasses.replace(task.limits, cancelled=cancelled)
    result: dict[str, Any] = {}
    try:
        model = task.source.fill(limits).decoder._model if isinstance(task.source, Order) else task.source
        if entry.question == "run":
            run = simulate(model, read_word(entry.word or "", model), parse_steps(entry.steps), True, limits)
            answer, result, text = "accepted" if run.accepted else "rejected", run.to_json(), str(run)
        else:
            verdict, reused = _decide(task, task.claim(model), limits, certificates, workers)
            answer, result, text = verdict.verdict, verdict.to_json(), str(verdict)
    except LimitError as error:
        answer, text = "unknown", str(error)
    except InputError as error:
        answer, text = "not built" if isinstance(task.source, Order) else "not run", str(error)
    except InternalError as error:
        answer, text = "internal error", str(error)
    seconds = time.monotonic() - began
    return Outcome(
        str(task.path),
        entry.name,
        entry.expect,
        answer,
        _surprise(task, answer, result),
        text,
        result,
        seconds,
        reused,
    )


def prove(
    paths: files.PathLike | Sequence[files.PathLike],
    *,
    jobs: int | None = None,
    certificates: files.PathLike | None = DEFAULT_CERTIFICATES,
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Run suite files, or folders of them, `jobs` claims at a time. `certificates` is where proofs are kept."""
    if jobs is not None and jobs < 1:
        raise InputError(f"jobs is {jobs}, but it must be at least 1")
    suites = {
        path: read_suite(path)
        for path in find_suites([paths] if isinstance(paths, str | os.PathLike) else paths)
    }
    tasks = [task for some in suites.values() for task in some]
    jobs, folder, cancelled = (
        jobs or cores(),
        None if certificates is None else Path(certificates),
        threading.Event(),
    )
    pool = ThreadPoolExecutor(jobs)
    try:
        workers = 2 if 2 * min(jobs, len(tasks)) <= cores() else 1
        futures = [pool.submit(run_task, task, folder, workers, cancelled) for task in tasks]
        for done, _ in enumerate(as_completed(futures), 1):
            if progress:
                progress(f"{done} of {len(tasks)} claims")
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)
    empty = [
        Outcome(str(path), "(the suite)", "claims", "empty", "the suite has no claims")
        for path, some in suites.items()
        if not some
    ]
    return Report((*(future.result() for future in futures), *empty))
