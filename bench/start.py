#!/usr/bin/env python3
"""How fast plans start, what memory they take, how near `moec fit` comes, and whether they verify.

Each plan is named after its shape in harness.py, as in gpt-oss-120b.plan. One that does not exist
is compiled there with random weights. A new process opens it through libmoerun, with every bucket,
and generates one token. That process holds the GPU's context itself, as a host program would, so
it can tell the library's memory from the driver's.
"""

import argparse
import ctypes
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from harness import SHAPES, Report, compile_command, run

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
from generate import EVENT_TOKEN, Event, Model

CONTEXT, CACHE_TOKENS, PROMPT_TOKENS = 8192, 65536, 32
PLENTY = "1T"
MEGABYTE = 1e6


class Gpu:
    def __init__(self) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        context = ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxPushCurrent_v2", context)

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.driver, name)(*arguments):
            raise RuntimeError(f"{name} failed with CUDA error {status}")

    def free_bytes(self) -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self.call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        return free.value

    def close(self) -> None:
        self.call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))
        self.call("cuDevicePrimaryCtxRelease_v2", 0)


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


class HostPeak(threading.Thread):
    """Watches the resident memory, since not every system reports a process's own peak."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.first = self.most = resident_bytes()
        self.start()

    def run(self) -> None:
        while True:
            self.most = max(self.most, resident_bytes())
            time.sleep(0.02)


def measure_this_process(plan: str, target: str, reloads: int) -> Report:
    gpu = Gpu() if target != "cpu" else None
    free_before = gpu.free_bytes() if gpu else 0
    times = {"driver": time.monotonic()}
    host = HostPeak()

    def note_token(event: Event) -> None:
        if event.kind == EVENT_TOKEN:
            times.setdefault("token", time.monotonic())

    model = Model(plan, context=CONTEXT, cache_tokens=CACHE_TOKENS)
    times["loaded"] = time.monotonic()
    prompt = (ctypes.c_int32 * PROMPT_TOKENS)(*range(PROMPT_TOKENS))
    model.generate(note_token, tokens=prompt, token_count=PROMPT_TOKENS, max_tokens=2)
    device_bytes = free_before - gpu.free_bytes() if gpu else None
    host_bytes = max(host.most, resident_bytes()) - host.first
    model.close()
    left_bytes = []
    if gpu:
        left_bytes.append(free_before - gpu.free_bytes())
        for _ in range(reloads):
            model = Model(plan, context=CONTEXT, cache_tokens=CACHE_TOKENS)
            model.generate(note_token, tokens=prompt, token_count=PROMPT_TOKENS, max_tokens=2)
            model.close()
            left_bytes.append(free_before - gpu.free_bytes())
        gpu.close()
    return {"times": times, "host": host_bytes, "device": device_bytes, "left": left_bytes}


def measure_start(build: Path, plan: Path, target: str, reloads: int) -> Report:
    os.environ["MOERUN_LIBRARY"] = str(build.resolve() / "lib" / "libmoerun.so")
    started = time.monotonic()
    options = ["--child", target, "--reloads", str(reloads)]
    output = run([sys.executable, __file__, *options, str(plan)]).stdout
    report: Report = json.loads(output)
    report["times"] = {name: moment - started for name, moment in report["times"].items()}
    return report


def fitted_bytes(build: Path, shape: str, facts: Report) -> int:
    options = ["--target", facts["target"], "--layers", str(facts["layers"]), "--memory", PLENTY]
    options += ["--context", str(CONTEXT), "--cache-tokens", str(CACHE_TOKENS), "--json"]
    for phase in ("decode", "prefill"):
        options += [f"--{phase}-buckets", ",".join(map(str, facts[f"{phase}_buckets"]))]
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_text(json.dumps(SHAPES[shape]))
        answer = json.loads(run([str(build / "bin" / "moec"), "fit", folder, *options]).stdout)
    return int(answer["memory_bytes"])


def print_start(build: Path, plan: Path, reloads: int) -> None:
    facts = json.loads(run([str(build / "bin" / "moec"), "inspect", str(plan), "--json"]).stdout)
    report = measure_start(build, plan, facts["target"], reloads)
    times = report["times"]
    print(f"{plan.stem}, {facts['layers']} layers, for {facts['target']}")
    print(
        f"  from the process's start: driver {times['driver']:.2f} s, "
        f"loaded {times['loaded']:.2f} s, first token {times['token']:.2f} s"
    )
    print(f"  host memory beyond the driver's, at its peak: {report['host'] / MEGABYTE:.0f} MB")
    fitted = fitted_bytes(build, plan.stem, facts)
    print(f"  moec fit: {fitted / MEGABYTE:.0f} MB")
    if measured := report["device"]:
        left = ", then ".join(f"{each / MEGABYTE:.0f}" for each in report["left"])
        print(
            f"  measured on the GPU: {measured / MEGABYTE:.0f} MB, so fit is off by "
            f"{fitted / measured - 1:+.2%}; {left} MB stay after closing"
        )


def verifies(build: Path, plan: Path) -> bool:
    started = time.monotonic()
    command = [str(build / "bin" / "moerun"), "verify", str(plan)]
    status = subprocess.run(command, check=False).returncode
    print(f"  verify took {time.monotonic() - started:.1f} s")
    return status == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plans", nargs="+", type=Path, metavar="PLAN")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--no-verify", action="store_true")
    parser.add_argument(
        "--reloads", type=int, default=0, help="further loads, to see whether what stays grows"
    )
    parser.add_argument("--child", metavar="TARGET", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        report = measure_this_process(str(arguments.plans[0]), arguments.child, arguments.reloads)
        print(json.dumps(report))
        return
    all_verify = True
    for plan in arguments.plans:
        if plan.stem not in SHAPES:
            parser.error(f"{plan}: name it after one of {', '.join(SHAPES)}")
        if not plan.exists():
            run(compile_command(arguments.build, plan.stem, plan, []))
        print_start(arguments.build, plan, arguments.reloads)
        sys.stdout.flush()
        all_verify &= arguments.no_verify or verifies(arguments.build, plan)
    sys.exit(0 if all_verify else 1)


if __name__ == "__main__":
    main()
