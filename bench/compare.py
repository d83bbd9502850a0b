#!/usr/bin/env python3
"""Compares the decode rate of two builds, and exits with 1 if the second is slower.

Each build compiles its own plan. Runs alternate in the order A B B A, so that a drifting clock or
temperature falls on both alike, and the verdict comes from the ratios of neighbouring runs.
"""

import argparse
import math
import statistics
import sys
from pathlib import Path

import harness

# Student's t for 99% on both sides at 7 degrees of freedom; more pairs only make it cautious.
CONFIDENCE_FACTOR = 3.5
FEWEST_PAIRS = 8


def measure_ratios(
    builds: list[Path], plans: list[Path], options: list[str], pairs: int
) -> list[float]:
    ratios = []
    for pair in range(pairs):
        order = [1, 0] if pair % 2 else [0, 1]
        rates = {
            i: harness.bench(builds[i], plans[i], options)["decode_tokens_per_s"] for i in order
        }
        print(f"{rates[0]:.1f} against {rates[1]:.1f} tokens/s", file=sys.stderr)
        ratios.append(rates[1] / rates[0])
    return ratios


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("builds", type=Path, nargs=2)
    parser.add_argument("--shape", default="gpt-oss-20b")
    parser.add_argument("--compile", default="--decode-buckets 1 --prefill-buckets 1024")
    parser.add_argument("--bench", default="--input 1024 --output 256")
    parser.add_argument("--second", default="", help="more compile options for the second build")
    parser.add_argument("--pairs", type=int, default=FEWEST_PAIRS)
    arguments = parser.parse_args()
    if arguments.pairs < FEWEST_PAIRS:
        parser.error(f"--pairs must be at least {FEWEST_PAIRS}")
    with harness.plan_folder() as folder:
        plans = [Path(folder) / name for name in ("first.plan", "second.plan")]
        for build, plan, more in zip(arguments.builds, plans, ("", arguments.second), strict=True):
            options = f"{arguments.compile} {more}".split()
            harness.run(harness.compile_command(build, arguments.shape, plan, options))
        ratios = measure_ratios(arguments.builds, plans, arguments.bench.split(), arguments.pairs)
    change = statistics.mean(ratios) - 1
    margin = CONFIDENCE_FACTOR * statistics.stdev(ratios) / math.sqrt(len(ratios))
    verdict = "slower" if change < -margin else "faster" if change > margin else "within noise"
    print(f"second against first: {change:+.2%} ± {margin:.2%} (99%): {verdict}")
    return int(verdict == "slower")


if __name__ == "__main__":
    sys.exit(main())
