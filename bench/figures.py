#!/usr/bin/env python3
"""Measures the decode, prefill and mixed figures of docs/performance.md, and prints their tables.

It compiles each model at full size with random weights, one at a time; the largest plan takes
61 GiB in /dev/shm. With --all it then runs the other GPU benchmarks of that page.
"""

import argparse
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import harness

USUAL = "--input 1024 --output 256"
# These are the first layers of each, with every kind that it has.
SPARSE_MODELS = [
    "deepseek-v4-flash --layers 8",
    "glm-5.3-fp8 --layers 4",
    "glm-5.3-flash --layers 4",
    "qwen3.8-flash-next --layers 4",
    "minimax-m3 --layers 4",
]
DECODE_RUNS = {
    "gpt-oss-120b": [
        USUAL,
        f"{USUAL} --no-sketch",
        f"{USUAL} --temperature 1 --top-p 0.9",
        "--input 32768 --output 256",
        f"{USUAL} --concurrency 4",
        f"{USUAL} --concurrency 8",
        f"{USUAL} --concurrency 32",
        f"{USUAL} --concurrency 64",
    ],
    "gpt-oss-120b --quantise dense=8": [USUAL],
    "gpt-oss-20b": [USUAL, f"{USUAL} --concurrency 256"],
    "llama-3.1-8b": [USUAL],
    "qwen3-32b-awq": [USUAL, f"{USUAL} --concurrency 8", f"{USUAL} --concurrency 64"],
    "qwen3-30b-a3b": [f"{USUAL} --no-sketch"],
    "qwen3-30b-a3b-fp8": [USUAL],
    "qwen3-30b-a3b-nvfp4": [USUAL],
    "maverick-fp8 --layers 4": [f"{USUAL} --no-sketch"],
    "qwen3.6-35b-a3b-fp8": [USUAL, f"{USUAL} --concurrency 64"],
    "nemotron-3-nano-30b-a3b-nvfp4": [USUAL],
    "gemma-4-26b-a4b-nvfp4": [USUAL],
    "glm-4.7-flash": [USUAL, "--input 32768 --output 256"],
    "deepseek-r1 --layers 5": [USUAL],
    # This has the latent attention of one rank of --tp 8.
    "deepseek-r1,num_attention_heads=16 --layers 2": ["--input 4096 --output 64 --concurrency 64"],
    "deepseek-v3.2 --layers 4": [
        f"--input {tokens} --output 512 --concurrency 16" for tokens in (4096, 65536)
    ],
    "kimi-k2.5 --layers 2": [USUAL],
    "minimax-m2.7 --layers 3": [USUAL],
    **{model: [USUAL, "--input 65536 --output 256"] for model in SPARSE_MODELS},
}
PREFILL_RUNS = {
    "gpt-oss-120b": [
        USUAL,
        "--input 8192 --output 2 --requests 4",
        "--input 16000 --output 64 --turns 2",
        "--input 131000 --output 2",
    ],
    "gpt-oss-20b": ["--input 8192 --output 2 --requests 4"],
    "llama-3.1-8b": ["--input 8192 --output 2 --requests 4"],
    "qwen3-30b-a3b-fp8": ["--input 2048 --output 2 --requests 8"],
    "qwen3-30b-a3b-fp8 --activations 16": ["--input 2048 --output 2 --requests 8"],
    "qwen3.6-35b-a3b-fp8": [
        "--input 8192 --output 2 --requests 4",
        "--input 16000 --output 64 --turns 2",
    ],
    "nemotron-3-nano-30b-a3b-nvfp4": ["--input 8192 --output 2 --requests 4"],
    "gemma-4-26b-a4b-nvfp4": ["--input 8192 --output 2 --requests 4"],
    "glm-4.7-flash": ["--input 8192 --output 2 --requests 2"],
    "deepseek-r1 --layers 5": ["--input 8192 --output 2 --requests 2"],
    "deepseek-v3.2 --layers 4": ["--input 8192 --output 2 --requests 2"],
    "kimi-k2.5 --layers 2": ["--input 8192 --output 2 --requests 2"],
    "minimax-m2.7 --layers 3": ["--input 8192 --output 2 --requests 2"],
    **{model: ["--input 8192 --output 2 --requests 2"] for model in SPARSE_MODELS},
}
LONG_PROMPTS = "--input 25000 --output 1024 --concurrency 8 --requests 8"
MIXED_RUNS = {"qwen3-32b-awq": [LONG_PROMPTS], "qwen3-32b-awq --kv fp8": [LONG_PROMPTS]}
# A shape, then any options of moec compile.
MODELS = list({**DECODE_RUNS, **PREFILL_RUNS, **MIXED_RUNS})
RUN_COLUMNS = ["Model", "`moerun bench` options"]
DECODE_COLUMNS = [*RUN_COLUMNS, "Tokens/s", "Floor", "Share", "Experts a layer (uniform)"]
PREFILL_COLUMNS = [*RUN_COLUMNS, "Tokens/s", "First token, ms", "Next turn, ms"]
MIXED_COLUMNS = [*RUN_COLUMNS, "Total tokens/s", "Median time per output token, ms"]
STARTED_MODELS = ["gpt-oss-120b", "gpt-oss-20b", "llama-3.1-8b"]
OTHER_BENCHMARKS = [
    "against_torch.py",
    "backends.py",
    "drafts.py",
    "serving.py",
    "constrained.py --sequences 1 8 --output 192",
]


