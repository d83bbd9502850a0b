"""Settings for checkpoints.make: a small model in each weight format.

Under "quantisers", the first pattern that is found in a module's name says how to write it.
"""

from functools import partial

import torch
from checkpoints import FAMILIES, SMALL
from quantisers import (
    INPUT_SCALE,
    awq,
    fp8,
    gptq,
    mxfp4,
    mxfp8,
    nvfp4,
    pack_quantized,
    renamed,
    without,
)

# Several groups in a row, and a last tile or block that is not full.
WIDTHS = {"hidden_size": 256, "intermediate_size": 160, "head_dim": 32, "vocab_size": 136}
DENSE = FAMILIES["qwen3"] | WIDTHS | {"tie_word_embeddings": False}
MOE = FAMILIES["qwen3_moe"] | WIDTHS
MOE |= {"num_hidden_layers": 2, "num_local_experts": 6, "num_experts_per_tok": 2}
MOE |= {"moe_intermediate_size": 192, "norm_topk_prob": True}
PROJECTIONS = r"_proj|\.w\d"


def compressed(*groups, packing, ignore=("lm_head", "re:.*gate$")):
    return {
        "quant_method": "compressed-tensors",
        "format": packing,
        "ignore": list(ignore),
        "config_groups": {f"group_{number}": group for number, group in enumerate(groups)},
    }


def group(kind, bits, strategy, targets=("Linear",), **more):
    weights = {"type": kind, "num_bits": bits, "strategy": strategy, "symmetric": True}
    return {"targets": list(targets), "weights": weights | more}


def inputs(bits, strategy, **more):
    return {"input_activations": {"type": "float", "num_bits": bits, "strategy": strategy} | more}


def with_unequal_input_scales(writer):
    """Of the matrices that share an input, neither the first nor the last has the largest scale.
    The smaller one would cut most values off."""
    return {
        r"[qv]_proj|gate_proj|experts\.[05]\.": partial(writer, input_scale=INPUT_SCALE / 256),
        PROJECTIONS: writer,
    }


QUANTISED = {
    "awq": DENSE
    | {
        "intermediate_size": 384,
        "quantization_config": {"quant_method": "awq", "version": "GEMM", "group_size": 128},
        "quantisers": {PROJECTIONS: awq},
    },
    # As in real checkpoints, the config does not list all that was left out.
    "awq_moe": FAMILIES["mixtral"]
    | WIDTHS
    | {
        "intermediate_size": 192,
        "quantization_config": {"quant_method": "awq", "group_size": 64},
        "quantisers": {r"0\.self_attn": None, PROJECTIONS: partial(awq, group=64)},
    },
    "gptq": FAMILIES["qwen2"]
    | WIDTHS
    | {
        "quantization_config": {"quant_method": "gptq", "group_size": 128, "lm_head": True},
        "quantisers": {f"{PROJECTIONS}|lm_head": gptq},
    },
    "gptq_v2_moe": MOE
    | {
        "quantization_config": {
            "quant_method": "gptq",
            "checkpoint_format": "gptq_v2",
            "group_size": -1,
            "dynamic": {"+:.*experts": {"group_size": 32}},
        },
        "quantisers": {
            "experts": partial(gptq, group=32, zero_offset=0, symmetric=False),
            PROJECTIONS: partial(gptq, group=-1, zero_offset=0, symmetric=False),
        },
    },
    "w4a16_moe": MOE
    | {
        "quantization_config": compressed(
            group("int", 4, "group", group_size=32, symmetric=False),
            group("int", 4, "group", ["re:.*experts"], group_size=64),
            packing="pack-quantized",
        ),
        "quantisers": {
            "experts": partial(pack_quantized, group=64),
            PROJECTIONS: partial(pack_quantized, group=32, symmetric=False),
        },
    },
    "fp8_block_moe": MOE
    | {
        "quantization_config": {
            "quant_method": "fp8",
            "weight_block_size": [128, 128],
            "activation_scheme": "dynamic",
        },
        "quantisers": {PROJECTIONS: partial(fp8, block=(128, 128), scale_name="weight_scale_inv")},
    },
    "fp8_maverick": FAMILIES["llama4_maverick"]
    | {
        "quantization_config": compressed(
            group("float", 8, "channel") | inputs(8, "token", dynamic=True),
            packing="float-quantized",
        ),
        "quantisers": {r"\.experts": partial(fp8, block=(1, 0))},
    },
    "modelopt_fp8": DENSE
    | {
        "quantization_config": {"quant_algo": "FP8", "ignore": ["lm_head"]},
        "quantisers": {PROJECTIONS: partial(fp8, block=(0, 0), dtype=torch.float32)},
    },
    "modelopt_nvfp4_moe": MOE
    | {
        "moe_intermediate_size": 80,
        "hf_quant_config": {"quantization": {"quant_algo": "NVFP4", "group_size": 16}},
        "quantisers": with_unequal_input_scales(partial(nvfp4, modelopt=True)),
    },
    "mxfp4_moe": MOE
    | {
        "quantization_config": compressed(
            group("float", 4, "group", group_size=32), packing="mxfp4-pack-quantized"
        ),
        "quantisers": {PROJECTIONS: mxfp4},
    },
    "mxfp8_moe": MOE
    | {
        "quantization_config": {"quant_method": "mxfp8", "weight_block_size": [1, 32]},
        "quantisers": {PROJECTIONS: partial(mxfp8, scale_name="weight_scale_inv")},
    },
    "mixed_moe": MOE
    | {
        "quantization_config": compressed(
            group("float", 4, "tensor_group", group_size=16),
            group("float", 8, "block", ["re:.*0.self_attn"], block_structure=[16, 64]),
            group("int", 4, "channel", ["re:.*down_proj"]),
            packing="mixed-precision",
            ignore=(),
        ),
        "quantisers": {
            r"0\.self_attn": partial(fp8, block=(16, 64), dtype=torch.float32),
            "down_proj": partial(pack_quantized, group=-1),
            f"{PROJECTIONS}|lm_head|gate$": nvfp4,
        },
    },
}

