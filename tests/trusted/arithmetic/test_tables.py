"""Look-ups in formats of up to 8 bits give what the plain operations do."""

import numpy as np
import pytest
from helpers import equal, model_of, one_head
from reference import ROUNDINGS

from fpverify.trusted.arithmetic.bounds import NOTHING, box, point
from fpverify.trusted.arithmetic.formats import Format
from fpverify.trusted.arithmetic.rounding import all_values
from fpverify.trusted.arithmetic.tables import codes, has_table
from fpverify.trusted.kernel.boxes import BoxForward
from fpverify.trusted.model.decoder import Affine
from fpverify.trusted.model.forward import Forward
from fpverify.trusted.simulator.trunk import simulator

FORMATS = [f"e{e}m{m}" for e in range(2, 6) for m in range(2, 8 - e)]


@pytest.mark.parametrize("name", FORMATS)
def test_codes_rise_with_the_values(name):
    values, numbers = all_values(Format.parse(name)), codes(Format.parse(name))
    assert numbers.of(values).tolist() == list(range(len(values)))
    assert numbers.of(np.array([-0.0, np.nan, -np.nan])).tolist() == [len(values) // 2, *[len(values)] * 2]


@pytest.mark.parametrize("mode", ROUNDINGS)
@pytest.mark.parametrize("name", FORMATS)
def test_affine_maps_of_numbers_and_of_boxes(name, mode):
    model = model_of(one_head({"format": name, "rounding": mode}, [0, 0, 0], [0, 0, 0], 0))
    forward, boxes, random = simulator(model), BoxForward(model), np.random.default_rng(0)

    def draw(*shape, wild=0.03):
        usual = forward.ops.weights(random.normal(size=shape) * (random.random(shape) < 0.8))
        return np.where(random.random(shape) < wild, random.choice([-np.inf, np.inf], shape), usual)

    for weight, bias in ((draw(2, 4, wild=0), draw(2, wild=0)), (draw(3, 3, wild=0.2), None)):
        assert has_table(model.arithmetic, weight)
        low, high = np.sort(draw(2, 300, weight.shape[1]), axis=0)
        x = box(low, high, random.random(low.shape) < 0.03)
        x[0, 0], low[1, 0] = NOTHING, np.nan
        numbers = Affine(weight, bias)
        assert equal(forward.affine(numbers, low), Forward.affine(forward, numbers, low))
        points = Affine(point(weight), None if bias is None else point(bias))
        found, expected = boxes.affine(points, x), Forward.affine(boxes, points, x)
        assert all(equal(found[part], expected[part]) for part in ("low", "high", "nan"))
