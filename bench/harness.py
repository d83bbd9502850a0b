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
        "beta_fast": 32,
        "beta_slow": 1,
        "original_max_position_embeddings": 4096,
        "truncate": False,
    },
    "quantization_config": {"quant_method": "mxfp4"},
}

QWEN3: dict[str, Any] = {
    "vocab_size": 151936,
    "head_dim": 128,
    "max_position_embeddings": 40960,
    "rope_theta": 1000000,
}
QWEN3_30B: dict[str, Any] = {
    **QWEN3,
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "moe_intermediate_size": 768,
    "num_hidden_layers": 48,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
}
QWEN3_UNQUANTISED = ["lm_head", *(f"model.layers.{layer}.mlp.gate" for layer in range(48))]

FP8: dict[str, Any] = {"type": "float", "num_bits": 8, "symmetric": True}
MAVERICK: dict[str, Any] = {
    "model_type": "llama4_text",
    "vocab_size": 202048,
    "hidden_size": 5120,
    "intermediate_size": 8192,
    "intermediate_size_mlp": 16384,
    "num_hidden_layers": 48,
    "num_attention_heads": 40,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "num_local_experts": 128,
    "num_experts_per_tok": 1,
    "interleave_moe_layer_step": 2,
    "attention_chunk_size": 8192,
    "use_qk_norm": False,
    "max_position_embeddings": 1048576,
    "rope_theta": 500000,
    "quantization_config": {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "config_groups": {
            "routed experts": {
                "targets": ["re:.*[.]experts[.]"],
                "weights": {**FP8, "strategy": "channel"},
                "input_activations": {**FP8, "strategy": "token", "dynamic": True},
            }
        },
    },
}

FP8_BLOCKS: dict[str, Any] = {
    "quant_method": "fp8",
    "activation_scheme": "dynamic",
    "weight_block_size": [128, 128],
    "modules_to_not_convert": ["lm_head"],
}
QWEN3_6_35B: dict[str, Any] = {
    "model_type": "qwen3_5_moe_text",
    "max_position_embeddings": 262144,
    "rope_theta": 10000000,
    "quantization_config": FP8_BLOCKS,
}

