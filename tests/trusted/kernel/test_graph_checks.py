"""A prover that lies gets an EvidenceError or a lemma that is true all the same."""

import numpy as np
import pytest
from helpers import example, model_of, random_model

from fpverify.errors import EvidenceError
from fpverify.search.elaborate.automata import Explorer
from fpverify.search.elaborate.invariants import StoredProver
from fpverify.search.engines.invariants import find_invariant
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.questions import RECOGNIZES
from fpverify.trusted.kernel.graphs import Copies
from fpverify.trusted.kernel.induction import by_automaton, by_invariant
from fpverify.trusted.languages.automaton import NONE, Automaton

MAJORITY = Claim(RECOGNIZES, model_of(example("majority")), regex="a.*")
DEEP = Claim(RECOGNIZES, model_of(random_model(3, ("e3m2",), depths=(2,)), sum="sequential"), regex="a.*")


def lying(prover, step, lie):
    honest = getattr(prover, step)
    setattr(prover, step, lambda *arguments: lie(honest(*arguments), *arguments))
    return prover


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


def an_edge(table):
    return tuple(np.argwhere(table >= 0)[0])


def a_start_is_moved(nodes, _):
    return nodes._replace(starts=np.flatnonzero(nodes.origin != nodes.origin[nodes.starts[0]])[:1])


def an_edge_is_dropped(nodes, *_):
    return nodes._replace(next=changed(nodes.next, an_edge(nodes.next), NONE))


def an_index_wraps_around(nodes, _):
    return nodes._replace(starts=nodes.starts - len(nodes.origin))


def an_index_is_too_large(nodes, _):
    return nodes._replace(starts=nodes.starts + len(nodes.origin))


def an_index_is_a_float(nodes, _):
    return nodes._replace(starts=nodes.starts + 0.0)


def one_column_stands_for_all(nodes, _):
    return nodes._replace(next=nodes.next[:, :1])


def all_states_are_merged(groups, *_):
    return np.zeros_like(groups)


def a_copy_is_doubled(copies, *_):
    return Copies(*(np.concatenate([part, part[:1]]) for part in copies))


def nothing_is_copied(copies, *_):
    return Copies(*(part[:0] for part in copies))


def a_copy_leads_astray(copies, *_):
    source, column = an_edge(copies.next)
    return copies._replace(next=changed(copies.next, (source, column), source))


def a_copy_changes_lanes(copies, *_):
    for source, column in np.argwhere(copies.next >= 0):
        twins = (copies.origin == copies.origin[copies.next[source, column]]) & (
            copies.lane != copies.lane[source]
        )
        if twins.any():
            return copies._replace(next=changed(copies.next, (source, column), twins.argmax()))
    return copies


def the_first_sum_is_wrong(sums, _):
    return sums._replace(values=changed(sums.values, sums.nodes.starts, 1.0))


def the_last_sum_is_wrong(sums, _):
    return sums._replace(values=changed(sums.values, -1, 123.0))


def one_sum_stands_for_all(sums, _):
    return sums._replace(values=sums.values[:1])


def one_state_is_live_for_all(sums, _):
    return sums._replace(live=sums.live[:1])


def liveness_is_a_number(sums, _):
    return sums._replace(live=sums.live.astype(int))


def sums_are_integers(sums, _):
    return sums._replace(values=np.zeros(sums.values.shape, int))


def the_start_forgets(sums, fold):
    return sums._replace(live=changed(sums.live, fold.automaton.starts, False))


def all_is_forgotten(sums, _):
    return sums._replace(live=np.zeros_like(sums.live))


def sums_are_finer_than_cases_are_told_apart(sums, _):
    return sums._replace(values=sums.values.astype(np.float64))


def sums_are_masked(sums, _):
    return sums._replace(values=np.ma.array(sums.values))


def liveness_is_masked(sums, _):
    return sums._replace(live=np.ma.array(np.zeros_like(sums.live), mask=True))


def edges_are_masked(nodes, _):
    return nodes._replace(next=np.ma.array(nodes.next))


