"""From a transformers model's own names to those of the checkpoints on the Hub."""

import torch

# For a text model that the Hub has within a larger one: that one's type and architecture.
WRAPPERS = {
    "llama4_text": ("llama4", "Llama4ForConditionalGeneration"),
    "qwen3_5_text": ("qwen3_5", "Qwen3_5ForConditionalGeneration"),
    "qwen3_5_moe_text": ("qwen3_5_moe", "Qwen3_5MoeForConditionalGeneration"),
    "gemma4_text": ("gemma4", "Gemma4ForConditionalGeneration"),
    "kimi_k25": ("kimi_k25", "KimiK25ForConditionalGeneration"),
}
WITHIN_LANGUAGE_MODEL = {"model.": "model.language_model."}
NUMBERED = {"mlp.": "block_sparse_moe.", "gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}
RENAMED = {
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


def hub_name(model_type, name):
    for own, hub in RENAMED.get(model_type, {}).items():
        name = name.replace(own, hub)
    return f"language_model.{name}" if model_type in ("llama4_text", "kimi_k25") else name


def hub_layout(model_type, tensors, quantised):
    """The results are views of `tensors`."""
    separate = {"qwen3_moe", "mixtral", "qwen3_next", "nemotron_h", "minimax_m2"}
    separate |= {"deepseek_v3", "glm4_moe_lite", "kimi_k25", "deepseek_v32", "glm_moe_dsa"}
    if quantised:
        separate |= {"qwen3_5_moe_text", "gemma4_text"}
    laid_out = {}
    for name, values in tensors.items():
        is_stacked = values.dim() == 3 and "experts" in name
        if is_stacked and model_type in separate:
            laid_out |= split_experts(name, values)
        elif is_stacked and model_type == "llama4_text" and quantised:
            laid_out |= split_experts(name, values.transpose(1, 2))
        else:
            laid_out[name] = values
    return {hub_name(model_type, name): values for name, values in laid_out.items()}


def other_tensors(model_type):
    """Something of what a multimodal checkpoint has beside its text model."""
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
