"""The horizons of the trained networks in tests/data/networks, beside exhaustive and random testing in PyTorch.

Usage: python benchmarks/horizons.py [NAME...] [--seconds 120] [--columns float32,any-kernel,bfloat16,pytorch]

Each proved horizon is then attacked: its certificate is checked, every short word is simulated, and the search engines
look for a failure below it. Exits 1 if one of those succeeds.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import psutil
from cases import DATA, length, rows

import fpverify

FLAGS = {
    "float32": [],
    "any-kernel": ["--any-kernel"],
    "bfloat16": ["--like", "torch-bfloat16", "--no-any-kernel"],
}
WIDE = "contains-a-2x64.json"
NO_FAILURE_UP_TO = 256
ENUMERATED = {2: 11, 3: 7}
"""By the number of letters."""


def timed(arguments):
    """A command's JSON, its seconds, and the peak memory of all its processes in MiB."""
    began, peak = time.monotonic(), 0
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(
            [sys.executable, "-m", "fpverify", *map(str, arguments), "--json"], stdout=output
        )
        while process.poll() is None:
            try:
                peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children()]))
                process.wait(0.2)
            except (psutil.Error, subprocess.TimeoutExpired):
                continue
        output.seek(0)
        return json.load(output), time.monotonic() - began, peak / 2**20


def objections(path, language, reach, like, seconds):
    short = min(reach, ENUMERATED[len(fpverify.Decoder.load(path).alphabet)])
    if fpverify.recognizes(path, **language, **like, up_to=short, engine="enumeration").verdict != "proved":
        yield "enumeration disagrees"
    attack = fpverify.recognizes(path, **language, **like, up_to=reach, engine="search", timeout=seconds)
    if attack.verdict == "refuted":
        yield f"{attack.words[0]} fails"


def horizon(path, language, is_bounded, column, arguments):
    """The table's entry, the witness's length, and what is wrong."""
    ((key, value),) = language.items()
    bounded = ["--up-to", NO_FAILURE_UP_TO] if is_bounded else []
    with tempfile.TemporaryDirectory() as folder:
        certificate = Path(folder, "certificate.json")
        asked = [
            "recognizes",
            path,
            f"--{key}",
            value,
            *bounded,
            *FLAGS[column],
            "--certificate",
            certificate,
        ]
        answer, seconds, memory = timed([*asked, "--timeout", arguments.seconds])
        checked, check_seconds, _ = timed(["check", certificate, "--timeout", 4 * arguments.seconds])
    reach = answer["up_to"] if answer["verdict"] == "proved" else answer["checked_up_to"]
    fails_at = length(answer["words"][0]) if "words" in answer else None
    like = {"like": "torch-bfloat16"} if column == "bfloat16" else {}
    problems = list(objections(path, language, reach, like, arguments.attack))
    if not checked["valid"] or checked.get("checked_up_to") != answer.get("checked_up_to"):
        problems.append("its certificate does not back it")
    entry = f"{reach} / {fails_at or '-'} ({seconds:.0f} s, {memory:.0f} MiB, check {check_seconds:.0f} s)"
    return entry, fails_at, problems


def in_pytorch(path, language, shortest, seconds):
    """The two run side by side, on one core each."""
    from testing import exhaustive, random_testing  # PyTorch is slow to load

    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        every = pool.submit(exhaustive, path, language, seconds)
        some = pool.submit(random_testing, path, language, seconds, shortest, NO_FAILURE_UP_TO)
        return f"exhaustive {every.result()} | random {some.result() or '-'}"


def networks(names, folder):
    """Paths, languages, and the length of the known failure if there is one."""
    for row in rows(DATA / "networks" / "index.jsonl"):
        if not names or any(name in row["file"] for name in names):
            language = {key: row[key] for key in ("regex", "formula") if key in row}
            yield DATA / "networks" / row["file"], language, length(row.get("wrong_on", ()))
    if not names or any(name in WIDE for name in names):
        from training import trained

        trained(64).save(folder / WIDE)
        yield folder / WIDE, {"regex": "[ab]*a[ab]*"}, None


def measure(path, language, known, arguments):
    """Prints a row, and tells whether anything is wrong with it."""
    entries, shortest, failed = [path.stem], known, False
    for column in arguments.columns.split(","):
        if column == "pytorch":
            entries.append(in_pytorch(path, language, shortest, arguments.seconds))
            continue
        entry, fails_at, problems = horizon(path, language, known == 0, column, arguments)
        shortest = fails_at if column == "float32" else shortest
        entries.append(" ".join([column, entry, *(f"WRONG: {problem}" for problem in problems)]))
        failed |= bool(problems)
    print(" | ".join(entries), flush=True)
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--attack", type=float, default=5, help="seconds of search below each horizon")
    parser.add_argument("--columns", default=",".join([*FLAGS, "pytorch"]))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        return int(
            sum(measure(*network, arguments) for network in networks(arguments.names, Path(folder))) > 0
        )


if __name__ == "__main__":
    sys.exit(main())
