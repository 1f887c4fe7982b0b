"""Floats with few possible values, lowered to clauses over thresholds (the order encoding).

A ladder has one Boolean for each "the value is at least v". Rounded operations are monotone for operands
of fixed signs, so a table needs a clause only at the corners of its steps, and the solver then reasons with
whole intervals where a bit-blasted adder or divider would make it guess bits. A monotone function of one
ladder needs no clause at all. NaN is a separate flag, under which the ladder holds a harmless stand-in.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.arithmetic.formats import Format
from fpverify.trusted.smt import text
from fpverify.trusted.smt.script import Choice, Script
from fpverify.trusted.smt.text import all_of, any_of, negate


@dataclass(frozen=True, eq=False)
class Ladder:
    """`rungs[i]` says that the value is at least `values[i]`. The first is true, and one more is false."""

    format: Format
    values: Array
    rungs: tuple[str, ...]
    nan: str = "false"

    @property
    def is_constant(self) -> bool:
        return self.nan == "true" or (len(self.values) == 1 and self.nan == "false")

    @property
    def possible(self) -> Array:
        """The values that it can take, NaN among them."""
        numbers = self.values[: 0 if self.nan == "true" else None]
        return numbers if self.nan == "false" else np.append(numbers, np.nan)

    def equals(self, index: int) -> str:
        return all_of([self.rungs[index], negate(self.rungs[index + 1])])

    def as_float(self) -> str:
        def tree(first: int, end: int) -> str:
            if end - first == 1:
                return text.literal(float(self.values[first]), self.format)
            middle = (first + end) // 2
            return f"(ite {self.rungs[middle]} {tree(middle, end)} {tree(first, middle)})"

        return text.either(self.nan, text.literal(np.nan, self.format), tree(0, len(self.values)))


def _fresh(script: Script, target: Format, values: Array, nan: str) -> Ladder:
    rungs = [script.declare("Bool", "r") for _ in values[1:]]
    script.lines += [f"(assert (or (not {high}) {low}))" for low, high in itertools.pairwise(rungs)]
    return Ladder(target, values, ("true", *rungs, "false"), nan)


def free(script: Script, target: Format, values: Array) -> Ladder:
    """Any one of these values."""
    numbers = values[~np.isnan(values)]
    return _fresh(
        script, target, numbers, "false" if len(numbers) == len(values) else script.declare("Bool", "nan")
    )


def _outside(x: Ladder, first: int, end: int) -> tuple[list[str], list[str]]:
    """For each index of a range, literals for "not from here up to its end" and "not from its start to here"."""

    def literals(low: int, high: int) -> str:
        return " ".join(c for c in (negate(x.rungs[low]), x.rungs[high]) if c != "false")

    return [literals(i, end) for i in range(first, end)], [literals(first, i + 1) for i in range(first, end)]


def _bound(
    script: Script, z: Ladder, table: Array, rows: Sequence[list[str]], columns: Sequence[list[str]]
) -> None:
    """Clauses that tie z to a table of its indices that rises along both axes."""
    below = np.pad(table, ((1, 0), (1, 0)))
    above = np.pad(table, ((0, 1), (0, 1)), constant_values=len(z.values) - 1)
    corners = (
        (table > below[:-1, 1:]) & (table > below[1:, :-1]),
        (table < above[1:, :-1]) & (table < above[:-1, 1:]),
    )
    for corner, row, column, ends in zip(corners, rows, columns, (z.rungs, [negate(r) for r in z.rungs[1:]])):
        cells = zip(*(part.tolist() for part in (*np.nonzero(corner), table[corner])))
        script.lines += [f"(assert (or {row[i]} {column[j]} {ends[k]}))" for i, j, k in cells]


def _signs(x: Ladder, split: bool) -> list[tuple[int, int]]:
    cuts = {int((x.values < 0).sum())} if split else set()
    return list(itertools.pairwise(sorted({0, len(x.values), *cuts})))


def _directions(table: Array) -> tuple[int, int] | None:
    """Along each axis, 1 if the table rises and -1 if it falls; None if it does both."""
    steps = [np.diff(table, axis=axis) for axis in (0, 1)]
    rows, columns = (1 if (step >= 0).all() else -1 if (step <= 0).all() else 0 for step in steps)
    return (rows, columns) if rows and columns else None


def apply(script: Script, target: Format, results: Array, x: Ladder, y: Ladder) -> Ladder:
    """The ladder of results[i, j], where x is its i-th value and y its j-th."""
    script.kinds.add("ladders")
    invalid = np.isnan(results)
    cases = (all_of([x.equals(i), y.equals(j)]) for i, j in np.argwhere(invalid).tolist())
    nan = script.define("Bool", any_of([x.nan, y.nan, *cases]), "nan")
    # 0 stands in for inf - inf, 0 * inf, 0 / 0 and inf / inf.
    values, table = np.unique(np.where(invalid, 0.0, results) + 0.0, return_inverse=True)
    table = table.reshape(results.shape)
    if len(values) == 1 or nan == "true":
        return Ladder(target, values[:1], ("true", "false"), nan)
    directions = _directions(table)
    if directions and 1 in table.shape:
        source, rising = (y, directions[1] > 0) if len(table) == 1 else (x, directions[0] > 0)
        rungs = source.rungs if rising else tuple(map(negate, reversed(source.rungs)))
        steps = np.searchsorted(table.ravel()[:: 1 if rising else -1], np.arange(len(values) + 1))
        return Ladder(target, values, tuple(rungs[i] for i in steps.tolist()), nan)
    z = _fresh(script, target, values, nan)
    blocks = list(itertools.product(_signs(x, not directions), _signs(y, not directions)))
    while blocks:
        rows, columns = blocks.pop()
        part = table[slice(*rows), slice(*columns)]
        if (slopes := _directions(part)) is None:  # only around a stand-in: halve until it is monotone
            axis = int(np.argmax(part.shape))
            first, end = (rows, columns)[axis]
            halves = [(first, (first + end) // 2), ((first + end) // 2, end)]
            blocks += [(rows, half) if axis else (half, columns) for half in halves]
            continue
        sides = [
            [literals[::slope] for literals in _outside(operand, *span)[::slope]]
            for operand, span, slope in zip((x, y), (rows, columns), slopes)
        ]
        _bound(script, z, part[:: slopes[0], :: slopes[1]], *sides)
    return z


def choose(script: Script, choice: Choice, options: Sequence[Ladder]) -> Ladder:
    values = np.unique(np.concatenate([option.values for option in options]))
    nan = script.define("Bool", any_of(all_of([c, option.nan]) for c, option in zip(choice, options)), "nan")
    if all(len(option.values) == 1 for option in options):
        rungs = (any_of(c for c, option in zip(choice, options) if option.values[0] >= v) for v in values[1:])
        return Ladder(
            options[0].format, values, ("true", *(script.define("Bool", r, "r") for r in rungs), "false"), nan
        )
    z = _fresh(script, options[0].format, values, nan)
    for condition, option in zip(choice, options):
        table, unless = np.searchsorted(values, option.values)[None], [negate(condition)]
        _bound(script, z, table, (unless, unless), _outside(option, 0, len(option.values)))
    return z
