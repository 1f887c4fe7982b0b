"""The simulator against plain NumPy, its memory, the automaton's rate, and start-up.

Usage: python benchmarks/components.py [simulator] [memory] [automaton] [start-up]
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import plain

import fpverify
from fpverify.search.elaborate import automata
from fpverify.trusted.claims.claim import Claim
from fpverify.trusted.claims.questions import COLLAPSE
from fpverify.trusted.kernel.induction import by_automaton


def timed(work, *arguments):
    began = time.perf_counter()
    result = work(*arguments)
    return result, time.perf_counter() - began


def peak_bytes(work, *arguments):
    tracemalloc.start()
    work(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def whole_process(*arguments):
    command = [sys.executable, "-m", "fpverify", *map(str, arguments)]
    done, seconds = timed(lambda: subprocess.run(command, stdout=subprocess.DEVNULL))
    if done.returncode > 1:
        sys.exit(f"{arguments} failed")
    return seconds


def random_word(length):
    letters = np.random.default_rng(0).integers(2, size=length)
    return letters, "".join("ab"[c] for c in letters)


def simulator():
    letters, word = random_word(4096)
    for name in ("e4m3", "float16"):
        model = plain.random_decoder(0, 2, 16, name)
        ours, fast = timed(fpverify.run, fpverify.Decoder.from_json(model), word)
        theirs, slow = timed(plain.logits, model, letters[None])
        if not np.array_equal(ours.logits, theirs, equal_nan=True):
            sys.exit(f"the two simulators differ in {name}")
        print(
            f"{name}, 4,096 random letters: {fast:.2f} s against {slow:.2f} s, {slow / fast:.0f} times as fast"
        )
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.json")).write_text(json.dumps(model))
        for name in ("float16", "bfloat16"):
            print(
                f"{name}, a b^1000000000: {whole_process('run', path, 'a b^1000000000', '--format', name):.1f} s"
            )


def memory():
    for name in ("e4m3", "float16"):
        decoder = fpverify.Decoder.from_json(plain.random_decoder(0, 2, 16, name))
        peaks = [peak_bytes(fpverify.run, decoder, random_word(length)[1]) >> 20 for length in (4096, 40960)]
        print(f"{name}: {peaks[0]} MiB at 4,096 random letters, {peaks[1]} MiB at 40,960")


def automaton():
    """States of the largest fold, over the time and the peak memory of the whole exploration."""
    sizes, explore = [], automata.explore

    def counting(*arguments):
        found = explore(*arguments)
        sizes.append(len(found.automaton))
        return found

    def exploration(seed):
        claim = Claim(COLLAPSE, fpverify.Decoder.from_json(plain.random_decoder(seed, 1, 4, "e4m3"))._model)
        by_automaton(claim, None, automata.Explorer(2**24))

    automata.explore = counting
    for seed in range(3):
        sizes.clear()
        seconds, peak = timed(exploration, seed)[1], peak_bytes(exploration, seed)
        states = max(sizes)
        print(
            f"seed {seed}: {states:,} states, {states / seconds:,.0f} a second, {peak / states:.0f} bytes each"
        )


def start_up():
    for arguments in (["--help"], ["collapse", "contains-a"]):
        print(
            f"fpverify {' '.join(arguments)}: {statistics.median(whole_process(*arguments) for _ in range(5)):.2f} s"
        )


if __name__ == "__main__":
    PARTS = {"simulator": simulator, "memory": memory, "automaton": automaton, "start-up": start_up}
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
