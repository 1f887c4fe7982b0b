"""Build and prove 50 seeded random languages through the command line, one whole process each.

Usage: python benchmarks/constructions.py [--seed 0] [--count 50]
Each decoder is also run against Python's `re` on short and long words. Exits 1 on any failure.
"""

import argparse
import itertools
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fpverify


def finite(chance, letters):
    count = chance.randint(1, 12)
    return "|".join(sorted({"".join(chance.choices(letters, k=chance.randint(0, 6))) for _ in range(count)}))


def cofinite(chance, letters):
    return f"(?!({finite(chance, letters)})$).*"


def letter_set(chance, letters):
    """Any family of sets of letters."""
    subsets = [s for n in range(len(letters) + 1) for s in itertools.combinations(letters, n)]
    chosen = chance.sample(subsets, chance.randint(1, len(subsets) - 1))
    return "|".join("".join(f"(?=.*{c})" for c in s) + (f"[{''.join(s)}]*" if s else "") for s in chosen)


def cyclic(chance, letters):
    """A union of periodic patterns, each with its own remainder, and perhaps a letter that must occur."""
    period, options = chance.randint(2, 5), []
    for _ in range(chance.randint(1, 3)):
        columns = [
            f"[{''.join(chance.sample(letters, chance.randint(1, len(letters))))}]" for _ in range(period)
        ]
        at = chance.randrange(period)
        required = f"(?=(.{{{period}}})*.{{{at}}}{columns[at][1]})" if chance.random() < 0.4 else ""
        options.append(f"{required}({''.join(columns)})*{''.join(columns[: chance.randrange(period)])}")
    return "|".join(options)


def agrees(path, regex, letters, chance):
    decoder = fpverify.Decoder.load(path)
    words = ["".join(chance.choices(letters, k=chance.randint(0, 7))) for _ in range(20)]
    words += [word * 100 for word in words[:5]] + re.findall("[a-d]+", regex)[:12]
    return all(fpverify.run(decoder, word).accepted == bool(re.fullmatch(regex, word)) for word in words)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=50)
    arguments = parser.parse_args()
    chance, times, failures = random.Random(arguments.seed), [], 0
    with tempfile.TemporaryDirectory() as folder:
        for kind in itertools.islice(
            itertools.cycle([finite, cofinite, cyclic, letter_set]), arguments.count
        ):
            letters, path = "abcd"[: chance.randint(2, 4)], Path(folder, "decoder.json")
            regex, began = kind(chance, letters), time.monotonic()
            command = [
                "build",
                "--alphabet",
                letters,
                "--regex",
                regex,
                "-o",
                path,
                "--json",
                "--timeout",
                "30",
            ]
            done = subprocess.run([sys.executable, "-m", "fpverify", *command], stdout=subprocess.PIPE)
            times.append(time.monotonic() - began)
            good = done.returncode == 0 and agrees(path, regex, letters, chance)
            failures += not good
            target = json.loads(done.stdout)["arithmetic"]["format"] if good else "FAILED"
            print(f"{kind.__name__:10} {target:8} {times[-1]:5.1f} s  {regex[:90]}", flush=True)
    median = sorted(times)[len(times) // 2]
    print(
        f"{len(times) - failures} of {len(times)} proved; median {median:.1f} s, slowest {max(times):.1f} s"
    )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
