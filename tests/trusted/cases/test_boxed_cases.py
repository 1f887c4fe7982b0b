"""Proof by cases in formats of more than 8 bits: each bound against plain simulation, and forged proofs."""

import itertools

import numpy as np
import pytest
from helpers import (
    HERE,
    decide,
    first_that_fits,
    model_of,
    modern_model,
    one_head,
    random_model,
    random_words,
    starts_with_a,
)
from reference import ROUNDINGS

import fpverify
from fpverify.errors import EvidenceError, LimitError
from fpverify.search.elaborate.evidence import elaborate, finished
from fpverify.search.engines.partitions import count_and_first_run
from fpverify.trusted.arithmetic.bounds import box, point, within
from fpverify.trusted.arithmetic.formats import Arithmetic
from fpverify.trusted.arithmetic.operations import Numbers
from fpverify.trusted.arithmetic.rounding import all_values
from fpverify.trusted.cases.boxed import _Rest, first_layer_boxes, settle
from fpverify.trusted.cases.ratios import Ratios
from fpverify.trusted.cases.rule import applies
from fpverify.trusted.cases.walks import Items, LastSums, Walk
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.evidence import Cases
from fpverify.trusted.claims.questions import COLLAPSE, RECOGNIZES
from fpverify.trusted.kernel.boxes import BoxForward
from fpverify.trusted.kernel.inputs import Inputs
from fpverify.trusted.languages import dfa
from fpverify.trusted.languages.automaton import Automaton
from fpverify.trusted.simulator.batch import Batch
from fpverify.trusted.simulator.trunk import Trunk, simulator

SYMMETRIC = ("nearest-even", "nearest-away", "zero")


def two_layers(seed):
    for attempt in itertools.count(1000 * seed):
        data = (modern_model if seed % 4 == 3 else random_model)(attempt, ("e5m3", "e6m2"), depths=(2,))
        rounding = SYMMETRIC[seed % 5 % 3]
        kept = {key: data["arithmetic"][key] for key in ("format", "divide")}
        data["arithmetic"] = kept | {
            "softmax": ("plain", "shifted", "shifted")[seed % 3],
            "rounding": rounding,
        }
        data |= {"positions": None} if isinstance(data.get("positions"), dict) else {}
        if "inf" not in str(data) and applies(Claim(COLLAPSE, model := model_of(data))):
            return model


def edges_of(automaton, columns):
    number = {(state, column): edge for edge, (state, column, _) in enumerate(zip(*automaton.edges()))}
    states = itertools.accumulate(columns, lambda s, c: automaton.next[s, c], initial=automaton.starts[0])
    return [number[pair] for pair in zip(states, columns)]


