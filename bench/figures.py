#!/usr/bin/env python3
"""Measures every GPU figure of docs/performance.md and prints its tables.

It compiles each model at full size with random weights, one at a time; the largest plan takes
61 GiB in /dev/shm.
"""

import argparse
import os
import subprocess
import time
from pathlib import Path

import harness

USUAL = "--input 1024 --output 256"
RUNS = {
    "gpt-oss-120b": [
        USUAL,
        f"{USUAL} --temperature 1 --top-p 0.9",
        "--input 32768 --output 256 --requests 1",
        "--input 8192 --output 16 --requests 2",
        f"{USUAL} --concurrency 8 --requests 8",
        f"{USUAL} --concurrency 32 --requests 32",
        f"{USUAL} --concurrency 64 --requests 64",
    ],
    "gpt-oss-20b": [
        USUAL,
        "--input 8192 --output 16 --requests 2",
        f"{USUAL} --concurrency 256 --requests 256",
    ],
    "llama-3.1-8b": [USUAL],
}
COLUMNS = [
    "Model",
    "`moerun bench` options",
    "Decode tokens/s",
    "Floor",
    "Share",
    "Experts a layer (uniform)",
    "Prefill tokens/s",
    "First token, ms",
    "Load, s",
]


def compile_plan(build: Path, shape: str, plan: Path) -> str:
    """Compiles with an empty kernel cache, and says what that took."""
    command = harness.compile_command(build, shape, plan, [])
    environment = {**os.environ, "MOEC_CACHE": str(plan.with_suffix(".cache"))}
    start = time.monotonic()
    with subprocess.Popen(command, env=environment) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError(f"{shape} did not compile")
    return (
        f"{shape} compiles in {time.monotonic() - start:.0f} s and "
        f"{usage.ru_maxrss / 2**20:.1f} GiB on {len(os.sched_getaffinity(0))} cores."
    )


def table_row(shape: str, options: str, report: harness.Report) -> str:
    experts, uniform = report["experts_per_layer"], report["uniform_experts_per_layer"]
    if experts and experts < 0.9 * uniform:
        raise RuntimeError(
            f"{experts:.1f} experts a layer, against {uniform:.1f}: too few to count"
        )
    cells = [
        shape,
        f"`{options}`",
        f"{report['decode_tokens_per_s']:,.0f}",
        f"{report['floor_tokens_per_s']:,.0f}",
        f"{report['floor_share']:.1%}",
        f"{experts:.1f} ({uniform:.1f})" if experts else "",
        f"{report['prefill_tokens_per_s']:,.0f}",
        f"{report['ttft_ms']['median']:,.0f}",
        f"{report['load_s']:.1f}",
    ]
    return "| " + " | ".join(cells) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(RUNS))
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--profile", action="store_true", help="also print each kernel's time")
    parser.add_argument("--plans", type=Path, help="a folder to keep plans in, and take them from")
    arguments = parser.parse_args()
    notes = []
    print("| " + " | ".join(COLUMNS) + " |\n" + "|---" * len(COLUMNS) + "|")
    for shape in arguments.models:
        with harness.plan_folder() as folder:
            plan = (arguments.plans or Path(folder)) / f"{shape}.plan"
            if not plan.exists():
                notes.append(compile_plan(arguments.build, shape, plan))
            for options in RUNS[shape]:
                words = options.split() + (["--profile"] if arguments.profile else [])
                report = harness.bench(arguments.build, plan, words)
                print(table_row(shape, options, report), flush=True)
                if arguments.profile:
                    for phase in ("decode", "prefill"):
                        print(phase, harness.kernel_times(report, phase), flush=True)
        notes.append(f"{report['device']} read {report['read_bytes_per_s'] / 1e9:,.0f} GB/s.")
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
