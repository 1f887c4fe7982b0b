"""Proof by inductive invariants: a box of running sums for each state of an automaton of inputs.

Each edge of the automaton has a box around the layer inputs of the positions that take it. For each query,
and then for each final maximum and final denominator, the evidence gives a box for each state. If the start
is in its box and every edge leads from box to box, they bound the sums of inputs of every length.
"""

import base64
import binascii
import zlib
from collections.abc import Callable, Iterator

import numpy as np

from fpverify import limits
from fpverify.arithmetic.arrays import Array, distinct, same
from fpverify.arithmetic.bounds import Ledger, box, within
from fpverify.arithmetic.rounding import round_weights
from fpverify.checker import audit, obligations
from fpverify.checker.audit import Audit
from fpverify.checker.boxes import BoxForward
from fpverify.checker.exploration import empty_input
from fpverify.checker.inputs import Inputs, outcomes
from fpverify.checker.running import Maximum, Running, running_sum
from fpverify.claims.claim import Claim, Observation
from fpverify.claims.evidence import Invariant
from fpverify.errors import EvidenceError, LimitError
from fpverify.languages import dfa
from fpverify.languages.automaton import Automaton, product, restrict
from fpverify.model.decoder import Model

Proposer = Callable[[Automaton, Running, Array], Array]
"""Given terms by edge (in the order of `Automaton.edges`) and lane, proposes boxes by state and lane."""

MOST_BOXES = 2**25
_STATES = 10 * limits.AUTOMATON_STATES


class Induction:
    """Bounds a model's next token over an automaton, taking each invariant from `propose` and checking it."""

    def __init__(
        self, model: Model, inputs: Inputs, propose: Proposer, ledger: Ledger | None, limit: int
    ) -> None:
        self.forward, self.inputs, self.propose, self.limit = (
            BoxForward(model, ledger),
            inputs,
            propose,
            limit,
        )
        self.source, self.column, self.target = inputs.automaton.edges()

    def possible_tokens(self, splits: int) -> Array:
        """By state and token."""
        forward, automaton = self.forward, self.inputs.automaton
        x = forward.embed_by_phase(
            self.inputs.token[self.source, self.column], self.inputs.phase[self.source]
        )
        final = np.flatnonzero(automaton.label[self.target] >= 0)
        x, ends = (x, final) if forward.depth else (x[final], final)
        for layer in range(forward.depth):
            asked = final if layer == forward.depth - 1 else np.arange(len(x))
            results, rows = forward.pieces(self._attend(layer, x, asked), splits * (asked is final))
            x, ends = forward.finish(layer, x[asked[rows]], results), asked[rows]
        possible = np.zeros((len(automaton), len(forward.model.vocabulary)), bool)
        np.logical_or.at(possible, self.target[ends], forward.possible_tokens(x))
        if not possible[self.target[final]].any(axis=1).all():
            raise EvidenceError("an invariant allows no output at all, so it proves nothing")
        return possible

    def _attend(self, layer: int, x: Array, asked: Array) -> Array:
        forward, summing = self.forward, running_sum(self.forward.inner)
        some, item = distinct(x)
        queries, values = forward.queries(layer, x[some])[item[asked]], forward.values(layer, x[some])

        def fold(running: Running, table_of: Callable[[Array], Array], *key: Array) -> Array:
            """A box belongs to a lane: to all that the terms depend on, not to the state alone."""
            first, lane = distinct(*key)
            if len(first) * len(x) * values[0].size * running.start.size > self.limit:
                raise LimitError(f"the invariant needs more than {self.limit:,} boxes")
            terms = table_of(first)[item]
            before = self._inductive(running, terms)[self.source[asked], lane]
            return running.total(self._noted(running, before, terms[asked, lane], None))

        keys = forward.keys(layer, x[some])

        def scores(rows: Array) -> Array:
            return forward.score_table(layer, queries[rows], keys)

        def terms(rows: Array) -> Array:
            return forward.terms(scores(rows), maximum[rows])

        def products(rows: Array) -> Array:
            return forward.products(terms(rows), denominator[rows], values[:, None])

        maximum = fold(Maximum(forward.inner), scores, queries) if forward.shifted else queries[..., 0]
        denominator = forward.denominator(fold(summing, terms, queries, maximum))
        key = (queries, maximum, denominator) if forward.divides_weights else (queries, maximum)
        return forward.normalise(fold(summing, products, *key), denominator)

    def _inductive(self, running: Running, terms: Array) -> Array:
        automaton = self.inputs.automaton
        boxes = self.propose(automaton, running, terms)
        low, high = boxes["low"], boxes["high"]
        in_format = all(same(round_weights(end, running.format), end).all() for end in (low, high))
        if not in_format or not ((low <= high) | np.isnan(low) & np.isnan(high)).all():
            raise EvidenceError("an invariant has a box whose ends are out of order or not in the format")
        if not within(running.start, boxes[automaton.starts]).all():
            raise EvidenceError("an invariant does not hold at the start")
        if not within(
            self._noted(running, boxes[self.source], terms, boxes[self.target]), boxes[self.target]
        ).all():
            raise EvidenceError("an invariant is not inductive")
        return boxes

    def _noted(self, running: Running, before: Array, terms: Array, claimed: Array | None) -> Array:
        """Take a step, and leave the solver to prove that it ends in the claimed box."""
        after, ledger = running.step(before, terms), self.forward.ops.ledger
        if ledger is not None:
            if running.operation is None:
                raise EvidenceError("only a sequential sum has a state that the solver can step")
            ledger.note(
                running.operation,
                running.format,
                before,
                terms[..., None],
                after if claimed is None else claimed,
            )
        return after


