"""Many token sequences side by side, with their keys and values kept so that they can be continued."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.model.driver import NO_TOKEN, Attending, Given, greedy, through_layers
from fpverify.trusted.simulator.trunk import Own, Simulator, Trunk

_NUMBERS_AT_ONCE = 2**20


@dataclass(frozen=True)
class Batch:
    """Each row is the first `cut` tokens of a shared trunk, if there is one, then `length` of its own."""

    forward: Simulator
    cut: Array
    trunk: Trunk | None = None
    length: int = 0
    keys: tuple[Array, ...] = ()
    values: tuple[Array, ...] = ()
    last: Array | None = None
    """The last layer's input at each row's last position. Only that position needs the last layer."""

    @staticmethod
    def start(forward: Simulator, rows: int = 1) -> "Batch":
        """Empty words: the start token alone, if the model has one."""
        return Batch(forward, np.zeros(rows, np.intp)).append(forward.model.opening)

    @staticmethod
    def along(trunk: Trunk, cuts: Array) -> "Batch":
        """Non-empty prefixes of a trunk."""
        return Batch(trunk.forward, cuts, trunk, last=trunk.last_inputs(cuts - 1))

    def __len__(self) -> int:
        return len(self.cut)

    def take(self, rows: Array) -> "Batch":
        return replace(
            self,
            cut=self.cut[rows],
            keys=tuple(k[:, rows] for k in self.keys),
            values=tuple(v[:, rows] for v in self.values),
            last=None if self.last is None else self.last[rows],
        )

    def append(self, tokens: list[int]) -> "Batch":
        """Continue every row with the same tokens."""
        return self.extend(np.tile(np.array(tokens, np.intp), (len(self), 1)))

    def extend(self, tokens: Array) -> "Batch":
        """Continue each row with its row of `tokens`."""
        if not tokens.shape[1]:
            return self
        length = self.length + tokens.shape[1]
        method = _Extending(self, self.cut + np.arange(self.length, length)[:, None])
        x = through_layers(self.forward, self.forward.embed(tokens.T, method.positions), method)
        return replace(self, length=length, keys=tuple(method.keys), values=tuple(method.values), last=x[-1])

    def heads(self, given: Given[Simulator], keys: Array, values: Array) -> Array:
        """The results at the given vectors, which are the last of the positions that have these keys and values."""
        layer, queries, (count, rows) = given.layer, given.queries(), given.x.shape[:2]
        result = np.zeros((count, rows, *values.shape[2:]))
        room = max(
            1,
            _NUMBERS_AT_ONCE
            // (max(len(keys), 1) * max(math.prod(keys.shape[2:]), math.prod(values.shape[2:]))),
        )
        rows_at_once = min(rows, room)
        parts = given.parts
        # A trunk masks for itself.
        is_masked = self.trunk is None and (parts.strict or parts.window is not None)
        for i in range(0, count, step := 1 if is_masked else max(1, room // rows_at_once)):
            counts = np.arange(i, min(i + step, count)) + len(keys) - count + 1
            first, end = parts.seen(counts) if is_masked else (0 * counts, counts)
            visible = (np.arange(first[0], end[-1])[:, None] < end)[..., None]
            if is_masked and not len(visible):
                continue
            for r in range(0, rows, rows_at_once):
                block = (slice(i, i + step), slice(r, r + rows_at_once))
                k, v = (part[first[0] : end[-1], None, block[1]] for part in (keys, values))
                result[block] = self._attend(layer, queries[block], self.cut[block[1]], Own(k, v, visible))
        return result

    def _attend(self, layer: int, queries: Array, cut: Array, own: Own) -> Array:
        if self.trunk is None:
            return self.forward.attend(layer, queries, *own).result
        count, rows = queries.shape[:2]
        spread = (np.broadcast_to(part, (len(part), count, rows, *part.shape[3:])) for part in own)
        own = Own(*(part.reshape(len(part), count * rows, *part.shape[3:]) for part in spread))
        queries = queries.reshape(count * rows, *queries.shape[2:])
        heads = self.trunk.memories[layer].attend(queries, np.arange(len(queries)), np.tile(cut, count), own)
        result = self.forward.of(layer).normalise(heads.numerator, heads.denominator)
        return result.reshape(count, rows, *result.shape[1:])

    def logits(self) -> Array:
        """For each row's next token."""
        if self.last is None:
            raise ValueError("an empty input has no logits")
        last_layer = max(self.forward.depth - 1, 0)
        return self.forward.logits(
            through_layers(self.forward, self.last[None], _Ending(self), last_layer)[0]
        )

    def generate(self, steps: int | Array) -> tuple[Array, Array]:
        """Close each word and decode greedily: tokens by row and step, and the first step's logits.

        All rows take each step together, so a token here is a column with an entry for each.
        """
        model = self.forward.model
        closed, budget = self.append(model.closing), np.broadcast_to(steps, len(self))
        if closed.last is None or not budget.any():
            return np.empty((len(self), 0), np.intp), np.zeros((len(self), len(model.outputs)))
        first_logits = closed.logits()

        def is_going(columns: Sequence[Array]) -> Array:
            has_accepted = np.isin(columns[-1], [*model.accept, NO_TOKEN]) if columns else False
            return np.asarray((budget > len(columns)) & ~np.asarray(has_accepted))

        def choose(columns: Sequence[Array], state: _Rows) -> Iterator[tuple[Array, _Rows]]:
            (batch, rows), logits, going = state, first_logits, is_going(columns)
            if columns:
                kept = np.flatnonzero(going[rows])
                batch, rows = batch.take(kept).extend(columns[-1][rows[kept], None]), rows[kept]
                logits = batch.logits()
            column = np.full(len(self), NO_TOKEN)
            column[rows] = logits.argmax(axis=1)
            yield np.where(going, column, NO_TOKEN), (batch, rows)

        ((columns, _),) = greedy(
            lambda some: not is_going(some).any(), (closed, np.arange(len(self))), choose
        )
        return np.stack(columns, axis=1), first_logits


_Rows = tuple[Batch, Array]
"""A batch, and the number that each of its rows had at first."""


class _Extending(Attending[Simulator]):
    """More positions for a batch. They need the last layer's keys and values, but not its results."""

    positions: Array

    def __init__(self, batch: Batch, positions: Array) -> None:
        self.batch, self.positions = batch, positions
        self.keys: list[Array] = []
        self.values: list[Array] = []

    def heads(self, given: Given[Simulator]) -> tuple[Array, Array] | None:
        earlier = slice(given.layer, given.layer + 1)
        self.keys.append(np.concatenate([*self.batch.keys[earlier], given.keys]))
        self.values.append(np.concatenate([*self.batch.values[earlier], given.values]))
        return None if given.is_last else (given.x, self.batch.heads(given, self.keys[-1], self.values[-1]))


class _Ending(Attending[Simulator]):
    """The last layer, at each row's last position."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.positions = batch, batch.cut[None] + batch.length - 1

    def heads(self, given: Given[Simulator]) -> tuple[Array, Array]:
        batch = self.batch
        if batch.keys or batch.trunk is None:
            return given.x, batch.heads(given, batch.keys[-1], batch.values[-1])
        memory = batch.trunk.memories[-1]
        no_keys, no_values = (np.empty((0, len(batch), *x.shape[1:])) for x in (memory.keys, memory.values))
        return given.x, batch.heads(given, no_keys, no_values)
