"""Which engines take a claim, and with what handicap and price."""

import contextlib
import itertools

import numpy as np

from fpverify.errors import EvidenceError, LimitError
from fpverify.search.elaborate.export import operations
from fpverify.search.elaborate.obligations import beyond_the_solver
from fpverify.search.engines import lattice, leaps, search, solving, stalls, weights
from fpverify.search.engines.automaton import applies, automaton
from fpverify.search.engines.boundaries import boundaries
from fpverify.search.engines.cases import cases
from fpverify.search.engines.enumeration import enumeration, seconds_to_finish
from fpverify.search.engines.findings import Findings, Work
from fpverify.search.engines.invariants import invariants
from fpverify.search.engines.learning import Learner
from fpverify.search.engines.planning import NAMES, has_small_automaton
from fpverify.search.engines.probe import Letters, horizon
from fpverify.search.engines.pumping import pumping
from fpverify.search.engines.saturation import saturation
from fpverify.search.engines.scheduling import Task, is_hopeless, run
from fpverify.search.engines.sparse import sparse_words
from fpverify.search.engines.vectors import vectors
from fpverify.trusted.cases import rule as case_rule
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.demands import Output
from fpverify.trusted.claims.evidence import Identity
from fpverify.trusted.claims.questions import RECOGNIZES
from fpverify.trusted.kernel.identity import by_identity
from fpverify.trusted.kernel.scope import SCOPES, out_of_scope
from fpverify.trusted.kernel.verdicts import outside
from fpverify.trusted.languages import dfa
from fpverify.trusted.lattice.rule import obstacle as lattice_obstacle
from fpverify.trusted.model.words import budget, indices
from fpverify.trusted.simulator.pumping import never_settles

PROVERS = ("saturation", "invariant", "automaton", "cases", "smt")
_STEPS_FOR_A_SAMPLE = 8
_PAIRED_LETTERS_A_SECOND = 400
"""A proof of collapse looks at every pair of letters, in steps that cannot be interrupted."""


def _walks_to_stalls(claim: Claim) -> bool:
    """Whether families can be pumped by writing them out. The online softmax has no shortcuts on the way."""
    arithmetic = claim.model.arithmetic.of_attention
    stall = 2**arithmetic.format.mantissa_bits * arithmetic.block
    return arithmetic.softmax != "online" or stall < horizon(claim.model)


def _obstacle(task: str, engine: str, claim: Claim) -> str | None:
    """A search takes whatever the simulator does, which refuses for itself."""
    if claim.about_vectors:
        return out_of_scope("vectors", claim)
    if engine == "smt" and task in ("invariant", "families"):
        return beyond_the_solver(claim)
    if task == "pumping" and never_settles(claim.model) is None:
        return None
    method = {"smt": "unrolling", "pumping": "saturation"}.get(task, task)
    return out_of_scope(method, claim) if method in SCOPES else None


def tasks(findings: Findings, engine: str) -> list[Task]:
    """Those that can take the claim. Why any other cannot goes into the findings."""
    claim, result = findings.claim, []
    if any(model.is_large for model in claim.models):
        findings.limits["proofs"] = "the model is too large for anything but a search among a few words"
        searches = engine in ("auto", "search") and claim.is_refuted_by_outputs
        return [Task("search", search.one_by_one(findings))] * searches
    if claim.any_kernel and (reason := lattice_obstacle(claim)):
        findings.limits["lattice"] = reason
    rules_most_out = engine == "auto" and (claim.any_kernel or not claim.is_regular)
    for task in _candidates(findings, engine):
        if (reason := _obstacle(task.name, engine, claim)) is None:
            result.append(task)
        elif task.name == "lattice" or not rules_most_out:
            findings.limits[task.name] = reason
    return [] if is_hopeless(findings, result) else result