QWEN3_6_MIX = {
    f"model.language_model.layers.{module}": {"quant_algo": "FP8"}
    for module in (
        *(f"0.linear_attn.{name}" for name in ("in_proj_qkv", "in_proj_z", "out_proj")),
        *(f"1.self_attn.{name}_proj" for name in "qkvo"),
    )
} | {
    module: {"quant_algo": "W4A16_NVFP4", "group_size": 16}
    for module in (
        *(
            f"model.language_model.layers.{layer}.mlp.{name}"
            for layer in range(2)
            for name in ("experts", "shared_expert")
        ),
        "lm_head",
    )
}
GATED_WIDTHS = {"hidden_size": 128, "moe_intermediate_size": 128, "vocab_size": 136}
QUANTISED |= {
    "fp8_qwen3_5": FAMILIES["qwen3_5_moe"]
    | GATED_WIDTHS
    | {
        "hidden_size": 256,  # Hopper quantises no input of a narrower output projection.
        # With two experts a token, a few tipped ties can fail `verify` (docs/embedding.md).
        "num_experts": 8,
        "num_experts_per_tok": 4,
        # With one key head, some positions magnify any rounding fivefold, even in FP32.
        "linear_num_key_heads": 2,
        # With 4, its projection would share a kernel, and so a name, with that of attention.
        "linear_num_value_heads": 6,
        "shared_expert_intermediate_size": 128,
        "quantization_config": QUANTISED["fp8_block_moe"]["quantization_config"],
        "quantisers": {"in_proj_[ab]": None} | QUANTISED["fp8_block_moe"]["quantisers"],
    },
    # The latent's projection ends in half a block.
    "fp8_deepseek_v3": FAMILIES["deepseek_v3"]
    | GATED_WIDTHS
    | {"hidden_size": 256, "intermediate_size": 128, "q_lora_rank": 128}
    | {key: QUANTISED["fp8_block_moe"][key] for key in ("quantization_config", "quantisers")},
    "int4_kimi_k25": FAMILIES["kimi_k25"]
    | {
        "quantization_config": compressed(
            group("int", 4, "group", group_size=32),
            packing="pack-quantized",
            ignore=("lm_head", "re:.*self_attn.*", "re:.*shared_experts.*"),
        ),
        "quantisers": {r"\.experts\.": partial(pack_quantized, group=32, symmetric=True)},
    },
    # Qwen3.6's published mix.
    "mixed_qwen3_5": FAMILIES["qwen3_5_moe"]
    | GATED_WIDTHS
    | {
        "shared_expert_intermediate_size": 128,
        "quantization_config": {"quant_algo": "MIXED_PRECISION", "quantized_layers": QWEN3_6_MIX},
        "quantisers": {
            "in_proj_[ab]": None,
            "attn.*_proj": partial(fp8, block=(0, 0), dtype=torch.float32),
            "_proj|lm_head": partial(nvfp4, modelopt=True),
        },
    },
    "nvfp4_nemotron_h": FAMILIES["nemotron_h"]
    | {
        "hf_quant_config": QUANTISED["modelopt_nvfp4_moe"]["hf_quant_config"],
        "quantisers": {"[qkvo]_proj": None, PROJECTIONS: partial(nvfp4, modelopt=True)},
    },
    "nvfp4_gemma4": FAMILIES["gemma4"]
    | {
        "moe_intermediate_size": 48,
        "hf_quant_config": QUANTISED["modelopt_nvfp4_moe"]["hf_quant_config"],
        "quantisers": {"experts": partial(nvfp4, modelopt=True)},
    },
}

