"""Looking for counterexamples by simulation.

Rounding changes a decoder's behaviour where sums stall or overflow, so long words with simple structure
are tried first, at every length along them. After that, words are edited to drive down the margin by which
the expected token leads.
"""

import itertools

import numpy as np

from fpverify import limits
from fpverify.arithmetic.arrays import Array
from fpverify.engines.findings import Findings, Work
from fpverify.engines.probe import Prober, horizon, short_words
from fpverify.model.words import Word, spell

_WORK_PER_SCAN = 2**21
_POLISHING_ROUNDS = 24


def _longest_useful(findings: Findings) -> int:
    needed = findings.last_needed
    if needed is None:
        needed = max(*(horizon(model) for model in findings.claim.models), 2 * findings.claim.first)
    return min(needed, limits.SIMULATED_POSITIONS // 4)


def _scan(
    prober: Prober, letters: Array, suffixes: list[Array], loops: tuple[int, ...] = ()
) -> tuple[float, int]:
    """Try prefixes of a word, all of them if that is cheap. Gives the least margin and where it is."""
    trunks = prober.trunks(letters, loops)
    cost = sum(memory.values.size for trunk in trunks for memory in trunk.memories[-1:])
    count = int(np.clip(_WORK_PER_SCAN / (16 + cost) / sum(map(len, suffixes)), 24, 2**16))
    cuts = np.arange(1, len(letters) + 1)
    if count < len(cuts):
        near = [len(letters), prober.findings.floor, prober.findings.floor - 1]
        spread = np.geomspace(1, len(letters), count) * prober.random.uniform(0.9, 1, count)
        cuts = np.unique(
            np.clip([*spread, *(min(n, 2**40) - i for n in near for i in range(4))], 1, len(letters)).astype(
                np.intp
            )
        )
    best = (np.inf, len(letters))
    for some in suffixes:
        margin = prober.along(letters, trunks, cuts, some).margin.reshape(len(cuts), -1).min(axis=1)
        if prober.claim.question == "collapse":
            margin[cuts + some.shape[1] < min(prober.findings.floor, len(letters))] = np.inf
        best = min(best, (float(margin.min()), int(cuts[margin.argmin()])))
    return best


def loops(findings: Findings) -> Work:
    """Words u·c^k·s, at growing scales."""
    prober = Prober(findings, "search")
    suffixes, scale = prober.suffixes(2), 64
    while True:
        for prefix, loop in prober.lassos():
            if (length := min(scale, _longest_useful(findings))) > 0:
                findings.report(f"searching words of up to {length:,} letters")
                letters = np.concatenate([prefix, np.resize(loop, length)]).astype(np.intp)[:length]
                _scan(prober, letters, suffixes, (len(loop),))
            yield 1
        if scale >= _longest_useful(findings):
            return
        scale *= 8
        yield 8


def _edit(prober: Prober, word: Array, others: list[Array]) -> Array:
    """One or a few random changes that keep the length."""
    random, word = prober.random, word.copy()
    for _ in range(random.geometric(0.6)):
        at = int(
            random.integers(len(word))
            if random.random() < 0.7
            else 2 ** random.uniform(0, np.log2(len(word) + 1)) - 1
        )
        size = int(2 ** random.uniform(0, np.log2(len(word) + 1)) / 2) + 1
        move, letter = random.integers(6), random.integers(prober.letters)
        if move == 0:
            word[at if random.random() < 0.7 else -1 - at] = letter
        elif move == 1:
            word[at : at + size] = letter
        elif move == 2:
            word = np.insert(word, at, np.full(size, word[at]))[: len(word)]
        elif move == 3:
            word = np.concatenate([word[:at], word[at + size :], np.full(size, word[-1])])[: len(word)]
        elif move == 4:
            word[at : at + size] = np.roll(word[at : at + size], random.choice([-1, 1]))
        else:
            word[at:] = np.resize(others[random.integers(len(others))], len(word))[at:]
    return word


def short_edits(findings: Findings) -> Work:
    """Evolve populations of short words of one length, many to a batch."""
    prober, polished = Prober(findings, "search"), 0
    for attempt in itertools.count():
        longest = min(_longest_useful(findings), 96)
        length = findings.floor if findings.claim.question == "collapse" else 0
        length = min(
            longest,
            max(length, 1)
            if attempt % 2 and length
            else max(length, int(prober.random.uniform(0.1, 1) ** 2 * longest) + 1),
        )
        if length < max(findings.floor, 1):
            return
        size = int(np.clip(2**19 // (length**2 * findings.claim.model.width), 16, 256))
        words = np.array([prober.random_word(length) for _ in range(size)])
        margin, stale = prober.words(words).margin, 0
        while stale < 4 and margin.min() > 0 and length <= _longest_useful(findings):
            yield 1
            if (polished := polished + (findings.conclusion() is not None)) > _POLISHING_ROUNDS:
                return
            parents = list(words[np.argsort(margin, kind="stable")[: size // 4]])
            children = np.array([_edit(prober, parents[i % len(parents)], parents) for i in range(size)])
            found = prober.words(children).margin
            stale = 0 if found.min() < margin.min() else stale + 1
            words, first = np.unique(np.concatenate([children, words]), axis=0, return_index=True)
            margin = np.concatenate([found, margin])[first]
            best = np.lexsort((first, margin))[:size]
            words, margin = words[best], margin[best]
        yield 1
        if (polished := polished + (findings.conclusion() is not None)) > _POLISHING_ROUNDS:
            return


def long_edits(findings: Findings) -> Work:
    """Climb on one long word at a time, scoring it by the least margin along it."""
    prober, polished = Prober(findings, "search"), 0
    suffixes = prober.suffixes(1)
    for attempt in itertools.count():
        length = min(
            _longest_useful(findings),
            max(128 << min(attempt % 4 * (1 + attempt // 16), 20), findings.floor + 8),
        )
        if length < max(findings.floor, 8):
            return
        pool: list[tuple[float, Array]] = []
        stale = 0
        while stale < 24 and length <= _longest_useful(findings):
            if len(pool) < 8:
                word = prober.random_word(length)
                if len(pool) % 2:  # one letter alone, with a few others in it
                    word[:] = prober.random.integers(prober.letters)
                    word[prober.random.integers(length, size=prober.random.geometric(0.6))] = (
                        prober.random.integers(prober.letters)
                    )
            else:
                word = _edit(prober, pool[int(prober.random.random() ** 3 * 4)][1], [w for _, w in pool])
            margin, _ = _scan(prober, word, suffixes)
            stale = 0 if not pool or margin < pool[0][0] else stale + 1
            pool = sorted([(margin, word), *pool], key=lambda entry: entry[0])[:8]
            yield 1
            if (polished := polished + (findings.conclusion() is not None)) > 4 * _POLISHING_ROUNDS:
                return


def shrink(findings: Findings, word: Word, engine: str) -> Work:
    """Shorten each run of a failing word as far as it goes on failing."""

    def fails(runs: list[tuple[str | Word, int]]) -> bool:
        observation = findings.try_word(sum((Word((run,)) for run in runs), Word()), engine)
        return observation is not None and bool(findings.claim.conflict([observation]))

    runs, i = list(word.runs), 0
    while i < len(runs):
        part, failing = runs[i]
        passing = -1
        while failing - passing > 1:
            count = 0 if passing < 0 else (passing + failing) // 2
            passing, failing = (
                (passing, count) if fails([*runs[:i], (part, count), *runs[i + 1 :]]) else (count, failing)
            )
            yield 1
        runs[i], i = (part, failing), i + 1


def shrinking(findings: Findings) -> Work:
    """Shrink each new best witness. It is started once there is one."""
    tried = set()
    while (witness := findings.witness) and witness.word not in tried:
        tried.add(witness.word)
        yield from shrink(findings, *witness)


def bad_scores(findings: Findings) -> Work:
    """For the assumption: words that meet a score that is not finite."""
    prober, alphabet = Prober(findings, "search"), findings.claim.model.alphabet
    longest = _longest_useful(findings)

    def candidates() -> "itertools.chain[Array]":
        plain = (np.array(w, np.intp) for w in itertools.islice(short_words(len(alphabet), 3), 16))
        scales = [n for n in (32, 256, 2**11, 2**14, 2**17) if n < longest] + [longest]
        looped = (np.concatenate([u, np.resize(c, n)])[:n] for n in scales for u, c in prober.lassos())
        scattered = (prober.random_word(min(longest, 8 << i % 6) or 1) for i in itertools.count())
        return itertools.chain(plain, itertools.chain.from_iterable(zip(scattered, looped)), scattered)

    for letters in candidates():
        word = spell(letters, alphabet)
        if findings.try_word(word, "search"):
            for _ in itertools.islice(shrink(findings, word, "search"), 64):
                pass
        yield 1