@dataclass
class Page:
    decode: list[str] = field(default_factory=lambda: harness.table_head(DECODE_COLUMNS))
    prefill: list[str] = field(default_factory=lambda: harness.table_head(PREFILL_COLUMNS))
    mixed: list[str] = field(default_factory=lambda: harness.table_head(MIXED_COLUMNS))
    notes: list[str] = field(default_factory=list)


def compile_plan(build: Path, model: str, plan: Path) -> str:
    """Compiles with an empty kernel cache, and says what that took."""
    shape, *options = model.split()
    command = harness.compile_command(build, shape, plan, options)
    environment = {**os.environ, "MOEC_CACHE": str(plan.with_suffix(".cache"))}
    start = time.monotonic()
    with subprocess.Popen(command, env=environment) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError(f"{model} did not compile")
    return (
        f"{model} compiles in {time.monotonic() - start:.0f} s and "
        f"{usage.ru_maxrss / 2**20:.1f} GiB on {len(os.sched_getaffinity(0))} cores."
    )


def decode_cells(report: harness.Report) -> list[str]:
    experts, uniform = report["experts_per_layer"], report["uniform_experts_per_layer"]
    if experts and experts < 0.9 * uniform:
        raise RuntimeError(
            f"{experts:.1f} experts a layer, against {uniform:.1f}: too few to count"
        )
    return [
        f"{report['decode_tokens_per_s']:,.0f}",
        f"{report['floor_tokens_per_s']:,.0f}",
        f"{report['floor_share']:.1%}",
        f"{experts:.1f} ({uniform:.1f})" if experts else "",
    ]


def prefill_cells(report: harness.Report) -> list[str]:
    next_turn = (report["next_turn_ttft_ms"] or {}).get("median")
    return [
        f"{report['prefill_tokens_per_s']:,.0f}",
        f"{report['ttft_ms']['median']:,.1f}",
        f"{next_turn:,.1f}" if next_turn else "",
    ]


def mixed_cells(report: harness.Report) -> list[str]:
    return [f"{report['total_tokens_per_s']:,.0f}", f"{report['tpot_ms']['median']:.1f}"]


def measure(build: Path, plan: Path, page: Page, profile: bool) -> None:
    model = plan.stem
    phases = [
        ("decode", DECODE_RUNS, decode_cells, page.decode),
        ("prefill", PREFILL_RUNS, prefill_cells, page.prefill),
        ("decode", MIXED_RUNS, mixed_cells, page.mixed),
    ]
    for phase, runs, cells, table in phases:
        for options in runs.get(model, []):
            report = harness.bench(build, plan, options.split() + ["--profile"] * profile)
            table.append(harness.table_row([model, f"`{options}`", *cells(report)]))
            print(table[-1], file=sys.stderr)
            if profile:
                print(harness.kernel_times(report, phase), file=sys.stderr)
    page.notes.append(f"{report['device']} read {report['read_bytes_per_s'] / 1e9:,.0f} GB/s.")


def run_benchmark(script: str, build: Path, *arguments: str | Path) -> str:
    command = [sys.executable, Path(__file__).with_name(script), "--build", build, *arguments]
    output: str = harness.run([str(word) for word in command]).stdout
    return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--all", action="store_true", help="also the other GPU benchmarks")
    parser.add_argument("--profile", action="store_true", help="also print each kernel's time")
    parser.add_argument("--plans", type=Path, help="a folder to keep plans in, and take them from")
    arguments = parser.parse_args()
    page = Page()
    for model in arguments.models:
        with harness.plan_folder() as folder:
            plan = (arguments.plans or Path(folder)) / f"{model}.plan"
            if not plan.exists():
                page.notes.append(compile_plan(arguments.build, model, plan))
                print(page.notes[-1], file=sys.stderr)
            measure(arguments.build, plan, page, arguments.profile)
            if arguments.all and model in STARTED_MODELS:
                page.notes.append(run_benchmark("start.py", arguments.build, plan))
    print(*page.decode, "", *page.prefill, "", *page.mixed, "", *page.notes, sep="\n", flush=True)
    for command in OTHER_BENCHMARKS if arguments.all else ():
        script, *options = command.split()
        print(run_benchmark(script, arguments.build, *options), flush=True)


if __name__ == "__main__":
    main()
