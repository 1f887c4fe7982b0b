"""Whether the boundary operands of a circuit's trial find every fault that trying all operands finds.

Usage: python tests/circuit_campaign.py [--conversions 2000] [--seed 0]

Each route is tried both ways: every operation in every format with up to 2**20 operands or pairs, and random
conversions from such formats. Exits 1 if the boundaries pass a route that some operand fails.
"""

import argparse
import random
import sys
from collections import Counter

from reference import ROUNDINGS

from fpverify.trusted.arithmetic.formats import Format
from fpverify.trusted.smt import circuits, operands, trials

FORMATS = [Format(exponent, mantissa) for exponent in range(2, 9) for mantissa in range(2, 24)]


def both_ways(route, *circuit):
    """Whether the route passes on the boundaries, and on all operands."""
    usual, found = operands.EXHAUSTIVE_BITS, []
    try:
        for operands.EXHAUSTIVE_BITS in (0, 20):
            found.append(trials.computes(route, *circuit))
    finally:
        operands.EXHAUSTIVE_BITS = usual
    return tuple(found)


def every_circuit(conversions, chance):
    for target in FORMATS:
        for operation in ("add", "mul", "div") * (target.bits <= 10) + ("sqrt",) * (target.bits <= 16):
            modes = [chance.choice(ROUNDINGS)] if operation == "sqrt" else ROUNDINGS
            yield from ((operation, target, target, mode) for mode in modes)
    sources = [source for source in FORMATS if source.bits <= 17]
    for _ in range(conversions):
        yield "convert", chance.choice(sources), chance.choice(FORMATS), chance.choice(ROUNDINGS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversions", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    arguments, totals = parser.parse_args(), Counter()
    for circuit in every_circuit(arguments.conversions, random.Random(arguments.seed)):
        for route in circuits.routes(*circuit):
            totals[outcome := both_ways(route, *circuit)] += 1
            if outcome == (True, False):
                print("missed:", *circuit, route, flush=True)
            if outcome[1]:
                break
    print(
        f"{totals[True, True]} right, {totals[False, False]} wrong and caught, {totals[True, False]} missed"
    )
    return int(totals[True, False] > 0)


if __name__ == "__main__":
    sys.exit(main())
