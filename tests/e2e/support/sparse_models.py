"""Small models whose indexer chooses the keys, with their real sizes of heads and states.

Searching for their near ties takes a few seconds, so they have tests of their own.
"""

from functools import partial

import torch
from checkpoints import GATED, NARROW, latent_shape, shape, without_keys
from hub_layout import TABLE_SHARDS
from quantisers import fp8, mxfp4, mxfp8, nvfp4

INDEXED = {"q_lora_rank": 64, "first_k_dense_replace": 1, "routed_scaling_factor": 1.2}
INDEXED |= {"n_group": 1, "topk_group": 1}
SPARSE = {
    "deepseek_v32": latent_shape(
        "deepseek_v32", heads=2, **INDEXED, index_n_heads=16, index_topk=8
    ),
    "glm_moe_dsa": latent_shape(
        "glm_moe_dsa",
        heads=18,
        **INDEXED,
        num_hidden_layers=3,
        index_n_heads=8,
        index_topk=37,
        indexer_types=["full", "full", "shared"],
    ),
}

# The following have the keys of the published configs, which are not those that transformers
# writes. Their limits on activations are low enough to be reached.
SPARSE["deepseek_v4"] = without_keys(
    shape(
        "deepseek_v4",
        **NARROW | {"kv_heads": 1},
        head_size=512,
        num_hidden_layers=3,
        compress_ratios=[0, 4, 128, 0],
        compress_rate_hca=16,
        sliding_window=9,
        qk_rope_head_dim=64,
        q_lora_rank=72,
        o_groups=2,
        o_lora_rank=64,
        index_n_heads=8,
        index_topk=5,
        rope_theta=100,
        compress_rope_theta=3000,
        rope_scaling={"type": "yarn", "factor": 16, "original_max_position_embeddings": 256},
        num_hash_layers=1,
        n_routed_experts=6,
        num_experts_per_tok=2,
        moe_intermediate_size=64,
        swiglu_limit=1.5,
        hc_sinkhorn_iters=3,
        published=True,
    ),
    "intermediate_size",
)
SPARSE["glm5_next"] = latent_shape(
    "glm5_next_text",
    heads=2,
    layer_types=["linear_attention", "deepseek_sparse_attention"],
    mlp_layer_types=["dense", "sparse"],
    linear_attn_config={"num_heads": 2, "head_dim": 128, "gate_lower_bound": -3.0},
    q_lora_rank=64,
    index_n_heads=8,
    index_topk=16,
    index_kpool=4,
    routed_scaling_factor=1.2,
    swiglu_limit=1.5,
    pad_token_id=None,
    published=True,
) | {"head_dim": 0}
SPARSE["qwen4_exp"] = without_keys(
    shape(
        "qwen4_exp_text",
        **GATED | {"heads": 4, "kv_heads": 2},
        layer_types=["full_attention", "linear_attention"],
        rope_parameters={"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.25},
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        output_gate_type="sigmoid",
        indexer_n_heads=4,
        indexer_kv_heads=1,
        indexer_head_dim=128,
        indexer_budget=20,
        indexer_compress_ratio=4,
        hc_lowrank=40,
        ple_layer_ids=[2],
        ple_embed_dim=72,
        heads_per_ngram=2,
        ngram_vocab_size_base=50,
        split_ngram_parts=TABLE_SHARDS,
        num_experts=6,
        num_experts_per_tok=2,
        moe_intermediate_size=64,
        shared_expert_intermediate_size=64,
        published=True,
    ),
    "intermediate_size",
)
SPARSE["minimax_m3"] = shape(
    "minimax_m3_vl_text",
    **NARROW | {"intermediate": 64},
    head_size=128,
    rope_theta=1e4,
    rotary_dim=64,
    partial_rotary_factor=0.5,
    hidden_act="swigluoai",
    swiglu_limit=1.5,
    dense_intermediate_size=72,
    shared_intermediate_size=64,
    num_local_experts=6,
    num_experts_per_tok=2,
    routed_scaling_factor=1.2,
    moe_layer_freq=[0, 1],
    sparse_attention_config={
        "sparse_num_index_heads": 2,
        "sparse_block_size": 8,
        "sparse_topk_blocks": 4,
        "sparse_local_block": 2,
        "sparse_attention_freq": [0, 1],
    },
    bos_token_id=1,
    published=True,
)

# With the published numbers of heads, windows and blocks, and streams that several blocks share.
REAL_COUNTS = {
    "deepseek_v4": {
        "num_attention_heads": 64,
        "o_groups": 8,
        "index_n_heads": 64,
        "index_topk": 24,
        "compress_ratios": [4, 128],
        "num_hidden_layers": 2,
        "compress_rate_hca": 128,
        "sliding_window": 128,
        "hc_sinkhorn_iters": 20,
    },
    "glm5_next": {
        "num_attention_heads": 64,
        "num_key_value_heads": 64,
        "index_n_heads": 32,
        "index_topk": 96,
    },
    "qwen4_exp": {
        "num_attention_heads": 24,
        "indexer_budget": 96,
        "heads_per_ngram": 8,
        "ple_embed_dim": 2560,
    },
    "minimax_m3": {
        "num_attention_heads": 64,
        "num_key_value_heads": 4,
        "sparse_attention_config": {"sparse_topk_blocks": 2, "sparse_attention_freq": [0, 1]},
    },
}

TABLE = "model.language_model.layers.1.ple.ple_embedding.ngram_embedding"
TABLE_SCALE = 3 / 256
E8M0 = torch.float8_e8m0fnu
FP8_BLOCKS = {
    "quant_method": "fp8",
    "activation_scheme": "dynamic",
    "weight_block_size": [128, 128],
}
WIDE = {"hidden_size": 256, "moe_intermediate_size": 128}


def fp4_expert(weight):
    tensors, values = mxfp4(weight)
    codes, scales = tensors["weight_packed"], tensors["weight_scale"]
    return {"weight": codes.view(torch.int8), "scale": scales.view(E8M0)}, values


def fp8_shard(weight):
    """All shards share one scale, which is a tensor of the whole table."""
    codes = (weight / TABLE_SCALE).to(torch.float8_e4m3fn)
    return {"weight": codes}, codes.float() * TABLE_SCALE


def minimax_modules(layer, kind):
    prefix = f"language_model.model.layers.{layer}"
    if kind == "experts":
        return [f"{prefix}.block_sparse_moe.experts.{e}.w{i}" for e in range(6) for i in (1, 2, 3)]
    block = "block_sparse_moe.shared_experts" if layer else "mlp"
    attention = [*"qkvo", *["index_q", "index_k"] * layer]
    return [f"{prefix}.self_attn.{name}_proj" for name in attention] + [
        f"{prefix}.{block}.{name}_proj" for name in ("gate", "up", "down")
    ]


# In the formats in which they are published. As in the other tests of formats, the reference has
# the same weights, and activations keep 16 bits.
QUANTISED_SPARSE = {
    "fp4_deepseek_v4": SPARSE["deepseek_v4"]
    | WIDE
    | {
        "q_lora_rank": 128,
        "o_lora_rank": 128,
        "expert_dtype": "fp4",
        "quantization_config": FP8_BLOCKS | {"fmt": "e4m3", "scale_fmt": "ue8m0"},
        "quantisers": {
            r"\.experts": fp4_expert,
            r"attn\.w|wq_b|shared": partial(fp8, block=(128, 128), scale_name="scale", dtype=E8M0),
        },
    },
    "nvfp4_minimax_m3": SPARSE["minimax_m3"]
    | {
        "dense_intermediate_size": 96,
        "quantization_config": {
            "quant_method": "modelopt",
            "quant_algo": "MIXED_PRECISION",
            "quantized_layers": {
                module: {"quant_algo": "MXFP8"}
                for module in minimax_modules(0, "dense") + minimax_modules(1, "dense")
            }
            | {
                module: {"quant_algo": "NVFP4", "group_size": 16}
                for module in minimax_modules(1, "experts")
            },
        },
        "quantisers": {
            r"\.experts": partial(nvfp4, modelopt=True),
            "_proj": partial(mxfp8, scale_name="weight_scale_inv"),
        },
    },
    "fp8_qwen4_exp": SPARSE["qwen4_exp"]
    | WIDE
    | {
        "shared_expert_intermediate_size": 128,
        "quantization_config": FP8_BLOCKS,
        "quantisers": {
            "ngram_embedding": fp8_shard,
            r"\.experts|in_proj_(qkv|z)": partial(
                fp8, block=(128, 128), scale_name="weight_scale_inv"
            ),
        },
        "further_tensors": {
            f"{TABLE}.weight_scale": torch.tensor([TABLE_SCALE], dtype=torch.bfloat16)
        },
    },
}
# NVIDIA converts the experts, and adds to the settings of the rest.
QUANTISED_SPARSE["nvfp4_deepseek_v4"] = QUANTISED_SPARSE["fp4_deepseek_v4"] | {
    "quantization_config": QUANTISED_SPARSE["fp4_deepseek_v4"]["quantization_config"]
    | {
        "quant_algo": "MIXED_PRECISION",
        "moe_quant_algo": "NVFP4",
        "quantized_layers": {
            f"layers.{layer}.ffn.experts": {"quant_algo": "NVFP4"} for layer in range(3)
        },
    },
    "quantisers": QUANTISED_SPARSE["fp4_deepseek_v4"]["quantisers"]
    | {r"\.experts": partial(nvfp4, modelopt=True)},
}