def _candidates(findings: Findings, engine: str) -> list[Task]:
    claim = findings.claim
    if claim.about_vectors:
        return [Task(engine, vectors(findings, engine == "smt"))]
    constant, outputs = isinstance(claim.steps, int), not claim.about_scores
    growing = claim.steps in ("n", "n^2")
    if claim.seeks_language:
        exact = engine in ("auto", "automaton") and applies(claim)
        result = [Task("learning", _learn_language(findings, engine))] * (
            engine != "automaton" and claim.steps != "all"
        )
        return result + [Task("automaton", automaton(findings), 0.2)] * exact
    pumps = claim.pairs_words and claim.up_to is None
    steppable = constant and outputs and all(m.arithmetic.sum == "sequential" for m in claim.models)
    if claim.model.has_ranges:
        table = [
            (not outputs or not growing, Task("saturation", saturation(findings))),
            (
                steppable if engine == "smt" else outputs and constant,
                Task("invariant", invariants(findings, engine == "smt"), 0.1),
            ),
            (
                not findings.seeks_bound and claim.steps != "all",
                Task("smt", weights.solve(findings, is_alone=engine == "smt"), 0.2, 0.25),
            ),
            (True, Task("search", _sample_weights(findings), 0.1, pumps=True)),
        ]
        wanted = {"auto": NAMES, "smt": ("smt", "invariant")}.get(engine, (engine,))
        return [task for fits, task in table if fits and task.name in wanted]
    if engine == "smt":
        if findings.seeks_bound and not steppable:
            findings.limits["smt"] = (
                "at every length, it needs sequential sums and a constant number of steps"
            )
        result = [Task("smt", solving.unrolling(findings, is_alone=True), 0.01)] * (claim.steps != "all")
        if steppable and claim.up_to is None:
            result.append(Task("invariant", invariants(findings, solver=True)))
            result += [Task("families", solving.families(findings), 0.1)] * findings.seeks_bound
        return result
    deep, enumerating = max(len(m.layers) for m in claim.models) > 1, seconds_to_finish(claim)
    # One step of these cannot be interrupted, so they wait for about as long as it will take.
    invariant_delay = min(claim.first, 4096) ** 2 / 2e4 * deep
    can_steer = lattice.applies(claim) and not out_of_scope("lattice", claim.but(any_kernel=False))
    lattice_patience = 0.5 if claim.up_to is None else 0.1
    single_words = claim.has_shortest
    automaton_delay = 0.05 if has_small_automaton(claim) or (claim.up_to or 65) <= 64 else 0.2
    solver_delay = min(operations(claim, claim.up_to or 0), 10**9) / 2000
    cases_delay = 5.0 if not case_rule.is_listed(claim.model) else 0.5 if findings.seeks_bound else 0.1
    table = [
        (
            outputs,
            Task(
                "enumeration",
                enumeration(findings),
                0.07 * (0.1 < enumerating < 60),
                min(2, 0.05 + enumerating / 30),
            ),
        ),
        (pumps and _walks_to_stalls(claim), Task("pumping", pumping(findings), 0.01, 0.4)),
        (
            pumps and leaps.applies(claim, budget(findings.probed.steps, 0)),
            Task("pumping", leaps.leaps(findings), 0.01, 0.1),
        ),
        (pumps and stalls.applies(claim), Task("pumping", stalls.stalls(findings), 0.3, 0.1)),
        (not outputs or not growing, Task("saturation", saturation(findings), 0.0 if not outputs else 0.03)),
        (
            outputs and constant,
            Task(
                "invariant",
                invariants(findings),
                0.02 if claim.target_is_given else 0.2 + invariant_delay,
            ),
        ),
        (outputs, Task("search", search.loops(findings), 0.04, 1 if pumps else 0.3)),
        (not outputs, Task("search", search.bad_scores(findings), 0.01)),
        (
            applies(claim),
            Task(
                "automaton", automaton(findings), automaton_delay, 0.02 if has_small_automaton(claim) else 0.5
            ),
        ),
        (
            case_rule.applies(claim),
            Task("cases", cases(findings), cases_delay, 2 if findings.seeks_bound else 0.2),
        ),
        (outputs, Task("search", search.short_edits(findings), 0.04 if 8 < claim.first <= 96 else 0.2, 2)),
        (
            lattice.applies(claim),
            Task("lattice", lattice.lattice(findings), 0.08, favoured_from=lattice_patience),
        ),
        (can_steer, Task("search", lattice.steering(findings), 0.5)),
        (
            claim.target_is_given,
            Task("search", boundaries(findings), 0.3 if claim.is_regular else 0.02, 0.5),
        ),
        (claim.pairs_words and deep, Task("search", sparse_words(findings), 0.4, 0.5)),
        (single_words, Task("search", search.needles(findings), 0.2, 0.5)),
        (single_words, Task("search", search.deep_needles(findings), 0.5, 2)),
        (outputs, Task("search", search.long_edits(findings), 0.04 if claim.first > 96 else 0.2)),
        (
            claim.up_to is not None and claim.steps != "all",
            Task("smt", solving.unrolling(findings, is_alone=False), 2.0 + solver_delay, 2),
        ),
    ]
    for _, task in table if claim.pairs_words else ():
        task.clock += (claim.model.letters / _PAIRED_LETTERS_A_SECOND) ** 2 * (task.name in PROVERS)
    if engine == "auto" and claim.other is not None:
        with contextlib.suppress(EvidenceError):
            findings.proved(by_identity(claim, Identity()))
    return [task for fits, task in table if fits and engine in ("auto", task.name)]


