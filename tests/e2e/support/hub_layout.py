"""From a transformers model's own names to those of the checkpoints on the Hub."""

import torch

# For a text model that the Hub has within a larger one: that one's type and architecture.
WRAPPERS = {
    "llama4_text": ("llama4", "Llama4ForConditionalGeneration"),
    "qwen3_5_text": ("qwen3_5", "Qwen3_5ForConditionalGeneration"),
    "qwen3_5_moe_text": ("qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration"),
    "gemma4_text": ("gemma4", "Gemma4ForConditionalGeneration"),
    "kimi_k25": ("kimi_k25", "KimiK25ForConditionalGeneration"),
    "qwen4_exp_text": ("qwen4_exp", "Qwen4ExpForConditionalGeneration"),
    "glm5_next_text": ("glm5_next", "Glm5NextForConditionalGeneration"),
    "minimax_m3_vl_text": ("minimax_m3_vl", "MiniMaxM3SparseForConditionalGeneration"),
}
WITHIN_LANGUAGE_MODEL = {"model.": "model.language_model."}
NUMBERED = {"mlp.": "block_sparse_moe.", "gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}
STREAMS = {"attn_hc.": "hc_attn_", "ffn_hc.": "hc_ffn_"}
# Each replacement sees the result of those before it.
DEEPSEEK_V4 = STREAMS | {
    "model.embed_tokens": "embed",
    "model.": "",
    "lm_head": "head",
    "hc_head.hc_": "hc_head_",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn": "attn",
    "compressor.indexer.scorer.": "indexer.",
    "compressor.indexer.q_b_proj": "indexer.wq_b",
    "compressor.indexer.": "indexer.compressor.",
    "compressor.gate_proj": "compressor.wgate",
    "compressor.kv_norm": "compressor.norm",
    "position_bias": "ape",
    "kv_proj": "wkv",
    "q_a_proj": "wq_a",
    "q_a_norm": "q_norm",
    "q_b_proj": "wq_b",
    "o_a_proj": "wo_a",
    "o_b_proj": "wo_b",
    "sinks": "attn_sink",
    "e_score_correction_bias": "bias",
    **NUMBERED,
    "mlp.": "ffn.",
}
TABLE_SHARDS = 3
RENAMED = {
    "deepseek_v4": DEEPSEEK_V4,
    "qwen4_exp_text": WITHIN_LANGUAGE_MODEL,
    "glm5_next_text": WITHIN_LANGUAGE_MODEL | STREAMS | {"forget_gate.": ""},
    "minimax_m3_vl_text": {
        "indexer.": "index_",
        "mlp.gate.e_score": "block_sparse_moe.e_score",
        "mlp.gate.": "block_sparse_moe.gate.",
        "mlp.shared": "block_sparse_moe.shared",
    },
    "qwen3_5_text": WITHIN_LANGUAGE_MODEL,
    "qwen3_5_moe_text": WITHIN_LANGUAGE_MODEL,
    "gemma4_text": WITHIN_LANGUAGE_MODEL,
    "nemotron_h": {"model.": "backbone."},
    "mixtral": NUMBERED,
    "minimax_m2": NUMBERED,
    "granitemoe": {
        "router.weight": "router.layer.weight",
        "experts.gate_up_proj": "input_linear.weight",
        "experts.down_proj": "output_linear.weight",
    },
}


def split_experts(name, values):
    """Views of each expert's own matrices, from [experts, outputs, inputs]."""
    module, _, kind = name.rpartition(".")
    kinds = ["gate_proj", "up_proj"] if kind == "gate_up_proj" else [kind]
    return {
        f"{module}.{expert}.{kind}.weight": matrix
        for expert, matrices in enumerate(values)
        for kind, matrix in zip(kinds, matrices.chunk(len(kinds)), strict=True)
    }


def split_rows(model_type, name, values):
    """Views of the parts of a tensor that the Hub has as several."""
    if model_type == "glm5_next_text" and "conv1d" in name:
        names = [name.replace("conv1d", f"{part}_conv1d") for part in "qkv"]
    elif model_type == "minimax_m3_vl_text" and "gate_up_proj" in name:
        names = [name.replace("gate_up", part) for part in ("gate", "up")]
    elif "ngram_embedding" in name:
        names = [name.replace("weight", f"shard_{i}.weight") for i in range(TABLE_SHARDS)]
    else:
        return {name: values}
    return dict(zip(names, values.chunk(len(names)), strict=True))


def hub_name(model_type, name):
    is_minimax_m3 = model_type == "minimax_m3_vl_text"
    renamed = NUMBERED if is_minimax_m3 and ".experts." in name else RENAMED.get(model_type, {})
    for own, hub in renamed.items():
        name = name.replace(own, hub)
    is_within = is_minimax_m3 or model_type in ("llama4_text", "kimi_k25")
    return f"language_model.{name}" if is_within else name


def hub_layout(model_type, tensors, quantised):
    """The results are views of `tensors`."""
    separate = {"qwen3_moe", "mixtral", "qwen3_next", "nemotron_h", "minimax_m2"}
    separate |= {"deepseek_v3", "glm4_moe_lite", "kimi_k25", "deepseek_v32", "glm_moe_dsa"}
    separate |= {"deepseek_v4", "glm5_next_text", "minimax_m3_vl_text"}
    if quantised:
        separate |= {"qwen3_5_moe_text", "gemma4_text", "qwen4_exp_text"}
    laid_out = {}
    for name, values in tensors.items():
        is_stacked = values.dim() == 3 and "experts" in name
        if is_stacked and model_type in separate:
            laid_out |= split_experts(name, values)
        elif is_stacked and model_type == "llama4_text" and quantised:
            laid_out |= split_experts(name, values.transpose(1, 2))
        else:
            laid_out |= split_rows(model_type, name, values)
    return {hub_name(model_type, name): values for name, values in laid_out.items()}


def other_tensors(model_type):
    """Something of what a checkpoint has beside its text model."""
    if model_type == "deepseek_v4":
        return {"mtp.0.norm.weight": torch.ones(2)}
    if RENAMED.get(model_type) is not WITHIN_LANGUAGE_MODEL:
        return {}
    return {"model.visual.patch_embed.proj.weight": torch.ones(2, 2)}


def hub_config(layout, config):
    if layout == "minimax_m2":
        rope = dict(config["rope_parameters"])
        rotated = int(rope.pop("partial_rotary_factor") * config["head_dim"])
        return config | {"rope_parameters": rope, "rotary_dim": rotated}
    if layout not in WRAPPERS:
        return config
    model_type, architecture = WRAPPERS[layout]
    text = dict(config, architectures=None)
    wrapped = {"model_type": model_type, "architectures": [architecture], "text_config": text}
    if layout == "kimi_k25":
        text["model_type"] = "kimi_k2"
        return wrapped
    return wrapped | {"quantization_config": text.pop("quantization_config", None)}