# Enough blocks of 128 for four ranks, which then get uneven shares, and repeat a KV head.
SPLITTABLE = MOE | {"hidden_size": 128, "moe_intermediate_size": 640, "vocab_size": 264}
SPLITTABLE |= {"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 64}
SPLITTABLE |= {"num_local_experts": 5, "mlp_only_layers": [], "tie_word_embeddings": True}
FOR_RANKS = {
    "awq_for_ranks": SPLITTABLE
    | {
        "quantization_config": {"quant_method": "awq", "version": "GEMM", "group_size": 128},
        "quantisers": {PROJECTIONS: awq},
    },
    "fp8_for_ranks": SPLITTABLE
    | {key: QUANTISED["fp8_block_moe"][key] for key in ("quantization_config", "quantisers")},
}

# More ways to ask for quantised activations, in weight formats that the others have.
FOR_ACTIVATIONS = {
    "fp8_static_moe": MOE
    | {
        "moe_intermediate_size": 128,
        # On Hopper, each of two ranks needs 256 outputs in qkv for its input to be quantised.
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "quantization_config": {"quant_method": "fp8", "activation_scheme": "static"},
        "quantisers": with_unequal_input_scales(partial(fp8, block=(0, 0))),
    },
    "fp8_scout": FAMILIES["llama4_scout"]
    | {
        "hidden_size": 264,
        "num_attention_heads": 8,
        "head_dim": 48,
        "quantization_config": compressed(
            group("float", 8, "channel") | inputs(8, "token", dynamic=True),
            packing="float-quantized",
        ),
        "quantisers": {PROJECTIONS: partial(fp8, block=(1, 0))},
    },
    # With biases, and heads that the matrix kernel finishes itself.
    "fp8_llama": SMALL["llama_biased"]
    | {
        "hidden_size": 296,
        "quantization_config": compressed(
            group("float", 8, "tensor") | inputs(8, "tensor", dynamic=False),
            packing="float-quantized",
        ),
        "quantisers": with_unequal_input_scales(partial(fp8, block=(0, 0))),
    },
    "nvfp4_qwen2": FAMILIES["qwen2"]
    | {
        "intermediate_size": 80,
        "quantization_config": compressed(
            group("float", 4, "tensor_group", group_size=16)
            | inputs(4, "tensor_group", dynamic="local", group_size=16),
            packing="nvfp4-pack-quantized",
        ),
        "quantisers": with_unequal_input_scales(nvfp4),
    },
    "nvfp4_maverick": FAMILIES["llama4_maverick"]
    | {
        "intermediate_size": 80,
        "quantization_config": compressed(
            group("float", 4, "tensor_group", ["re:.*[.]experts"], group_size=16)
            | inputs(4, "tensor_group", dynamic="local", group_size=16),
            packing="nvfp4-pack-quantized",
        ),
        "quantisers": {r"\.experts": nvfp4},
    },
}


def one_expert_apart(name):
    """That model, with one expert's gate and another's down matrix left unquantised."""
    model = QUANTISED[name]
    apart = {r"0\..*experts\.1\.(gate_proj|w1)|experts\.0\.(down_proj|w2)": None}
    return model | {"quantisers": apart | model["quantisers"]}


GPTQ = {"quant_method": "gptq", "group_size": 64}
MODELOPT_FP8 = partial(fp8, block=(0, 0), dtype=torch.float32)
MODELOPT_NVFP4 = partial(nvfp4, modelopt=True)

# What other tools write, and mixtures of formats that a kernel cannot read together.
VARIANTS = {
    "gptq_zeros_of_0": DENSE
    | {
        "quantization_config": GPTQ | {"sym": False},
        "quantisers": {PROJECTIONS: partial(gptq, group=64, symmetric=False, lowest_zero=0)},
    },
    "gptq_activation_order": MOE
    | {
        "mlp_only_layers": [0],
        "intermediate_size": 192,
        "quantization_config": GPTQ | {"desc_act": True, "sym": False, "lm_head": True},
        "tie_word_embeddings": False,
        "quantisers": {
            f"{PROJECTIONS}|lm_head": partial(gptq, group=64, symmetric=False, shuffled=True)
        },
    },
    # The last group of each down matrix is short.
    "w4a16_activation_order": DENSE
    | {
        "quantization_config": compressed(
            group("int", 4, "group", group_size=64, actorder="group"), packing="pack-quantized"
        ),
        "quantisers": {PROJECTIONS: partial(pack_quantized, group=64, shuffled="alike")},
    },
    "joined_matrices_differ": MOE
    | {
        "mlp_only_layers": [0],
        "intermediate_size": 192,
        "quantization_config": {"quant_method": "awq", "group_size": 64},
        "quantisers": {
            r"0\.self_attn\.v|1\.self_attn\.k|up_proj": None,
            PROJECTIONS: partial(awq, group=64),
        },
    },
    "awq_symmetric": DENSE
    | {
        "quantization_config": {"quant_method": "awq", "group_size": 32, "zero_point": False},
        "quantisers": {
            "mlp": without(partial(awq, group=32, symmetric=True), "qzeros"),
            PROJECTIONS: partial(awq, group=32, symmetric=True),
        },
    },
    "fp8_one_scale": DENSE
    | {
        "quantization_config": {"quant_method": "fp8", "activation_scheme": "static"},
        "quantisers": {
            PROJECTIONS: renamed(
                MODELOPT_FP8, weight_scale="weight_scale_inv", input_scale="activation_scale"
            )
        },
    },
    "fp8_e8m0_scales": MOE
    | {
        "quantization_config": {
            "quant_method": "fp8",
            "weight_block_size": [128, 128],
            "scale_fmt": "ue8m0",
        },
        "quantisers": {
            PROJECTIONS: partial(
                fp8, block=(128, 128), scale_name="weight_scale_inv", dtype=torch.float8_e8m0fnu
            )
        },
    },
    "compressed_mxfp8": DENSE
    | {
        "quantization_config": compressed(
            group("float", 8, "group", group_size=32), packing="mxfp8-quantized"
        ),
        "quantisers": {PROJECTIONS: mxfp8},
    },
    **{
        f"auto_round_{name}": DENSE
        | {
            "quantization_config": {
                "quant_method": "auto-round",
                "packing_format": packing,
                "group_size": 32,
                "extra_config": {".*o_proj": {"group_size": 64}, ".*down_proj": {"bits": 16}},
            },
            "quantisers": {
                "down_proj": None,
                "o_proj": without(partial(writer, group=64), "g_idx"),
                PROJECTIONS: without(partial(writer, group=32), "g_idx"),
            },
        }
        for name, packing, writer in [
            ("gptq", "auto_round:auto_gptq", gptq),
            ("own", "auto_round", partial(gptq, zero_offset=0, symmetric=False)),
            ("awq", "auto_round:auto_awq", awq),
        ]
    },
    "modelopt_mixed": MOE
    | {
        "mlp_only_layers": [],
        "tie_word_embeddings": False,
        "quantization_config": {
            "quant_algo": "MIXED_PRECISION",
            "quantized_layers": {
                "model.layers.0.self_attn": {"quant_algo": "FP8"},
                "model.layers.0.mlp.experts": {"quant_algo": "W4A16_NVFP4", "group_size": 16},
                "model.layers.1.mlp.experts": {"quant_algo": "NVFP4", "group_size": 16},
                "model.layers.1.mlp.experts.2.down_proj": {"quant_algo": "FP8"},
                "lm_head": {"quant_algo": "W4A16_NVFP4", "group_size": 16},
            },
        },
        "quantisers": {
            r"0\.self_attn|1\.mlp\.experts\.2\.down": MODELOPT_FP8,
            "lm_head": without(MODELOPT_NVFP4, "input_scale"),
            "experts": MODELOPT_NVFP4,
        },
    },
    **{
        f"{name}_but_one_expert": one_expert_apart(name)
        for name in ("awq_moe", "fp8_block_moe", "modelopt_nvfp4_moe", "mxfp4_moe")
    },
}
