#!/usr/bin/env python3
"""Times kernel variants: compiles them all at once, then profiles one after another.

Each line of the variants file is SHAPE [moec compile options] -- [moerun bench options], as in

    gpt-oss-20b,vocab_size=4096 --layers 4 --tune matvec_qkv.STAGES=4 -- --input 1024 --output 256
"""

import argparse
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness


def compile_variant(build: Path, plan: Path, words: str) -> str:
    """Gives the compiler's warnings, or its error."""
    shape, *options = shlex.split(words)
    try:
        messages = harness.run(harness.compile_command(build, shape, plan, options)).stderr
    except RuntimeError as error:
        return str(error)
    return " ".join(line for line in messages.splitlines() if "spill" in line)


def profile_variant(build: Path, plan: Path, words: str, phase: str) -> str:
    try:
        report = harness.bench(build, plan, ["--profile", *shlex.split(words)])
    except RuntimeError as error:
        return str(error)
    step = report["profile"][phase]["us_per_step"]
    experts = report["experts_per_layer"] or 0
    return f"step={step:.1f} experts={experts:.1f} {harness.kernel_times(report, phase)}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("variants", type=Path)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--phase", choices=["decode", "prefill"], default="decode")
    arguments = parser.parse_args()
    lines = [line for line in arguments.variants.read_text().splitlines() if line.strip()]
    variants = [line.partition(" -- ")[::2] for line in lines]
    with harness.plan_folder() as folder, ThreadPoolExecutor(max_workers=8) as pool:
        plans = {words: Path(folder) / f"{i}.plan" for i, (words, _) in enumerate(variants)}
        notes = {
            words: pool.submit(compile_variant, arguments.build, plan, words)
            for words, plan in plans.items()
        }
        pool.shutdown()
        for number, (words, options) in enumerate(variants, start=1):
            times = profile_variant(arguments.build, plans[words], options, arguments.phase)
            print(number, times, notes[words].result(), flush=True)


if __name__ == "__main__":
    main()
