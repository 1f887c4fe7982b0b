import copy
import functools
import json

import numpy as np
import pytest
from helpers import HERE, example

import fpverify
from fpverify import Decoder
from fpverify.search.elaborate import invariants
from fpverify.trusted.arithmetic.bounds import box

UP = {"rounding": "up"}
ASKED = {
    "pumping": lambda: fpverify.collapse("contains-a", **HERE),
    "pair": lambda: fpverify.collapse(Decoder.load("majority", **UP), bound=46, **HERE),
    "saturation": lambda: fpverify.collapse(Decoder.load("majority", **UP), engine="saturation", **HERE),
    "automaton": lambda: fpverify.collapse(
        Decoder.load("majority", format="e3m2", **UP), engine="automaton", **HERE
    ),
    "invariant": lambda: fpverify.recognizes("contains-a", ".*a.*", engine="invariant", **HERE),
    "solver": lambda: fpverify.recognizes("contains-a", ".*a.*", engine="smt", **HERE),
    "unrolling": lambda: fpverify.recognizes("majority", "a+|aab|aba|baa", up_to=3, engine="smt", **HERE),
    "enumeration": lambda: fpverify.recognizes(
        "majority", "a+|aab|aba|baa", up_to=3, engine="enumeration", **HERE
    ),
    "word": lambda: fpverify.recognizes("contains-a", "a.*", **HERE),
    "language": lambda: fpverify.language("contains-a", **HERE),
    "equivalent": lambda: fpverify.equivalent(
        "contains-a", Decoder.load("contains-a", format="bfloat16"), **HERE
    ),
    "identity": lambda: fpverify.equivalent("majority", "majority", **HERE),
    "reachable": lambda: fpverify.assumption("contains-a", **HERE),
    "finite": lambda: fpverify.assumption("contains-a", over="finite", **HERE),
    "vectors": lambda: fpverify.assumption("contains-a", over="all", **HERE),
}


@functools.cache
def saved(name):
    return json.dumps(ASKED[name]().certificate())


def changed(name, path, value):
    holder = data = json.loads(saved(name))
    *parents, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in parents:
        holder = holder[step]
    holder[last] = value
    return data


@pytest.mark.parametrize("name", ASKED)
@pytest.mark.sampled
def test_a_certificate_is_valid_and_its_opposite_is_not(name):
    data = json.loads(saved(name))
    assert fpverify.check(data, **HERE).verdict.verdict == data["verdict"]
    opposite = "proved" if data["verdict"] == "refuted" else "refuted"
    assert not fpverify.check(changed(name, "verdict", opposite), **HERE)
    assert not fpverify.check(changed(name, "evidence", {}), **HERE) or name == "finite"


