"""Finding inductive boxes: iterate to a fixed point, widening along powers of two, where sums stall."""

import functools

import numpy as np

from fpverify.errors import ContradictionError, LimitError
from fpverify.search.elaborate.evidence import confirmed
from fpverify.search.elaborate.invariants import MOST_BOXES, BoxProver, encode
from fpverify.search.engines.findings import Findings, Work
from fpverify.search.engines.partitions import partitions
from fpverify.search.engines.pausing import Pause, in_turns
from fpverify.trusted.arithmetic.arrays import Array, flat
from fpverify.trusted.arithmetic.bounds import NOTHING, box, hull_by, join, within
from fpverify.trusted.arithmetic.rounding import binade, quiet
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.evidence import Invariant
from fpverify.trusted.claims.ruling import Family
from fpverify.trusted.kernel.graphs import Fold
from fpverify.trusted.kernel.induction import by_invariant
from fpverify.trusted.kernel.inputs import family_words
from fpverify.trusted.kernel.lemmas import Lemma
from fpverify.trusted.kernel.running import Exact, Maximum, OnBoxes
from fpverify.trusted.languages.automaton import Automaton, Predecessors
from fpverify.trusted.languages.paths import Paths

_MANY_STATES = 128
_PATIENCE = 8
"""How often a state on a loop may grow before it is widened."""


@quiet
def _widened(old: Array, new: Array, running: OnBoxes) -> Array:
    def up(before: Array, after: Array) -> Array:
        rung = np.where(after <= 0, 0, 2 * binade(after * (1 - 2.0**-40)))
        top = running.format.largest
        rung = np.where((rung > top) & (after <= top), top, rung)
        return np.where(
            after > before, np.where(isinstance(running, Exact) & (after > 0), np.inf, rung), after
        )

    return box(-up(-old["low"], -new["low"]), up(old["high"], new["high"]), new["nan"])


def _order(automaton: Automaton) -> tuple[Array, Array]:
    """A rank for each state that puts causes before effects where it can, and which states may be on loops."""
    paths, predecessors = Paths(automaton), Predecessors(automaton)
    after_loop = np.isinf(paths.longest)
    leaving = (automaton.next >= 0).sum(axis=1)
    rank, looping = np.where(after_loop, len(automaton), paths.longest), after_loop.copy()
    frontier, height = np.flatnonzero(leaving == 0), 0
    while len(frontier):
        looping[frontier] = False
        rank[frontier] += after_loop[frontier] * (len(automaton) - height)
        sources, counts = np.unique(predecessors.of(frontier)[1], return_counts=True)
        leaving[sources] -= counts
        frontier, height = sources[leaving[sources] == 0], height + 1
    return rank, looping


def fixed_point(automaton: Automaton, running: OnBoxes, terms: Array, pause: Pause = lambda: None) -> Array:
    source, _, target = automaton.edges()
    boxes = np.full((len(automaton), *terms.shape[1:], running.start.size), NOTHING)
    boxes[automaton.starts] = running.start
    rank, looping = _order(automaton)
    growths, pending = np.zeros(len(automaton), int), np.zeros(len(automaton), bool)
    pending[automaton.starts] = True
    while pending.any():
        pause()
        now = pending & (rank == rank[pending].min())
        pending &= ~now
        edges = np.flatnonzero(now[source])
        if not len(edges):
            continue
        states, group = np.unique(target[edges], return_inverse=True)
        arriving = hull_by(running.step(boxes[source[edges]], terms[edges]), group, len(states))
        grown = ~flat(within(arriving, boxes[states])).all(axis=1)
        states, old = states[grown], boxes[states[grown]]
        new = join(old, arriving[grown])
        growths[states] += looping[states]
        if not isinstance(running, Maximum) and (late := growths[states] > _PATIENCE).any():
            new[late] = _widened(old[late], new[late], running)
        boxes[states], pending[states] = new, True
    return boxes


class _Iterating(BoxProver):
    """Records its boxes in the part."""

    def __init__(self, part: Invariant, limit: int, pause: Pause) -> None:
        super().__init__(limit)
        self.part, self._pause = part, pause

    def boxes(self, fold: Fold, shape: tuple[int, ...]) -> Array:
        if not isinstance(fold.running, OnBoxes):
            raise TypeError("this prover proposes boxes")
        terms = fold.terms[fold.row[fold.automaton.next >= 0]]
        boxes = fixed_point(fold.automaton, fold.running, terms, self._pause)
        self.part.boxes.append(encode(boxes))
        return boxes


def find_invariant(
    claim: Claim,
    first: int,
    last: int | None,
    partition: Automaton | None = None,
    solver: bool = False,
    limit: int = MOST_BOXES,
    family: Family | None = None,
    pause: Pause = lambda: None,
) -> Lemma | None:
    """None if the boxes allow an observation that the claim rules out."""
    table = [[0] * claim.model.letters] if partition is None else partition.next.tolist()
    classes = claim.classes if family is None else family_words(claim, family)
    splits = 0 if solver or len(table) * len(classes) > 4096 else min(6, 2 * claim.model.width)
    part = Invariant(first, last, table, [], solver, splits)
    try:
        found = by_invariant(claim, part, _Iterating(part, limit, pause), family)
    except ContradictionError:
        return None
    return confirmed(claim, found)


def invariants(findings: Findings, solver: bool = False) -> Work:
    claim, limit = findings.claim, min(MOST_BOXES, findings.memory // 512)
    for counted, partition in partitions(findings):
        if findings.witness and counted > 2:
            return
        if len(partition) > _MANY_STATES:  # the attempt will be long, so other engines go first
            yield min((len(partition) / _MANY_STATES) ** 2, 200)
        if findings.seeks_bound:
            first = max(findings.floor, counted)
        else:
            first = int(max(claim.first, min(counted, findings.reach() + 1)))
        needed = findings.last_needed
        lasts = [None] * (findings.witness is None) + [needed] * (
            needed is not None and first <= needed <= 512
        )
        for last in lasts if first <= 4096 and first < (findings.bound or np.inf) else []:
            findings.report(f"looking for an invariant over {len(partition):,} classes of prefixes")
            attempt = functools.partial(find_invariant, claim, first, last, partition, solver, limit, None)
            found = attempt() if solver else (yield from in_turns(attempt))  # Z3 stays in one thread
            if found is not None and findings.proved(found):
                break
            yield 1
        yield 2
    raise LimitError("no invariant that was tried is tight enough")