NEMOTRON_PATTERN = "MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME"
# Its attention is not quantised, and neither is the Mamba layer before each.
NEMOTRON_UNQUANTISED = [
    f"backbone.layers.{layer}.mixer*"
    for layer in range(len(NEMOTRON_PATTERN))
    if "*" in NEMOTRON_PATTERN[layer : layer + 2]
]
NVFP4: dict[str, Any] = {"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16}
NEMOTRON_NANO: dict[str, Any] = {
    "model_type": "nemotron_h",
    "hybrid_override_pattern": NEMOTRON_PATTERN,
    "hidden_size": 2688,
    "num_key_value_heads": 2,
    "mamba_num_heads": 64,
    "n_routed_experts": 128,
    "num_experts_per_tok": 6,
    "moe_intermediate_size": 1856,
    "moe_shared_expert_intermediate_size": 3712,
    "routed_scaling_factor": 2.5,
    "max_position_embeddings": 262144,
    "quantization_config": {**NVFP4, "ignore": ["lm_head", *NEMOTRON_UNQUANTISED]},
}

GEMMA_4_26B: dict[str, Any] = {
    "model_type": "gemma4_text",
    "hidden_size": 2816,
    "intermediate_size": 2112,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "num_global_key_value_heads": 2,
    "attention_k_eq_v": True,
    "sliding_window": 1024,
    "enable_moe_block": True,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 30,
    "max_position_embeddings": 262144,
    "quantization_config": {**NVFP4, "ignore": ["lm_head", "*.mlp*", "*.router*", "*.self_attn*"]},
}

DEEPSEEK_R1: dict[str, Any] = {
    "model_type": "deepseek_v3",
    "max_position_embeddings": 163840,
    "quantization_config": FP8_BLOCKS,
}
KIMI_K2: dict[str, Any] = {
    "model_type": "kimi_k2",
    "vocab_size": 163840,
    "num_attention_heads": 64,
    "first_k_dense_replace": 1,
    "n_routed_experts": 384,
    "n_group": 1,
    "topk_group": 1,
    "max_position_embeddings": 262144,
    "quantization_config": {
        "quant_method": "compressed-tensors",
        "format": "pack-quantized",
        "config_groups": {
            "routed experts": {
                "targets": ["re:.*[.]experts[.]"],
                "weights": {
                    "type": "int",
                    "num_bits": 4,
                    "symmetric": True,
                    "strategy": "group",
                    "group_size": 32,
                },
            }
        },
    },
}

DEEPSEEK_V4_FLASH: dict[str, Any] = {
    "model_type": "deepseek_v4",
    "compress_ratios": [0, 0, *[4, 128] * 20, 4],
    "expert_dtype": "fp4",
    "quantization_config": {**FP8_BLOCKS, "scale_fmt": "ue8m0"},
}
# Its table of n-grams has a hundredth of the real one's rows, of which a token reads as many.
QWEN3_8_FLASH: dict[str, Any] = {
    "model_type": "qwen4_exp_text",
    "hidden_size": 2560,
    "num_hidden_layers": 48,
    "num_attention_heads": 24,
    "linear_num_value_heads": 48,
    "output_gate_type": "sigmoid",
    "moe_intermediate_size": 640,
    "shared_expert_intermediate_size": 640,
    "indexer_n_heads": 4,
    "indexer_head_dim": 128,
    "indexer_budget": 2048,
    "indexer_compress_ratio": 4,
    "ple_layer_ids": [2],
    "ngram_vocab_size_base": 200000,
    "eos_token_id": 248044,
    "max_position_embeddings": 262144,
}
MINIMAX_M3: dict[str, Any] = {
    "moe_layer_freq": [0] * 3 + [1] * 57,
    "sparse_attention_config": {"sparse_attention_freq": [0] * 3 + [1] * 57},
}

# Only sizes matter with random weights, so the benchmarks need no download. A key that
# is absent has the value that transformers would give it.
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
    "qwen3-32b-awq": {
        **QWEN3,
        "model_type": "qwen3",
        "hidden_size": 5120,
        "intermediate_size": 25600,
        "num_hidden_layers": 64,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "quantization_config": {
            "quant_method": "awq",
            "version": "gemm",
            "bits": 4,
            "group_size": 128,
            "zero_point": True,
        },
    },
    "mixtral-8x7b": {"model_type": "mixtral", "max_position_embeddings": 32768},
    "qwen3-30b-a3b": QWEN3_30B,
    "qwen3-30b-a3b-fp8": {
        **QWEN3_30B,
        "quantization_config": {
            "quant_method": "fp8",
            "fmt": "e4m3",
            "activation_scheme": "dynamic",
            "weight_block_size": [128, 128],
            "modules_to_not_convert": QWEN3_UNQUANTISED,
        },
    },
    "qwen3-30b-a3b-nvfp4": {
        **QWEN3_30B,
        "quantization_config": {**NVFP4, "ignore": QWEN3_UNQUANTISED},
    },
    "maverick-fp8": MAVERICK,
    "qwen3.6-35b-a3b-fp8": QWEN3_6_35B,
    "nemotron-3-nano-30b-a3b-nvfp4": NEMOTRON_NANO,
    "gemma-4-26b-a4b-nvfp4": GEMMA_4_26B,
    "glm-4.7-flash": {"model_type": "glm4_moe_lite"},
    "deepseek-r1": DEEPSEEK_R1,
    "deepseek-v3.2": {**DEEPSEEK_R1, "model_type": "deepseek_v32"},
    "deepseek-v4-flash": DEEPSEEK_V4_FLASH,
    "glm-5.3-fp8": {
        "model_type": "glm_moe_dsa",
        "index_topk_freq": 4,
        "index_skip_topk_offset": 3,
        "quantization_config": FP8_BLOCKS,
    },
    "glm-5.3-flash": {"model_type": "glm5_next", "text_config": {"index_kpool": 4}},
    "qwen3.8-flash-next": QWEN3_8_FLASH,
    "minimax-m3": {"model_type": "minimax_m3_vl", "text_config": MINIMAX_M3},
    "kimi-k2.5": KIMI_K2,
    "minimax-m2.7": {
        "model_type": "minimax_m2",
        "rotary_dim": 64,
        "quantization_config": FP8_BLOCKS,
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


def table_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def table_head(columns: Sequence[str]) -> list[str]:
    return [table_row(columns), "|---" * len(columns) + "|"]
