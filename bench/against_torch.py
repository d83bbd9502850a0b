#!/usr/bin/env python3
"""Prefill's dense products and attention, each alone, beside cuBLAS and PyTorch's fastest SDPA.

Ours are timed inside a model of two layers, so they include what is fused into them: the norm,
the rotation and cache append, the activation, or the FP32 residual. cuBLAS only multiplies and
writes BF16. Where ours adds the residual, a second row has cuBLAS do that too.
"""

import argparse
import ctypes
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
ADD_THE_RESIDUAL = ("gemm_persistent_out", "gemm_persistent_down")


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
        "gemm_persistent_qkv": (
            width + 2 * config["num_key_value_heads"] * head_size(config),
            hidden,
        ),
        "gemm_persistent_out": (hidden, width),
    }
    if "num_local_experts" not in config:
        found["gemm_persistent_up"] = (2 * config["intermediate_size"], hidden)
        found["gemm_persistent_down"] = (hidden, config["intermediate_size"])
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


def add_product(residual: torch.Tensor, inputs: torch.Tensor, weights: torch.Tensor) -> None:
    """residual += inputs @ weights.T, through cuBLAS itself: not every PyTorch can mix types."""
    library = ctypes.CDLL(f"libcublas.so.{str(torch.version.cuda).split('.')[0]}")
    transposed, plain, bf16, fp32, in_fp32, any_algorithm = 1, 0, 14, 0, 68, -1
    one = ctypes.byref(ctypes.c_float(1))
    (tokens, columns), rows = inputs.shape, len(weights)
    status = library.cublasGemmEx(
        *(ctypes.c_void_p(torch.cuda.current_blas_handle()), transposed, plain),
        *(rows, tokens, columns, one),
        *(ctypes.c_void_p(weights.data_ptr()), bf16, columns),
        *(ctypes.c_void_p(inputs.data_ptr()), bf16, columns, one),
        *(ctypes.c_void_p(residual.data_ptr()), fp32, rows, in_fp32, any_algorithm),
    )
    if status != 0:
        raise RuntimeError(f"cublasGemmEx gave {status}")


def compare_product(label: str, ours: float, sizes: tuple[int, int, int], adds: bool) -> None:
    tokens, rows, columns = sizes
    inputs, weights = random_tensor(tokens, columns), random_tensor(rows, columns)
    operations = 2 * tokens * rows * columns
    print_row(label, operations, ours, microseconds(lambda: inputs @ weights.T), "cuBLAS")
    if adds:
        residual = random_tensor(tokens, rows).float()
        work = functools.partial(add_product, residual, inputs, weights)
        print_row(label, operations, ours, microseconds(work), "cuBLAS with the residual")


def compare(build: Path, shape: str, tokens: int) -> None:
    config = harness.SHAPES[shape]
    ours = time_ours(build, shape, tokens)
    for name, sizes in matrices(config).items():
        compare_product(f"{shape} `{name}`", ours[name], (tokens, *sizes), name in ADD_THE_RESIDUAL)
    operations = 2 * tokens**2 * config["num_attention_heads"] * head_size(config)
    name = "attend_wgmma"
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
