"""fpverify against a textbook encoding on three solvers and against enumeration, one whole process at a time.

Usage: python benchmarks/speed.py [--limit 120] [--per-shape 2] [--plot FILE.svg]
Needs the `bench` extra. The claim is that all words of one length that end alike give the same token. Prints
Markdown, and exits 1 if two verdicts differ or a process fails.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import plain

OURS, SOLVERS = ("auto", "smt"), ("z3", "bitwuzla", "cvc5")
CONTENDERS = (*OURS, *SOLVERS, "enumeration")
LENGTHS = (4, 8, 16, 32, 256)


def decoder(layers, width, name, length, true):
    """The first seed on which sampled words differ. For a true claim, one token then gets a lead over them all."""
    random = np.random.default_rng(length)
    words = (random.random((24, length)) < random.random((24, 1))).astype(int)
    words[:, -1] = 0
    for seed in itertools.count():
        model = plain.random_decoder(seed, layers, width, name)
        logits = plain.logits(model, words)
        if np.isfinite(logits).all() and len(set(logits.argmax(axis=1))) > 1:
            deficit = logits[:, 1:].max(axis=1) - logits[:, 0]
            model["unembedding"]["bias"][0] += true * float(deficit.max() + np.ptp(deficit))
            return model


def instances(per_shape):
    shapes = itertools.product((1, 2), (2, 4, 8), plain.LAYOUTS, range(per_shape))
    for number, (layers, width, name, _) in enumerate(shapes):
        length = LENGTHS[number % len(LENGTHS)]
        yield (
            f"{layers} | {width} | {name} | {length}",
            decoder(layers, width, name, length, number % 2),
            length,
        )


def attempt(contender, path, length, limit):
    """The verdict, or None; and the time, which is the limit if there is no verdict."""
    command = [Path(__file__).with_name("peers.py"), contender, path, length]
    if contender in OURS:
        command = [
            "-m",
            "fpverify",
            "collapse",
            path,
            "--bound",
            length,
            "--up-to",
            length,
            "--engine",
            contender,
        ]
        command += ["--timeout", limit]
    began = time.monotonic()
    try:
        code = subprocess.run(
            [sys.executable, *map(str, command)], stdout=subprocess.DEVNULL, timeout=limit
        ).returncode
    except subprocess.TimeoutExpired:
        code = 3
    verdict = {0: "true", 1: "false", 3: None}.get(code, "failed")
    return verdict, time.monotonic() - began if code < 2 else limit


def summarise(results, limit):
    for ours in OURS:
        ratios = [min(row[peer] for peer in SOLVERS) / row[ours] for row in results]
        floor = "at least " if any(min(row[peer] for peer in SOLVERS) >= limit for row in results) else ""
        print(
            f"- `{ours}` is {floor}{statistics.geometric_mean(ratios):.1f} times as fast as the fastest solver peer."
        )
    solved = (f"{name} {sum(row[name] < limit for row in results)}" for name in CONTENDERS)
    print(f"- Solved, of {len(results)}: {', '.join(solved)}.")


def plot(results, limit, path):
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams["svg.fonttype"] = "none"
    figure = Figure((6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for name in CONTENDERS:
        times = sorted(row[name] for row in results if row[name] < limit)
        label = f"fpverify, {name}" if name in OURS else name
        axes.step(
            [0.1, *times, limit],
            [*range(len(times) + 1), len(times)],
            "-" if name in OURS else "--",
            where="post",
            label=label,
        )
    axes.set(xscale="log", xlabel="seconds for each instance", ylabel=f"instances solved, of {len(results)}")
    axes.yaxis.get_major_locator().set_params(integer=True)
    axes.legend()
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=float, default=120)
    parser.add_argument("--per-shape", type=int, default=2)
    parser.add_argument("--plot")
    arguments, results, sound = parser.parse_args(), [], True
    print(
        f"| layers | width | format | length | claim | {' | '.join(CONTENDERS)} |\n{'|---' * (5 + len(CONTENDERS))}|"
    )
    with tempfile.TemporaryDirectory() as folder:
        for title, model, length in instances(arguments.per_shape):
            (path := Path(folder, "model.json")).write_text(json.dumps(model))
            answers = {name: attempt(name, path, length, arguments.limit) for name in CONTENDERS}
            verdicts = {verdict for verdict, _ in answers.values()} - {None}
            sound &= len(verdicts) <= 1 and "failed" not in verdicts
            results.append({name: seconds for name, (_, seconds) in answers.items()})
            cells = (f"{seconds:.1f}" if verdict else "–" for verdict, seconds in answers.values())
            print(
                f"| {title} | {' and '.join(sorted(verdicts)) or 'open'} | {' | '.join(cells)} |", flush=True
            )
    print()
    summarise(results, arguments.limit)
    if arguments.plot:
        plot(results, arguments.limit, arguments.plot)
    return int(not sound)


if __name__ == "__main__":
    sys.exit(main())
