"""Decode speed on the CPU: moerun beside transformers in FP32 and BF16, on the same cores.

All three decode greedily for one sequence, after a prompt of random tokens that is not timed. They
take turns, and each one's best round counts. The exit status is 1 when moerun is not the fastest.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--build", type=Path, default=Path(__file__).parents[1] / "build")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--input", type=int, default=128, help="tokens in the prompt")
    parser.add_argument("--output", type=int, default=128, help="tokens to decode")
    parser.add_argument("--rounds", type=int, default=3)
    return parser.parse_args()


def bench_moerun(plan: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    command = [str(arguments.build / "bin" / "moerun"), "bench", str(plan), "--json"]
    command += ["--threads", str(arguments.threads), "--requests", "1"]
    command += ["--input", str(arguments.input), "--output", str(arguments.output)]
    report: dict[str, Any] = json.loads(subprocess.check_output(command))
    return report


def transformers_rate(model: Any, arguments: argparse.Namespace) -> float:
    """Tokens per second in a bare loop, which is faster than `generate`."""
    with torch.inference_mode():
        step = model(torch.randint(model.config.vocab_size, (1, arguments.input)))
        start = time.perf_counter()
        for _ in range(arguments.output):
            step = model(step.logits[:, -1:].argmax(-1), past_key_values=step.past_key_values)
        return float(arguments.output / (time.perf_counter() - start))


def main() -> int:
    arguments = read_arguments()
    torch.set_num_threads(arguments.threads)
    best: dict[str, float] = {}
    with tempfile.TemporaryDirectory(prefix="moec-") as folder:
        plan = Path(folder) / "model.plan"
        moec = arguments.build / "bin" / "moec"
        subprocess.check_call([moec, "compile", arguments.model, "--target", "cpu", "-o", plan])
        load = transformers.AutoModelForCausalLM.from_pretrained
        models = {
            "transformers, FP32": load(arguments.model, dtype=torch.float32),
            "transformers, BF16": load(arguments.model, dtype=torch.bfloat16),
        }
        for _ in range(arguments.rounds):
            report = bench_moerun(plan, arguments)
            rates = {name: transformers_rate(model, arguments) for name, model in models.items()}
            rates["moerun"] = report["decode_tokens_per_s"]
            best = {name: max(rate, best.get(name, 0)) for name, rate in rates.items()}

    print(f"{arguments.model} on {report['device']}; transformers {transformers.__version__}")
    for name, rate in best.items():
        print(f"{name:<20}{rate:8.1f} tokens/s")
    ratio = best["moerun"] / max(best[name] for name in models)
    print(f"moerun decodes {ratio:.2f} times as fast as transformers at its best")
    return 0 if ratio >= 1 else 1


if __name__ == "__main__":
    sys.exit(main())
