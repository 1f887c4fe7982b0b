"""Ways to tell prefixes apart, so that an invariant can keep a separate box for each kind."""

from collections.abc import Iterator

import numpy as np

from fpverify import limits
from fpverify.errors import LimitError
from fpverify.search.engines.findings import Findings
from fpverify.search.engines.learning import sample_machine
from fpverify.trusted.arithmetic.arrays import Array, flat, pack, unpack
from fpverify.trusted.arithmetic.sums import Partials
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.languages import dfa
from fpverify.trusted.languages.automaton import Automaton, explore, product
from fpverify.trusted.simulator.trunk import Trunk, simulator

_MARKED_POSITIONS = 80
_LONG_RUN = 16


def marks(claim: Claim) -> Automaton | None:
    """Tells prefixes apart by which coordinates of the last layer's keys and values have stood out so far.

    This fits decoders that mark letters by their position and then ask which marks occurred. The marks of a
    letter are sampled along a word of that letter alone.
    """
    model, period = claim.model, claim.model.period
    if model.has_ranges or not model.layers or model.letters > 64 or max(model.width, period) > 1024:
        return None
    forward, length, opening = simulator(model), _MARKED_POSITIONS + 2 * period, len(model.opening)
    memories = [
        Trunk(forward, np.array([*model.opening, *[c] * length])).memories[-1] for c in range(model.letters)
    ]
    keys = np.stack([flat(memory.keys)[memory.prefixes.items[opening:]] for memory in memories], axis=1)
    values = np.stack([flat(memory.values)[memory.prefixes.items[opening:]] for memory in memories], axis=1)
    marked = np.concatenate([values != 0, keys == keys.max(axis=(0, 1)), keys > 0], axis=2)
    if not (marked := marked[..., ~marked.all(axis=(0, 1)) & marked.any(axis=(0, 1))]).size:
        return None
    # Count positions until the marks repeat, and two further, where the separator may still tell them apart.
    unsettled = np.flatnonzero((marked[period:] != marked[:-period]).any(axis=(1, 2)))
    counted = min(int(unsettled.max(initial=-3)) + 3, _MARKED_POSITIONS)
    following = np.append(np.arange(1, counted + period), counted)
    clock = Automaton.of(np.tile(following[:, None], model.letters), np.zeros(len(following)))
    bits = np.packbits(marked, axis=2).astype(np.int32)
    try:
        return explore(
            clock, np.zeros_like(bits[0, :1]), lambda at, c, seen: seen | bits[at, c], 2**14
        ).automaton
    except LimitError:
        return None


def _counts(letters: int, most: int) -> Automaton:
    """Tells how often each letter has occurred, up to `most` times."""
    states = np.arange((most + 1) ** letters)[:, None]
    place = (most + 1) ** np.arange(letters)
    return Automaton.of(states + place * (states // place % (most + 1) < most), np.zeros(len(states)))


def count_and_first_run(letters: int, counted: int, most: int) -> Automaton:
    """Tells how often one letter has occurred, up to `most` times; and until that is often, how the word began.

    A causal layer treats the letters of the first run unlike the rest. Its length is kept to within a factor of 2.
    """

    def step(_: Array, letter: Array, state: Array) -> Array:
        count, first, run, running = state.T
        count, goes_on = (
            np.minimum(count + (letter == counted), most),
            running & ((run == 0) | (letter == first)),
        )
        run = np.where(goes_on, np.minimum(run + 1, _LONG_RUN), 1 << np.frexp(run)[1] >> 1)
        began = np.array([np.where(goes_on, letter, first), run, goes_on]) * (count <= _LONG_RUN)
        return pack(count, began.T)

    return explore(dfa.everything(letters), pack(np.array([[0, 0, 0, 1]])), step, 2**16).automaton


def denominators(claim: Claim, last_query_only: bool) -> Automaton | None:
    """Tells prefixes apart by their running first-layer denominators, so that each value has its own box."""
    model = claim.model
    if model.has_ranges or not model.layers or model.arithmetic.sum != "sequential" or model.letters > 16:
        return None
    forward, period, add = simulator(model), model.period, Partials(model.arithmetic.of_attention).add
    asking = model.closing if model.closing and last_query_only else [*range(model.letters), *model.closing]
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


def partitions(findings: Findings) -> Iterator[tuple[int, Automaton]]:
    """Ever finer ways to tell prefixes apart, each with the length up to which it counts."""
    letters = findings.claim.model.letters
    base = dfa.everything(letters)
    yield 0, base
    if by_marks := marks(findings.claim):
        yield 0, by_marks
    if not findings.claim.target_is_given and not findings.claim.model.has_ranges:
        base = sample_machine(findings.probed)
        yield 0, base

    def both(a: Automaton, b: Automaton) -> Automaton:
        return product(a, b, limits.AUTOMATON_STATES)[0]

    by_sums = denominators(findings.claim, len(findings.claim.model.layers) == 1)
    for length in (2, 4, 8, 16, 32, 64):
        counted = both(base, dfa.lengths(letters, length, None))
        yield length, counted
        if by_sums and length in (2, 16):
            yield 0, by_sums if length == 2 else both(counted, by_sums)
        if (most := int((4 * length) ** (1 / letters)) - 1) > 0:
            yield length, both(counted, _counts(letters, most))
