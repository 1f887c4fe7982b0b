"""The prover for the method `invariant`: a box for each state of the graph as it stands, read from a certificate."""

import base64
import binascii
import math
import zlib
from abc import abstractmethod

import numpy as np

from fpverify.errors import EvidenceError, LimitError
from fpverify.trusted.arithmetic.arrays import Array
from fpverify.trusted.arithmetic.bounds import box
from fpverify.trusted.claims.evidence import Invariant
from fpverify.trusted.kernel.graphs import Fold, Prover, Refinement, Sums

MOST_BOXES = 2**25


class BoxProver(Prover):
    def __init__(self, limit: int) -> None:
        self.limit = limit

    @abstractmethod
    def boxes(self, fold: Fold, shape: tuple[int, ...]) -> Array: ...

    def sums(self, fold: Fold) -> Sums:
        base, shape = fold.automaton, (*fold.terms.shape[1:], fold.running.start.size)
        if np.count_nonzero(base.next >= 0) * math.prod(shape) > self.limit:
            raise LimitError(f"the invariant needs more than {self.limit:,} boxes")
        same_states = Refinement(np.arange(len(base)), base.next, base.starts)
        return Sums(same_states, self.boxes(fold, (len(base), *shape)), np.ones((len(base), shape[0]), bool))


class StoredProver(BoxProver):
    """A part lists its boxes in the order in which the kernel asks for them."""

    def __init__(self, part: Invariant) -> None:
        super().__init__(MOST_BOXES)
        self._supply = iter(part.boxes)

    def boxes(self, fold: Fold, shape: tuple[int, ...]) -> Array:
        return _decode(next(self._supply, ""), shape)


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