def _learn_language(findings: Findings, engine: str) -> Work:
    """Guess a DFA, ask whether the decoder recognizes it, and learn from each counterexample."""
    claim, domain = findings.claim, findings.claim.domain

    def member(word: Letters, output: Output) -> bool:
        allowed = domain.label[domain.walk(domain.starts, np.array([word], np.intp))][0] == 1
        return bool(allowed) and (claim.up_to is None or len(word) <= claim.up_to) and claim.accepts(output)

    learner = Learner(claim, member, 400)
    while True:
        guess, accepting = learner.guess()
        if not learner.passes(guess, accepting):
            yield 1
            continue
        findings.report(f"trying a DFA with {len(guess):,} states")
        found = dfa.Dfa.of(dfa.minimal(guess.labelled(np.array(accepting))), claim.model.alphabet)
        if (stray := outside(claim.but(dfa=found))) is not None:
            learner.refute(guess, tuple(stray))
            yield 1
            continue
        inner = Findings(claim.but(question=RECOGNIZES, dfa=found), findings.memory, findings.deadline)
        useful = [task for task in tasks(inner, engine) if task.name != "lattice" or claim.up_to is not None]
        yield from (1 for _ in run(inner, useful, polish=0.2))
        conclusion, witness = inner.conclusion(), inner.witness
        if conclusion and conclusion.verdict == "proved":
            findings.other_lemmas += inner.lemmas
            findings.direct = conclusion._replace(claim=claim.but(dfa=found))
            return
        if not witness:
            raise LimitError(f"a DFA with {len(guess):,} states fits every word tried, but was not proved")
        learner.refute(guess, tuple(indices(witness.word, claim.model.alphabet).tolist()))


def _sample_weights(findings: Findings) -> Work:
    """Look for a failing decoder among the corners and random points of the ranges.

    Each round begins with the same ones again, and gives each more steps. Those are counted rather than timed, so a
    busy machine only delays a find.
    """
    for round_number in itertools.count(1):
        for values in itertools.islice(weights.samples(findings.claim.model), 2 << round_number):
            inner = weights.narrowed(findings, values)
            refuters = [task for task in tasks(inner, "auto") if task.name not in PROVERS]
            refuters = [task for task in refuters if task.name == "pumping" or not findings.seeks_bound]
            steps = run(inner, refuters, polish=0)
            yield from (1 for _ in itertools.islice(steps, _STEPS_FOR_A_SAMPLE * round_number))
            if weights.adopt(findings, inner, values):
                return
            yield 1
