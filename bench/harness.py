"""What the benchmarks share: model shapes, and running moec and moerun."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Report = dict[str, Any]

GPT_OSS: dict[str, Any] = {
    "model_type": "gpt_oss",
    "vocab_size": 201088,
    "hidden_size": 2880,
    "intermediate_size": 2880,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "attention_bias": True,
    "num_experts_per_tok": 4,
    "sliding_window": 128,
    "max_position_embeddings": 131072,
    "rope_parameters": {
        "rope_type": "yarn",
        "rope_theta": 150000,
        "factor": 32,
        "original_max_position_embeddings": 4096,
        "truncate": False,
    },
    "quantization_config": {"quant_method": "mxfp4"},
}

# Only sizes matter with random weights, so the benchmarks need no download.
SHAPES: dict[str, dict[str, Any]] = {
    "gpt-oss-120b": {**GPT_OSS, "num_hidden_layers": 36, "num_local_experts": 128},
    "gpt-oss-20b": {**GPT_OSS, "num_hidden_layers": 24, "num_local_experts": 32},
    "llama-3.1-8b": {
        "model_type": "llama",
        "vocab_size": 128256,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "rope_theta": 500000,
    },
}


def plan_folder() -> tempfile.TemporaryDirectory[str]:
    """A temporary folder, in memory where the system has such a place."""
    memory = Path("/dev/shm")
    return tempfile.TemporaryDirectory(prefix="moec-", dir=memory if memory.is_dir() else None)


def compile_command(build: Path, shape: str, plan: Path, options: Sequence[str]) -> list[str]:
    """Writes the config beside the plan. `shape` is a name, then any ",key=number" changes."""
    name, *changes = shape.split(",")
    config = dict(SHAPES[name])
    for change in changes:
        key, value = change.split("=")
        config[key] = int(value)
    folder = plan.with_suffix("") / name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    moec = str(build / "bin" / "moec")
    return [moec, "compile", str(folder), "--weights", "random", "-o", str(plan), *options]


def run(command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    if result.returncode != 0:
        raise RuntimeError(f"{' '.join(command)}: {result.stderr.strip()[-500:]}")
    return result


def bench(build: Path, plan: Path, options: Sequence[str]) -> Report:
    moerun = str(build / "bin" / "moerun")
    report: Report = json.loads(run([moerun, "bench", str(plan), "--json", *options]).stdout)
    return report


def kernel_times(report: Report, phase: str) -> str:
    """Microseconds a launch, on one line."""
    kernels = report["profile"][phase]["kernels"]
    return " ".join(f"{kernel['name']}={kernel['us_per_launch']:.1f}" for kernel in kernels)
