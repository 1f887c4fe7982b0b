"""Finding inductive boxes: iterate to a fixed point, widening along powers of two, where sums stall."""

from collections.abc import Iterator

import numpy as np

from fpverify import limits
from fpverify.arithmetic.arrays import Array, flat, pack, unpack
from fpverify.arithmetic.bounds import NOTHING, box, hull_by, join, within
from fpverify.arithmetic.rounding import binade, quiet
from fpverify.arithmetic.sums import Partials
from fpverify.checker.invariants import MOST_BOXES, encode, observe, refine
from fpverify.checker.running import Exact, Running
from fpverify.claims.claim import Claim, Observation
from fpverify.claims.evidence import Invariant
from fpverify.engines.findings import Findings, Work
from fpverify.engines.learning import sample_machine
from fpverify.errors import LimitError
from fpverify.languages import dfa
from fpverify.languages.automaton import Automaton, Predecessors, explore, product
from fpverify.languages.paths import Paths
from fpverify.simulator.trunk import simulator

_PATIENCE = 8
"""How often a state on a loop may grow before it is widened."""


@quiet
def _widened(old: Array, new: Array, running: Running) -> Array:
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


def fixed_point(automaton: Automaton, running: Running, terms: Array) -> Array:
    source, _, target = automaton.edges()
    boxes = np.full((len(automaton), *terms.shape[1:], running.start.size), NOTHING)
    boxes[automaton.starts] = running.start
    rank, looping = _order(automaton)
    growths, pending = np.zeros(len(automaton), int), np.zeros(len(automaton), bool)
    pending[automaton.starts] = True
    while pending.any():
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
        if running.unbounded and (late := growths[states] > _PATIENCE).any():
            new[late] = _widened(old[late], new[late], running)
        boxes[states], pending[states] = new, True
    return boxes


def find_invariant(
    claim: Claim,
    classes: Automaton,
    first: int,
    last: int | None,
    partition: Automaton | None,
    solver: bool,
    limit: int,
) -> tuple[Invariant, set[Observation]]:
    """Stops early, with an incomplete part, at the first observation that the claim rules out."""
    table = [[0] * claim.model.letters] if partition is None else partition.next.tolist()
    splits = 0 if solver or len(table) * len(classes) > 4096 else min(6, 2 * claim.model.width)
    part, observations = Invariant(first, last, table, [], solver, splits), set()

    def propose(automaton: Automaton, running: Running, terms: Array) -> Array:
        part.boxes.append(encode(boxes := fixed_point(automaton, running, terms)))
        return boxes

    for observation in observe(claim, refine(claim, classes, part), splits, propose, {}, limit):
        observations.add(observation)
        if claim.conflict(sorted(observations)):
            break
    return part, observations


def _counts(letters: int, most: int) -> Automaton:
    """Tells how often each letter has occurred, up to `most` times."""
    states = np.arange((most + 1) ** letters)[:, None]
    place = (most + 1) ** np.arange(letters)
    return Automaton.of(states + place * (states // place % (most + 1) < most), np.zeros(len(states)))


def _denominators(claim: Claim) -> Automaton | None:
    """Tells prefixes apart by their running first-layer denominators, so that each value has its own box."""
    model = claim.model
    if model.has_ranges or not model.layers or model.arithmetic.sum != "sequential" or model.letters > 16:
        return None
    forward, period, add = simulator(model), model.period, Partials(model.arithmetic).add
    asking = (
        model.closing if model.closing and len(model.layers) == 1 else [*range(model.letters), *model.closing]
    )
    queries = forward.queries(
        0, forward.embed(np.repeat(asking, period), np.tile(range(period), len(asking)))
    )
    keys = forward.keys(0, forward.embed(np.arange(len(model.vocabulary))[:, None], np.arange(period)))
    keys = np.broadcast_to(keys, (len(keys), period, *keys.shape[2:]))
    scores = forward.scores(0, queries, keys[:, :, None])
    seen = scores[[*model.opening, *range(model.letters), *model.closing]].reshape(-1, *scores.shape[2:])
    maxima = seen if forward.shifted else np.full_like(seen[:1], np.inf)
    terms = (
        forward.terms(scores[:, :, None], maxima)
        if forward.shifted
        else forward.terms(scores, scores)[:, :, None]
    )
    # Under a maximum that a score has passed, the sum no longer matters.
    terms = flat(np.where(scores[:, :, None] > maxima, np.nan, terms).reshape(len(scores) * period, -1))

    def step(state: Array, letter: Array, sums: Array) -> Array:
        return pack(add(unpack(sums), terms[letter * period + phases.label[state]]))

    phases = dfa.cycle(model.letters, period, len(model.opening))
    try:
        return explore(
            phases, pack(terms[np.array(model.opening, np.intp) * period].sum(axis=0)[None]), step, 2**12
        ).automaton
    except LimitError:
        return None


def _partitions(findings: Findings) -> Iterator[tuple[int, Automaton]]:
    """Ever finer ways to tell prefixes apart, each with the length up to which it counts."""
    letters = findings.claim.model.letters
    base = dfa.everything(letters)
    yield 0, base
    if findings.claim.question != "recognizes" and not findings.claim.model.has_ranges:
        base = sample_machine(findings.probed)
        yield 0, base

    def both(a: Automaton, b: Automaton) -> Automaton:
        return product(a, b, limits.AUTOMATON_STATES)[0]

    denominators = _denominators(findings.claim)
    for length in (2, 4, 8, 16, 32, 64):
        counted = both(base, dfa.lengths(letters, length, None))
        yield length, counted
        if denominators and length in (2, 16):
            yield 0, denominators if length == 2 else both(counted, denominators)
        if (most := int((4 * length) ** (1 / letters)) - 1) > 0:
            yield length, both(counted, _counts(letters, most))


def invariants(findings: Findings, solver: bool = False) -> Work:
    claim, limit = findings.claim, min(MOST_BOXES, findings.memory // 512)
    for counted, partition in _partitions(findings):
        if findings.witness and counted > 2:
            return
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
            if findings.proved(*find_invariant(claim, claim.classes, first, last, partition, solver, limit)):
                break
            yield 1
        yield 2
    raise LimitError("no invariant that was tried is tight enough")
