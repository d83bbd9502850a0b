#!/usr/bin/env python3
"""Measures a plan whose experts lie in the host's memory, on a card whose memory is capped.

The plan is named after its shape in harness.py, and compiled with random weights if it is absent.
Memory is the peak beyond what a process takes that only holds the GPU's context.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
from start import Gpu

LOAD = "--context 16384 --max-sequences 1 --no-prefix-cache"
DECODE = "--input 1024 --output 512"
# The options of the load, and those of the work.
RUNS = [
    ("--memory 23G --host-memory auto", f"{DECODE} --routing text"),
    ("--memory 15G --host-memory auto", f"{DECODE} --routing text"),
    ("--memory 23G --host-memory auto", "--input 1024 --output 128"),
    ("--memory 23G --host-memory auto", "--input 8192 --output 2 --requests 2"),
    ("--memory 23G --host-memory 54G", f"{DECODE} --routing text"),
]
COLUMNS = ["Options", "Decode", "Prefill", "Slots", "Hits", "Link, GB/s", "Its share"]
COLUMNS += ["Card, GiB (fit)", "Host, GiB (fit)"]
HOLD_CONTEXT = "import start, time; start.Gpu(); time.sleep(0.3); print('{}')"
GIB = 2**30


def watch(gpu: Gpu, command: list[str]) -> tuple[harness.Report, int, int]:
    """Gives the command's JSON, and its peak memory on the card and on the host."""
    free_before, card, host = gpu.free_bytes(), 0, 0
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        while process.poll() is None:
            pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
            host = max(host, pages * os.sysconf("SC_PAGESIZE"))
            card = max(card, free_before - gpu.free_bytes())
            time.sleep(0.1)
        output = process.communicate()[0]
    if process.returncode != 0:
        raise RuntimeError(f"{' '.join(command)} failed")
    return json.loads(output), card, host


def fit(build: Path, shape: str, options: list[str]) -> harness.Report:
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_text(json.dumps(harness.SHAPES[shape]))
        command = [str(build / "bin/moec"), "fit", folder, "--target", "sm_90", "--json", *options]
        answer: harness.Report = json.loads(harness.run(command).stdout)
    return answer


def speed_cells(report: harness.Report) -> list[str]:
    return [
        f"{report['decode_tokens_per_s']:,.1f}",
        f"{report['prefill_tokens_per_s']:,.0f}",
        f"{report['expert_slots']:,}",
        f"{report['expert_hit_rate']:.1%}",
        f"{report['link_bytes_per_s'] / 1e9:.1f}",
        f"{report['link_share']:.0%}",
    ]


def measure(build: Path, plan: Path, runs: list[tuple[str, str]]) -> None:
    gpu = Gpu()
    _, driver_card, driver_host = watch(gpu, [sys.executable, "-c", HOLD_CONTEXT])
    for load, work in runs:
        options = f"{LOAD} {load}".split()
        command = [str(build / "bin/moerun"), "bench", str(plan), "--json", *options, *work.split()]
        report, card, host = watch(gpu, command)
        fitted = fit(build, plan.stem, options)
        memory = [
            f"{(card - driver_card) / GIB:.2f} ({fitted['memory_bytes'] / GIB:.2f})",
            f"{(host - driver_host) / GIB:.2f} ({fitted['host_bytes'] / GIB:.2f})",
        ]
        print(harness.table_row([f"`{load} {work}`", *speed_cells(report), *memory]), flush=True)
    gpu.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plan", type=Path, help="such as /dev/shm/gpt-oss-120b.plan")
    parser.add_argument("--build", type=Path, default=Path("build"))
    arguments = parser.parse_args()
    plan = arguments.plan
    if not plan.exists():
        harness.run(harness.compile_command(arguments.build, plan.stem, plan, []))
    print(*harness.table_head(COLUMNS), sep="\n")
    measure(arguments.build, plan, RUNS)


if __name__ == "__main__":
    main()
