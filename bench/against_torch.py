#!/usr/bin/env python3
"""Prefill's dense products and attention, each alone, beside cuBLAS and PyTorch's fastest SDPA.

Ours are timed inside a model of a few layers, so they include what is fused into them: the norm,
the rotation and cache append, the activation, or the FP32 residual. cuBLAS only multiplies, and
writes BF16.
"""

import argparse
import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import harness
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

ATTENTIONS = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION]
REPEATS = 40


def microseconds(work: Callable[[], Any]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    work()
    start.record()
    for _ in range(REPEATS):
        work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * 1000 / REPEATS


def random_tensor(*sizes: int) -> torch.Tensor:
    return torch.randn(sizes, dtype=torch.bfloat16, device="cuda")


def head_size(config: dict[str, Any]) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def matrices(config: dict[str, Any]) -> dict[str, tuple[int, int]]:
    """Rows and columns, by the name of the kernel."""
    hidden, width = config["hidden_size"], config["num_attention_heads"] * head_size(config)
    found = {
        "gemm_qkv": (width + 2 * config["num_key_value_heads"] * head_size(config), hidden),
        "gemm_out": (hidden, width),
    }
    if "num_local_experts" not in config:
        found["gemm_up"] = (2 * config["intermediate_size"], hidden)
        found["gemm_down"] = (hidden, config["intermediate_size"])
    return found


def time_attention(config: dict[str, Any], tokens: int) -> tuple[float, str]:
    heads = [config["num_attention_heads"]] + 2 * [config["num_key_value_heads"]]
    operands = [random_tensor(1, count, tokens, head_size(config)) for count in heads]
    attention = torch.nn.functional.scaled_dot_product_attention
    work = functools.partial(attention, *operands, is_causal=True, enable_gqa=True)
    times = []
    for backend in ATTENTIONS:
        try:
            with sdpa_kernel(backend):
                times.append((microseconds(work), backend.name.lower()))
        except RuntimeError as error:
            warnings.warn(f"{backend.name} is left out: {error}", stacklevel=1)
    return min(times)


def time_ours(build: Path, shape: str, tokens: int) -> dict[str, float]:
    with harness.plan_folder() as folder:
        plan = Path(folder) / "model.plan"
        options = ["--layers", "2", "--decode-buckets", "1", "--prefill-buckets", str(tokens)]
        harness.run(harness.compile_command(build, f"{shape},vocab_size=4096", plan, options))
        sizes = ["--input", str(tokens), "--output", "2", "--requests", "4"]
        report = harness.bench(build, plan, [*sizes, "--profile"])
    kernels = report["profile"]["prefill"]["kernels"]
    return {kernel["name"]: kernel["us_per_launch"] for kernel in kernels}


def print_row(label: str, operations: float, ours: float, theirs: float, rival: str) -> None:
    rates = [f"{operations / time / 1e6:.0f}" for time in (ours, theirs)]
    print(f"| {label} | {rates[0]} | {rates[1]} ({rival}) | {theirs / ours:.0%} |", flush=True)


def compare(build: Path, shape: str, tokens: int) -> None:
    config = harness.SHAPES[shape]
    ours = time_ours(build, shape, tokens)
    for name, (rows, columns) in matrices(config).items():
        operands = random_tensor(tokens, columns), random_tensor(rows, columns)
        theirs = microseconds(functools.partial(torch.nn.functional.linear, *operands))
        print_row(f"{shape} `{name}`", 2 * tokens * rows * columns, ours[name], theirs, "cuBLAS")
    operations = 2 * tokens**2 * config["num_attention_heads"] * head_size(config)
    name = "attend_prefill"
    print_row(f"{shape} `{name}`", operations, ours[name], *time_attention(config, tokens))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["gpt-oss-20b", "llama-3.1-8b"])
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--tokens", type=int, default=8192)
    arguments = parser.parse_args()
    print("| Kernel | TFLOPS | PyTorch's | Share |\n|---|---|---|---|")
    for shape in arguments.models:
        compare(arguments.build, shape, arguments.tokens)
    print(f"\n{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")


if __name__ == "__main__":
    main()