@pytest.mark.parametrize("seed", range(40))
def test_sums_hold_every_sequence(seed):
    random = np.random.default_rng(seed)
    settings = {"format": "e6m3", "rounding": SYMMETRIC[seed % 5 % 3]}
    settings |= {
        "divide": ("weights", "output")[seed // 4 % 2],
        "softmax": ("shifted", "plain")[seed % 3 // 2],
    }
    model = model_of(one_head(settings, [0, 0, 0], [0, 0, 0], 0))
    forward, boxes = simulator(model), BoxForward(model)
    table = [[[1, 2], [1, 2], [2, 2]], [[0, 1], [2, 1], [1, 2]]][seed // 20]  # loops alone, or a cycle too
    automaton = Automaton.of(table, [0, 0, 0])
    scores = forward.ops.weights(random.normal(size=(6, 2)) * random.choice([0.5, 2, 6]))
    values = forward.ops.weights(random.normal(size=(6, 2, 2)))
    items = Items(np.repeat(range(6), 2), point(scores.ravel()), point(values.reshape(12, 2)))
    if seed % 2:
        items.scores["high"] = forward.ops.add(items.scores["high"], np.array(0.5))
    sums = finished(Walk(boxes, automaton, 2**20).sums(items, items))
    for word in random_words(random, 2, 60, 200):
        taken = edges_of(automaton, word), random.choice(2, len(word), p=random.dirichlet([0.4] * 2))
        terms = forward.terms(scores[taken], scores[taken].max())
        denominator = forward.ops.sum(terms)
        products = forward.products(terms, denominator, values[taken])
        numerator = forward.ops.sum(np.vstack([np.zeros(2), products[:-1]]))
        fits = within(point(numerator), sums.numerator) & within(point(products[-1]), sums.product)
        assert (fits.all(axis=1) & within(point(denominator), sums.denominator))[
            sums.edge == taken[0][-1]
        ].any()
    if (settings["rounding"], settings["divide"]) == ("nearest-even", "weights"):
        assert np.abs(sums.results(boxes)["high"]).max() <= 12 * np.abs(values).max()


@pytest.mark.parametrize("seed", range(20))
def test_every_vector_is_in_a_box_of_its_edge(seed):

    def attempt(seed):
        model, random = two_layers(seed), np.random.default_rng(seed)
        forward, words = simulator(model), count_and_first_run(model.letters, 0, 2) if seed % 2 else None
        words = dfa.everything(model.letters) if words is None or model.letters > 2 else words
        inputs = Inputs.of(model, model.alphabet, words, [], 2**12)
        try:
            edge, boxes = finished(
                first_layer_boxes(forward, Walk(BoxForward(model), inputs.automaton, 2**19), inputs)
            )
        except (EvidenceError, LimitError):
            return False
        for word in random_words(random, model.letters, 6):
            tokens = np.array([*model.opening, *word, *model.closing])
            vectors = Trunk(forward, tokens).last_inputs(np.arange(len(tokens)))
            for taken, x in zip(edges_of(inputs.automaton, np.minimum(tokens, model.letters)), vectors):
                assert within(point(x), boxes[edge == taken]).all(axis=1).any()
        return True

    first_that_fits(attempt, seed)


def attentive(seed, **more):
    """Second-layer queries, keys and values that all vary with what the first layer found."""
    random = np.random.default_rng(seed)
    data = one_head({"format": "e6m2", "softmax": "shifted"}, [1, 0, 0], [1, -1, 0], 0, **more)
    second = {
        "query": {"weight": [[0, 0, 1]]},
        "key": {"weight": [random.uniform(0.5, 1, 3).tolist()]},
        "value": {"weight": random.normal(size=(3, 3)).tolist()},
    }
    return model_of(data | {"layers": [*data["layers"], second]})


@pytest.mark.parametrize("positions", [None, [[0, 0, 0], [0.5, 1, 0]]])
@pytest.mark.sampled
def test_every_word_is_in_a_case_that_was_settled(positions, monkeypatch):
    model, random, cases, walked = attentive(0, positions=positions), np.random.default_rng(0), [], []

    class RecordedWalk(Walk):
        def sums(self, items, last):
            walked.append(items)
            return super().sums(items, last)

    class RecordedRest:
        def __init__(self, boxes, sums, _ratios, edge, vectors, _allowed):
            cases.append((edge, vectors, walked[-1], sums.edge, sums.results(boxes)))

        def holds(self):
            yield
            return True

    def among(x, boxes):
        return within(point(x), boxes).all(axis=1).any()

    monkeypatch.setattr("fpverify.trusted.cases.boxed.Walk", RecordedWalk)
    monkeypatch.setattr("fpverify.trusted.cases.boxed._Rest", RecordedRest)
    forward, inputs = simulator(model), Inputs.of(model, model.alphabet, dfa.everything(2), [], 2**12)
    finished(settle(forward, inputs, lambda _: np.ones(4, bool), 2**22))
    assert len(cases) > 2
    for word in random_words(random, 2, 100):
        tokens = np.array([*word, *model.closing])
        *earlier, last = edges_of(inputs.automaton, tokens)
        x = Trunk(forward, tokens).last_inputs(np.arange(len(tokens)))
        query, keys, values = forward.queries(1, x[-1]), forward.keys(1, x), forward.values(1, x)
        result = forward.attend(1, query, keys, values, np.ones(len(x), bool)).result
        seen = np.hstack([forward.scores(1, query, keys), values[:, 0]])
        own = [case[2:] for case in cases if among(x[-1], case[1][case[0] == last])]
        assert own
        for items, ends, results in own:
            bounds = np.column_stack([items.scores, items.values])
            assert all(among(row, bounds[items.edge == edge]) for edge, row in zip(earlier, seen))
            assert among(result, results[ends == last])


@pytest.mark.parametrize("seed", range(30))
def test_splitting_settles_exactly_what_every_point_does(seed):
    model, random = two_layers(seed), np.random.default_rng(seed)
    forward, boxes, values = simulator(model), BoxForward(model), all_values(model.arithmetic.format)
    vectors = forward.ops.weights(random.normal(size=(4, model.width)) / 2)
    seen = forward.values(1, vectors)[:, 0]
    product = forward.ops.weights(random.normal(size=(1, seen.shape[1])))
    low = np.searchsorted(values, random.normal(size=seen.shape[1]))
    numerators = values[low + np.array(list(itertools.product(range(6), repeat=len(low))))]
    results = forward.normalise(forward.ops.add(numerators, product), np.ones(1))
    given = np.unique(forward.logits(forward.finish(1, vectors[:, None], results[:, None])).argmax(axis=-1))
    edge, numerator = np.zeros(len(vectors), np.intp), box(values[low], values[low + 5])[None]
    sums = LastSums(edge[:1], point(np.ones(1)), numerator, point(product), np.ones(1))
    no_ratios = Ratios(model.arithmetic, box(-np.ones_like(seen), np.ones_like(seen)), 1)

    def holds(tokens):
        allowed = np.isin(np.arange(len(model.vocabulary)), tokens)[None]
        return finished(_Rest(boxes, sums, no_ratios, edge, point(vectors), allowed).holds())

    assert holds(given)
    assert not any(holds(given[given != token]) for token in given)


@pytest.mark.parametrize("mode", ROUNDINGS)
@pytest.mark.parametrize("least_weight", [2.0**-9, 2.0**-3])
def test_sums_keep_their_ratios(mode, least_weight):
    arithmetic, random = Arithmetic.parse({"format": "e4m3", "rounding": mode}), np.random.default_rng(0)
    ops, found = Numbers(arithmetic), 0
    for _ in range(40):
        values = random.choice([-1, 1], 3) * random.choice([0.25, 0.5, 1, 1.25, 2], (2, 3))
        ratios = Ratios(arithmetic, point(values), least_weight)
        weights = ops.weights(least_weight * 4 ** random.random((12, 50, 1)))
        totals = point(ops.sum(ops.mul(weights, values[random.integers(2, size=(12, 50))])))
        assert within(totals, ratios.shrunk(totals)).all()
        found += len(ratios.found)
    assert (found > 0) == mode.startswith("nearest")


def test_ratios_shrink_a_box_to_the_cone():
    ratios = Ratios(
        Arithmetic.parse({"format": "bfloat16"}), point(np.array([[1.0, -2.5], [-1, 1]])), 2.0**-8
    )
    wide = point(np.zeros((1, 2)))
    wide["low"], wide["high"] = [1, -8], [8, 8]
    shrunk = ratios.shrunk(wide)
    assert (shrunk["low"].tolist(), shrunk["high"].tolist()) == ([[1, -8]], [[4, -2]])


@pytest.mark.parametrize("seed", range(20, 40))
def test_a_token_that_some_word_gives_cannot_be_ruled_out(seed, monkeypatch):
    monkeypatch.setattr("fpverify.search.elaborate.evidence.MOST_STATES", 2**22)
    monkeypatch.setattr("fpverify.trusted.cases.boxed._MOST_BOXES", 2**12)

    def attempt(seed):
        model, random = two_layers(seed), np.random.default_rng(seed)
        (word,), names = random_words(random, model.letters, 1, 12), list(model.vocabulary)
        claim = Claim(COLLAPSE, model, inputs="".join(model.alphabet[c] for c in word) if seed % 2 else None)
        ((token,),), _ = Batch.start(simulator(model)).extend(word[None]).generate(1)
        tokens = [[n for n in names if c != word[-1] or n != names[token]] for c in range(model.letters)]
        with pytest.raises((EvidenceError, LimitError)) as raised:
            elaborate(claim, Cases(len(word), None, [[0] * model.letters], tokens))
        return "leaves the token open" in str(raised.value)

    first_that_fits(attempt, seed)


def test_a_decoder_is_proved_at_every_length_and_a_wrong_language_is_not():
    model = starts_with_a(format="e5m3")
    verdict = decide(Claim(RECOGNIZES, model, regex="a.*"), "cases")
    assert (verdict.verdict, verdict.up_to) == ("proved", None)
    assert [part.method for part in verdict._evidence.parts] == ["enumeration", "cases"]
    assert fpverify.check(verdict.certificate(), **HERE)
    wrong = Claim(RECOGNIZES, model, regex="a.*|b{20}a")
    with pytest.raises(EvidenceError, match="leaves the token open"):
        elaborate(wrong, verdict._evidence.parts[1])


def test_a_few_short_inputs_are_proved_too():
    verdict = decide(Claim(RECOGNIZES, starts_with_a(format="e5m3"), regex="a.*", inputs="ab|ba"), "cases")
    assert verdict.verdict == "proved"
    assert fpverify.check(verdict.certificate(), **HERE)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"format": "e4m4", "softmax": "plain"}, "inf or NaN"),
        ({"format": "e4m4", "scale": 1000}, "inf or NaN"),
        ({"format": "e5m3", "scale": "nan"}, "inf or NaN"),
        ({"format": "e5m3", "rounding": "down"}, "neither up"),
    ],
)
def test_overflow_and_directed_rounding_are_refused(settings, reason):
    claim = Claim(RECOGNIZES, starts_with_a(**settings), regex="a.*")
    with pytest.raises(EvidenceError, match=reason):
        elaborate(claim, Cases(4, None, [[0, 0]], [list(claim.model.vocabulary)] * 2))
