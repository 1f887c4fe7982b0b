"""The loop over layers, and the loop over generated tokens.

`Forward` has a decoder's blocks, on numbers, boxes or SMT terms. Here they are put in order. Methods differ in how they
hold the positions of an input: one by one, as the edges of an automaton, or in stretches. So all that a method supplies
is `Attending`, its way to sum over the positions that a query sees.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.model.decoder import Model
from fpverify.trusted.model.forward import Forward

Pass = TypeVar("Pass", bound=Forward[Any])
Token = TypeVar("Token")
State = TypeVar("State")

NO_TOKEN = -1
"""What an empty input generates. It also pads an output that has ended."""


class Given(Generic[Pass]):
    """What one layer is given: the vectors `x`. Their keys and values are worked out if a method reads them.

    `positions` has one for each vector. A method that does not know them is refused where the scores depend on them.
    """

    def __init__(self, forward: Pass, layer: int, x: Array, positions: Array | None = None) -> None:
        self.forward, self.layer, self.x, self.positions = forward, layer, x, positions
        self.parts = forward.model.layers[layer]
        self.is_last = layer == forward.depth - 1

    def queries(self, rows: Array | slice = slice(None)) -> Array:
        positions = None if self.positions is None else self.positions[rows]
        return self.forward.queries(self.layer, self.x[rows], positions)

    @cached_property
    def keys(self) -> Array:
        return self.forward.keys(self.layer, self.x, self.positions)

    @cached_property
    def values(self) -> Array:
        return self.forward.values(self.layer, self.x)


class Attending(ABC, Generic[Pass]):
    """A method's way to sum over positions."""

    positions: Array | None = None
    """Of the vectors that the next layer is given."""

    @abstractmethod
    def heads(self, given: Given[Pass]) -> tuple[Array, Array] | None:
        """The vectors at which the method needs this layer, and the heads' results at each. None stops the pass."""

    def regrouped(self, x: Array) -> Array:
        """The next layer's vectors, from those that this one has given. Equal ones may be joined here."""
        return x


def through_layers(
    forward: Pass, x: Array, method: Attending[Pass], first: int = 0, end: int | None = None
) -> Array:
    """From the vectors that layer `first` is given, those that the layers before `end` leave."""
    for layer in range(first, forward.depth if end is None else end):
        found = method.heads(Given(forward, layer, x, method.positions))
        if found is None:
            break
        x = method.regrouped(forward.finish(layer, *found))
    return x


def ending(model: Model, steps: int) -> Callable[[Sequence[int]], bool]:
    """An output ends with a token of `accept`, or after so many steps."""
    stops = model.accept | {NO_TOKEN}
    return lambda output: len(output) >= steps or not stops.isdisjoint(output[-1:])


def greedy(
    has_ended: Callable[[Sequence[Token]], bool],
    start: State,
    choose: Callable[[Sequence[Token], State], Iterable[tuple[Token, State]]],
) -> Iterator[tuple[tuple[Token, ...], State]]:
    """Each output that may be generated, with the state that it leaves.

    A state stands for some inputs. `choose` is given one with the output so far. It gives each token that may come
    next, and the state of the inputs for which it may. The token that is given last is followed first.
    """
    output: list[Token] = []
    state = start
    waiting: list[tuple[int, Token, State]] = []
    while True:
        if has_ended(output):
            yield tuple(output), state
        else:
            waiting += [(len(output), *branch) for branch in choose(output, state)]
        if not waiting:
            return
        step, token, state = waiting.pop()
        output[step:] = [token]


def decoded(model: Model, steps: int, next_token: Callable[[Sequence[int]], int]) -> tuple[int, ...]:
    """The output of a single input. `next_token` is given the output so far."""
    ((output, _),) = greedy(ending(model, steps), None, lambda so_far, _: [(next_token(so_far), None)])
    return output