LIES = [
    ("refinement", edges_are_masked, "special kind"),
    ("sums", sums_are_masked, "special kind"),
    ("sums", liveness_is_masked, "special kind"),
    ("sums", sums_are_finer_than_cases_are_told_apart, "not in the format"),
    ("refinement", a_start_is_moved, "lacks a start"),
    ("refinement", an_edge_is_dropped, "lacks an edge"),
    ("refinement", an_index_wraps_around, "out of range"),
    ("refinement", an_index_is_too_large, "out of range"),
    ("refinement", an_index_is_a_float, "wrong shape or type"),
    ("refinement", one_column_stands_for_all, "wrong shape or type"),
    ("groups", all_states_are_merged, "merges states that differ"),
    ("copies", a_copy_is_doubled, "two copies"),
    ("copies", nothing_is_copied, "a way to end"),
    ("copies", a_copy_leads_astray, "leads astray"),
    ("copies", a_copy_changes_lanes, "between two lanes"),
    ("copies", an_edge_is_dropped, "a way into a state"),
    ("sums", the_first_sum_is_wrong, "at the start"),
    ("sums", the_last_sum_is_wrong, "not inductive"),
    ("sums", one_sum_stands_for_all, "wrong number of sums"),
    ("sums", one_state_is_live_for_all, "wrong number of sums"),
    ("sums", liveness_is_a_number, "not in the format"),
    ("sums", sums_are_integers, "not in the format"),
    ("sums", the_start_forgets, "needed later"),
    ("sums", all_is_forgotten, "that is read"),
]


@pytest.mark.parametrize(("step", "lie", "reason"), LIES, ids=[lie.__name__ for _, lie, _ in LIES])
def test_a_lie_is_caught(step, lie, reason):
    with pytest.raises(EvidenceError, match=reason):
        by_automaton(MAJORITY, 6, lying(Explorer(), step, lie))


@pytest.mark.parametrize(("low", "high"), [(1.0, -1.0), (-np.inf, 1 + 2.0**-30), (np.nan, 1.0)])
def test_a_box_must_be_one_of_the_format(low, high):
    claim = Claim(RECOGNIZES, model_of(example("contains-a")), regex=".*a.*")
    part = find_invariant(claim, 0, None).part

    def lie(sums, _):
        sums.values["low"][-1], sums.values["high"][-1] = low, high
        return sums

    with pytest.raises(EvidenceError, match="out of order or not in the format"):
        by_invariant(claim, part, lying(StoredProver(part), "sums", lie))


def test_boxes_of_integers_are_refused():
    claim = Claim(RECOGNIZES, model_of(example("contains-a")), regex=".*a.*")
    part, integers = find_invariant(claim, 0, None).part, [("low", "i8"), ("high", "i8"), ("nan", "?")]
    prover = lying(
        StoredProver(part),
        "sums",
        lambda sums, _: sums._replace(values=np.zeros(sums.values.shape, integers)),
    )
    with pytest.raises(EvidenceError, match="not in the format"):
        by_invariant(claim, part, prover)


def arrays_in(record):
    if isinstance(record, np.ndarray):
        yield record
    elif isinstance(record, tuple | list | Automaton):
        for part in vars(record).values() if isinstance(record, Automaton) else record:
            yield from arrays_in(part)


@pytest.mark.parametrize("step", ["refinement", "groups", "copies", "sums"])
def test_a_prover_cannot_write_to_the_kernels_arrays(step):
    shown = []
    by_automaton(MAJORITY, 3, lying(Explorer(), step, lambda answer, *given: shown.append(given) or answer))
    assert {array.flags.writeable for array in arrays_in(shown)} == {False}


def with_a_slip(record, random):
    """One entry of one array takes the value of another."""
    if isinstance(record, tuple):
        index = random.integers(len(record))
        return record._replace(**{record._fields[index]: with_a_slip(record[index], random)})
    record = record.copy()
    record.flat[random.integers(record.size)] = record.flat[random.integers(record.size)]
    return record


@pytest.mark.parametrize("seed", range(60))
def test_a_slip_loses_no_observation(seed):
    random, claim = np.random.default_rng(seed), (MAJORITY, DEEP)[seed % 2]
    truth = by_automaton(claim, 4, Explorer())[0]
    step = random.choice(["refinement", "groups", "copies", "sums"])
    prover = lying(Explorer(), step, lambda answer, *_: with_a_slip(answer, random))
    try:
        found = by_automaton(claim, 4, prover)[0]
    except EvidenceError:
        return
    for seen, (shortest, longest) in truth.lengths.items():
        assert found.lengths[seen][0] <= shortest <= longest <= found.lengths[seen][1]