def partitioned(classes: Automaton, partition: list[list[int]]) -> Automaton:
    letters, size = classes.next.shape[1], len(partition)
    if not size or any(len(row) != letters or not all(0 <= s < size for s in row) for row in partition):
        raise EvidenceError("a partition is not a complete transition table")
    return product(classes, Automaton.of(partition, [0] * size), _STATES)[0]


def refine(claim: Claim, classes: Automaton, part: Invariant) -> Automaton:
    """The classes, split by the partition and cut to the part's lengths."""
    if max(part.first, part.last or 0) > limits.AUTOMATON_STATES:
        raise EvidenceError(f"an invariant can count to {limits.AUTOMATON_STATES:,} at most")
    words = partitioned(classes, part.partition)
    return restrict(words, dfa.lengths(claim.model.letters, part.first, part.last), _STATES)


def observe(
    claim: Claim, words: Automaton, splits: int, propose: Proposer, ledgers: dict[Model, Ledger], limit: int
) -> Iterator[Observation]:
    if not isinstance(claim.steps, int) or claim.question == "assumption":
        raise EvidenceError("an invariant covers only outputs, and only for a constant number of steps")

    def next_tokens(model: Model, words: Automaton, generated: list[int]) -> Iterator[tuple[int, Automaton]]:
        inputs = Inputs.of(model, claim.model.alphabet, words, generated, _STATES)
        yield from empty_input(inputs, words)
        if (inputs.automaton.next >= 0).any():
            possible = Induction(model, inputs, propose, ledgers.get(model), limit).possible_tokens(splits)
            for token in np.flatnonzero(possible.any(axis=0)).tolist():
                yield token, inputs.numbered_words(inputs.automaton, possible[:, token])

    for outputs, some in outcomes(claim, words, claim.steps, next_tokens):
        yield from ((label, outputs) for label in np.unique(some.label[some.label >= 0]).tolist())


def encode(boxes: Array) -> str:
    """Low ends, high ends and NaN flags as little-endian float32, deflated, in base 64."""
    data = np.stack([boxes["low"], boxes["high"], boxes["nan"]]).astype("<f4").tobytes()
    return base64.b64encode(zlib.compress(data)).decode()


def _decode(encoded: str, shape: tuple[int, ...]) -> Array:
    size = 12 * int(np.prod(shape))
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(encoded, validate=True), size + 1)
    except (binascii.Error, zlib.error, ValueError):
        raise EvidenceError("an invariant's boxes cannot be decoded") from None
    if len(data) != size:
        raise EvidenceError("an invariant has the wrong number of boxes for this model and claim")
    with np.errstate(invalid="ignore"):
        low, high, nan = np.frombuffer(data, "<f4").reshape(3, *shape).astype(np.float64)
    return box(low, high, nan != 0)


def audit_invariant(claim: Claim, classes: Automaton, part: Invariant) -> Audit:
    supply = iter(part.boxes)

    def propose(automaton: Automaton, running: Running, terms: Array) -> Array:
        return _decode(next(supply, ""), (len(automaton), *terms.shape[1:], running.start.size))

    ledgers = {model: Ledger() for model in claim.models if part.solver}
    words = refine(claim, classes, part)
    observations = set(observe(claim, words, part.splits, propose, ledgers, MOST_BOXES))
    queries = [
        q for model, ledger in ledgers.items() for q in obligations.from_ledger(ledger, model.arithmetic)
    ]
    why = f"bounds on the running sums are inductive over {len(words):,} classes of prefixes"
    return Audit(observations, why, (audit.BOUNDS, *[audit.SOLVER] * part.solver), queries)