@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("pumping", "model.arithmetic.rounding", "up"),
        ("pumping", "model.unembedding.bias.3", 9),
        ("pumping", "claim.inputs", "a.*"),
        ("pumping", "evidence.families.0.loop", []),
        ("pumping", "evidence.families.0.count", 0),
        ("pumping", "evidence.families.0.prefix", [["z", 1]]),
        ("pair", "claim.bound", 47),
        ("pair", "evidence.words", [[["a", 46]], [["b", 46]]]),
        ("saturation", "claim.bound", 46),
        ("saturation", "model.arithmetic.rounding", "nearest-even"),
        ("saturation", "model.arithmetic.divide", "output"),
        ("saturation", "model.positions", [[0], [1]]),
        ("saturation", "evidence.parts.0.first", 1),
        ("saturation", "evidence.parts.0.edges", [-5]),
        (
            "saturation",
            "evidence.parts",
            [{"method": "saturation", "first": n, "edges": []} for n in (47, 10**400)],
        ),
        ("saturation", "evidence.parts.0.splits", 99),
        ("automaton", "claim.bound", 3),
        ("automaton", "evidence.parts.0.last", 100),
        ("automaton", "evidence.parts.0.method", "trust me"),
        ("invariant", "claim.regex", "a.*"),
        ("invariant", "model.arithmetic.rounding", "up"),
        ("invariant", "model.embedding.1.0", -9),
        ("invariant", "evidence.parts.0.boxes", ["AAAA"]),
        ("invariant", "evidence.parts.0.partition", [[0, 1]]),
        ("invariant", "evidence.parts.0.first", 1),
        ("solver", "model.embedding.1.0", -9),
        ("unrolling", "claim.up_to", 4),
        ("unrolling", "claim.up_to", None),
        ("unrolling", "claim.regex", "a+"),
        ("enumeration", "claim.up_to", None),
        ("enumeration", "model.embedding.1.0", 1),
        ("word", "claim.regex", ".*a.*"),
        ("word", "claim.up_to", 1),
        ("language", "claim.dfa.accepting", [0]),
        ("language", "claim.inputs", "a.*"),
        ("equivalent", "other.arithmetic.rounding", "up"),
        ("identity", "other.embedding.0.0", -1),
        ("identity", "other.arithmetic.rounding", "up"),
        ("identity", "other.accept", []),
        ("reachable", "model.layers.0.query.bias.0", 1000),
        ("finite", "model.layers.0.query.bias.0", 2),
        ("vectors", "claim.over", "finite"),
        ("vectors", "evidence.vectors.key", [0, 0]),
        ("vectors", "evidence.vectors.layer", -1),
    ],
)
def test_a_change_that_breaks_the_claim_or_its_evidence_is_rejected(name, path, value):
    result = fpverify.check(changed(name, path, value), **HERE)
    assert not result.valid
    assert result.reason


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("first", 4.5, "first is 4.5, but it must be a valid integer"),
        ("frist", 4, 'did you mean "first"'),
        ("method", "guess", 'evidence.parts[0] has the method "guess", which this release does not know'),
    ],
)
def test_a_malformed_part_is_judged_by_the_method_that_it_names(key, value, reason):
    assert reason in fpverify.check(changed("saturation", f"evidence.parts.0.{key}", value), **HERE).reason


@pytest.mark.parametrize("forged", [box(np.nan, np.nan), box(0, 0), box(1, 0), box(0, 1e-3)], ids=str)
def test_forged_invariants_are_rejected(forged):
    """The true claim keeps its shape, so only the checks on the boxes themselves can object."""
    data = json.loads(saved("invariant"))
    boxes = data["evidence"]["parts"][0]["boxes"]
    size = len(invariants.zlib.decompress(invariants.base64.b64decode(boxes[0]))) // 12
    boxes[0] = invariants.encode(np.full(size, forged))
    assert "invariant" in fpverify.check(data, **HERE).reason


def test_parts_that_hold_apart_must_agree_with_each_other():
    """Each length gives one output, but lengths 1 and 2 give different ones."""
    model = example("contains-a") | {"layers": [], "positions": [[0, 0], [0, 4]]}
    data = copy.deepcopy(json.loads(saved("pair"))) | {"model": model, "verdict": "proved"}
    data["evidence"] = {"parts": [{"method": "enumeration", "first": n, "last": n} for n in (1, 2)]}
    data["claim"] |= {"bound": 1, "up_to": 2}
    assert "does not rule out" in fpverify.check(data, **HERE).reason


def test_an_absent_parameter_has_its_default():
    assert fpverify.check(changed("reachable", "claim", {"question": "assumption"}), **HERE).valid


def test_check_shows_the_language_that_is_claimed():
    listed = changed(
        "enumeration", "claim", {"question": "recognizes", "words": [["a"], ["a", "a"]], "up_to": 2}
    )
    listed["evidence"]["parts"][0]["last"] = 2
    assert "{a, a^2}" in str(fpverify.check(listed, **HERE))


def test_least_and_shortest_are_worked_out_again():
    data = json.loads(saved("automaton"))
    assert fpverify.check(data, **HERE).verdict.least
    data["claim"]["bound"] += 1
    assert not fpverify.check(data, **HERE).verdict.least
    assert not fpverify.check(changed("word", "evidence.parts", []), **HERE).verdict.shortest


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [("version", 2, "upgrade"), ("claim.regx", "a", "regex"), ("model.layers", 3, "in model")],
)
def test_a_malformed_certificate_is_bad_input(path, value, message):
    with pytest.raises(fpverify.InputError, match=message):
        fpverify.check(changed("word", path, value), **HERE)
