#!/usr/bin/env python3
"""Times --autotune, and measures what it gains, with random weights."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import harness

FEW_BUCKETS = "--layers 4 --decode-buckets 1,8,64 --prefill-buckets 1024"
# A shape, then any options of moec compile.
MODELS = [
    "gpt-oss-120b",
    f"mixtral-8x7b {FEW_BUCKETS}",
    f"gpt-oss-20b --target sm_80_on_90 {FEW_BUCKETS}",
]
DECODE = "--input 1024 --output 256 --concurrency"
RUNS = {
    "1 sequence": ("decode_tokens_per_s", f"{DECODE} 1"),
    "8": ("decode_tokens_per_s", f"{DECODE} 8"),
    "64": ("decode_tokens_per_s", f"{DECODE} 64"),
    "Prefill of 1,024": ("prefill_tokens_per_s", "--input 1024 --output 2 --requests 16"),
}


def rates(build: Path, plan: Path) -> list[float]:
    return [harness.bench(build, plan, options.split())[key] for key, options in RUNS.values()]


def measure(build: Path, model: str, *more_options: str) -> tuple[float, list[float]]:
    """Gives the seconds that the compile took, and the rates."""
    shape, *options = model.split()
    with harness.plan_folder() as folder:
        plan = Path(folder) / "model.plan"
        start = time.monotonic()
        harness.run(harness.compile_command(build, shape, plan, [*options, *more_options]))
        return time.monotonic() - start, rates(build, plan)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--build", type=Path, default=Path("build"))
    arguments = parser.parse_args()
    print(*harness.table_head(["Model", "Compile, s", *RUNS]), sep="\n")
    for model in arguments.models:
        # In a cache that is not empty, --autotune might find its results and measure nothing.
        with tempfile.TemporaryDirectory() as cache:
            os.environ["MOEC_CACHE"] = cache
            seconds, tuned = measure(arguments.build, model, "--autotune")
            _, usual = measure(arguments.build, model)
        gains = [f"{after / before - 1:+.1%}" for before, after in zip(usual, tuned, strict=True)]
        print(harness.table_row([model, f"{seconds:.0f}", *gains]), flush=True)


if __name__ == "__main__":
    main()
