"""Seeded checkpoints, each with the transformers model that holds the same weights in FP32."""

import copy
import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import torch
import transformers
from hub_layout import hub_config, hub_layout, other_tensors
from safetensors.torch import save_file

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_float32_matmul_precision("highest")  # No TF32.

MXFP4 = {
    "quant_method": "mxfp4",
    "modules_to_not_convert": [
        "model.layers.*.self_attn",
        "model.layers.*.mlp.router",
        "model.embed_tokens",
        "lm_head",
    ],
}
INPUTS_FIRST = {"gpt_oss", "llama4_text"}  # Their experts are [experts, inputs, outputs].
NORMS_ADD_ONE = ("qwen3_5", "qwen3_next", "qwen4_exp", "minimax_m3")
FP4_VALUES = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]


def yarn(original_context):
    return {
        "rope_type": "yarn",
        "rope_theta": 150000.0,
        "factor": 32.0,
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "truncate": False,
        "original_max_position_embeddings": original_context,
    }


def llama3_rope(original_context):
    return {
        "rope_type": "llama3",
        "rope_theta": 500000.0,
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": original_context,
    }


def shape(model_type, *, hidden, intermediate, heads, kv_heads, head_size, vocabulary, **more):
    return {
        "model_type": model_type,
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_size,
        "vocab_size": vocabulary,
        "num_hidden_layers": 2,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
        "eos_token_id": 2,
        **more,
    }


SMALL = {
    "gpt_oss_mxfp4": shape(
        "gpt_oss",
        hidden=160,
        intermediate=96,
        heads=8,
        kv_heads=1,
        head_size=64,
        vocabulary=331,
        num_local_experts=8,
        num_experts_per_tok=4,
        sliding_window=11,
        rope_parameters=yarn(128),
        quantization_config=MXFP4,
    ),
    "gpt_oss_bf16": shape(
        "gpt_oss",
        hidden=136,
        intermediate=72,
        heads=4,
        kv_heads=2,
        head_size=32,
        vocabulary=256,
        num_hidden_layers=3,
        num_local_experts=5,
        num_experts_per_tok=2,
        sliding_window=70,
        rope_parameters=yarn(128),
    ),
    "llama_tied": shape(
        "llama",
        hidden=192,
        intermediate=200,
        heads=6,
        kv_heads=2,
        head_size=64,
        vocabulary=301,
        tie_word_embeddings=True,
        rope_parameters={"rope_type": "default", "rope_theta": 100000.0},
    ),
    "llama_biased": shape(
        "llama",
        hidden=104,
        intermediate=168,
        heads=2,
        kv_heads=2,
        head_size=128,
        vocabulary=515,
        attention_bias=True,
        mlp_bias=True,
        rope_parameters=llama3_rope(32),
    ),
    "llama_odd_heads": shape(
        "llama",
        hidden=92,
        intermediate=131,
        heads=4,
        kv_heads=1,
        head_size=48,
        vocabulary=97,
    ),
}

NARROW = {"hidden": 96, "intermediate": 72, "heads": 4, "kv_heads": 2, "vocabulary": 131}
LLAMA4 = {"intermediate_size_mlp": 136, "num_local_experts": 4, "no_rope_layer_interval": 2}

FAMILIES = {
    "qwen2": shape(
        "qwen2",
        **NARROW,
        head_size=32,
        use_sliding_window=True,
        sliding_window=9,
        max_window_layers=1,
    ),
    "qwen3": shape("qwen3", **NARROW, head_size=128, tie_word_embeddings=True),
    "qwen3_moe": shape(
        "qwen3_moe",
        **NARROW,
        head_size=48,
        num_hidden_layers=3,
        num_local_experts=37,
        num_experts_per_tok=8,
        moe_intermediate_size=40,
        norm_topk_prob=False,
        mlp_only_layers=[1],
        attention_bias=True,
    ),
    "mixtral": shape(
        "mixtral",
        **NARROW,
        head_size=32,
        num_local_experts=8,
        num_experts_per_tok=2,
        sliding_window=13,
    ),
    "granite_moe": shape(
        "granitemoe",
        **NARROW | {"hidden": 128},
        head_size=32,
        num_local_experts=10,
        num_experts_per_tok=3,
        tie_word_embeddings=True,
        embedding_multiplier=0.7,
        residual_multiplier=0.4,
        attention_multiplier=0.1,
        logits_scaling=6.0,
        rms_norm_eps=0.05,  # Large enough to be missed.
    ),
    "llama4_scout": shape(
        "llama4_text",
        **NARROW,
        **LLAMA4,
        head_size=64,
        attention_chunk_size=64,
        floor_scale=5,
        attn_scale=0.3,
        rope_parameters=llama3_rope(32),
    ),
    "llama4_maverick": shape(
        "llama4_text",
        **NARROW,
        **LLAMA4,
        head_size=32,
        num_experts_per_tok=2,
        interleave_moe_layer_step=2,
        use_qk_norm=False,
        attention_chunk_size=11,
        attn_temperature_tuning=False,
    ),
}

# The following have their real sizes of heads and states.
GATED = NARROW | {"heads": 2, "kv_heads": 1, "head_size": 256}
QWEN3_5 = {
    "layer_types": ["linear_attention", "full_attention"],
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.25},
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
}
NEMOTRON = {
    "layer_norm_epsilon": 0.02,
    "mamba_num_heads": 4,
    "n_groups": 2,
    "n_routed_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
    "routed_scaling_factor": 1.5,
}
GEMMA4 = {
    "layer_types": ["sliding_attention", "full_attention"],
    "sliding_window": 9,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 8.0,
}


def without_keys(settings, *keys):
    return {key: value for key, value in settings.items() if key not in keys}


def latent_shape(model_type, heads, **more):
    sizes = NARROW | {"heads": heads, "kv_heads": heads, "head_size": 64}
    experts = {"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    return without_keys(shape(model_type, **sizes, **experts, **more), "head_dim")


REAL_HEADS = {
    "qwen3_5_moe": shape(
        "qwen3_5_moe_text",
        **GATED,
        **QWEN3_5,
        linear_num_key_heads=1,
        linear_num_value_heads=2,
        num_experts=6,
        shared_expert_intermediate_size=64,
    ),
    "qwen3_5": shape(
        "qwen3_5_text",
        **GATED | {"heads": 6, "kv_heads": 2},
        **without_keys(QWEN3_5, "num_experts_per_tok", "moe_intermediate_size"),
        linear_num_key_heads=2,
        linear_num_value_heads=6,
        tie_word_embeddings=True,
    ),
    # Its shared expert is not as wide as a whole number of the others.
    "qwen3_next": shape(
        "qwen3_next",
        **GATED,
        **QWEN3_5,
        linear_num_key_heads=2,
        linear_num_value_heads=8,
        num_experts=5,
        shared_expert_intermediate_size=40,
        mlp_only_layers=[1],
    ),
    "nemotron_h": without_keys(
        shape(
            "nemotron_h",
            **NARROW,
            **NEMOTRON,
            head_size=128,
            layers_block_type=["mamba", "moe", "attention"],
            moe_shared_expert_intermediate_size=128,
        ),
        "num_hidden_layers",
        "rms_norm_eps",
    ),
    # A head with a norm of its own would magnify rounding wherever its terms nearly cancel.
    "nemotron_h_latent": without_keys(
        shape(
            "nemotron_h",
            **NARROW,
            **NEMOTRON | {"mamba_num_heads": 6, "n_groups": 3},
            head_size=128,
            layers_block_type=["mamba", "moe", "mlp"],
            moe_shared_expert_intermediate_size=72,
            moe_latent_size=40,
        ),
        "num_hidden_layers",
        "rms_norm_eps",
    ),
    "gemma4": shape(
        "gemma4_text",
        **GATED | {"heads": 4, "kv_heads": 2},
        **GEMMA4,
        attention_k_eq_v=True,
        num_global_key_value_heads=1,
        enable_moe_block=True,
        num_experts=6,
        top_k_experts=2,
        moe_intermediate_size=40,
    ),
    "gemma4_dense": shape("gemma4_text", **GATED, **GEMMA4),
    "minimax_m2": shape(
        "minimax_m2",
        **NARROW,
        head_size=128,
        num_local_experts=6,
        num_experts_per_tok=2,
        bos_token_id=1,
        rope_parameters={"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5},
    ),
    "deepseek_v3": latent_shape(
        "deepseek_v3",
        heads=4,
        q_lora_rank=72,
        first_k_dense_replace=1,
        n_group=4,
        topk_group=2,
        rope_parameters=yarn(128) | {"mscale": 0.5, "mscale_all_dim": 0.3},
        routed_scaling_factor=1.5,
    ),
    # Its heads fill more than one tile of queries.
    "glm4_moe_lite": latent_shape(
        "glm4_moe_lite", heads=20, q_lora_rank=64, attention_bias=True, n_shared_experts=2
    ),
    "kimi_k25": latent_shape(
        "deepseek_v3",
        heads=2,
        q_lora_rank=None,
        first_k_dense_replace=0,
        n_group=1,
        topk_group=1,
        routed_scaling_factor=1.5,
        rope_interleave=False,
        wrapper="kimi_k25",
    ),
}
FAMILIES |= REAL_HEADS
# After a recurrent layer, an FP8 cache's error would be lost in that of BF16 activations.
FOR_CACHES = {"qwen3_5_attention": REAL_HEADS["qwen3_5"] | {"layer_types": ["full_attention"] * 2}}

LONG_AND_FEW_TOKENS = {"max_position_embeddings": 16384, "vocab_size": 4100}
FULL_WIDTH = {
    "gpt_oss_20b": shape(
        "gpt_oss",
        hidden=2880,
        intermediate=2880,
        heads=64,
        kv_heads=8,
        head_size=64,
        vocabulary=201088,
        num_local_experts=32,
        num_experts_per_tok=4,
        sliding_window=128,
        max_position_embeddings=131072,
        rope_parameters=yarn(4096),
        quantization_config=MXFP4,
    ),
    "llama_8b": shape(
        "llama",
        hidden=4096,
        intermediate=14336,
        heads=32,
        kv_heads=8,
        head_size=128,
        vocabulary=128256,
        max_position_embeddings=131072,
        rope_parameters=llama3_rope(8192),
    ),
    # These have fewer experts and tokens than the real ones, for the reference's sake.
    "qwen3_6_35b": FAMILIES["qwen3_5_moe"]
    | {
        "hidden_size": 2048,
        "num_attention_heads": 16,
        "num_key_value_heads": 2,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
        "num_experts": 64,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
        **LONG_AND_FEW_TOKENS,
    },
    "nemotron_3_nano": FAMILIES["nemotron_h"]
    | {
        "hidden_size": 2688,
        "num_attention_heads": 32,
        "mamba_num_heads": 64,
        "n_groups": 8,
        "n_routed_experts": 16,
        "num_experts_per_tok": 6,
        "moe_intermediate_size": 1856,
        "moe_shared_expert_intermediate_size": 3712,
        **LONG_AND_FEW_TOKENS,
    },
    "gemma_4_26b": FAMILIES["gemma4"]
    | {
        "hidden_size": 2816,
        "intermediate_size": 2112,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "num_global_key_value_heads": 2,
        "sliding_window": 1024,
        "num_experts": 16,
        "top_k_experts": 8,
        "moe_intermediate_size": 704,
        **LONG_AND_FEW_TOKENS,
    },
}


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    model: torch.nn.Module

    def tokens(self, count, seed=0):
        generator = torch.Generator().manual_seed(seed)
        return torch.randint(self.model.config.vocab_size, (count,), generator=generator).tolist()


# The states forget over a few tokens in some heads, and over hundreds in others.
MEANS_AND_SPREADS = {
    "forget_gate.A_log": (0.0, 0.4),
    "forget_gate.dt_bias": (-3.0, 2.0),
    "A_log": (-1.5, 1.5),
    "dt_bias": (-1.5, 1.0),
    ".D": (1.0, 0.3),
    "e_score_correction_bias": (0.0, 0.15),
    "per_expert_scale": (1.0, 0.3),
    "layer_scalar": (0.7, 0.05),
    "hc.base": (0.0, 0.5),
    "hc_base": (0.0, 0.5),
    "hc.scale": (1.0, 0.3),
    "hc_scale": (1.0, 0.3),
    "compress_ape": (0.0, 0.5),
    "ngram_embedding.weight": (0.0, 0.5),
}


def mean_and_spread(model_type, name, size):
    """Every part weighs enough to be missed, and some of the experts' values reach the clamp."""
    if model_type == "gemma4_text" and name.endswith("q_norm.weight"):
        return 0.08, 0.02  # Its scores are not divided by anything.
    if model_type == "gemma4_text" and re.search(r"post_\w+norm\.weight", name):
        return 0.4, 0.1  # These set a branch's size, which is less than the residual's.
    if "norm" in name.rpartition(".")[0].rpartition(".")[2]:
        adds_one = model_type.startswith(NORMS_ADD_ONE) and "linear_attn" not in name
        return 1.0 - adds_one, 0.3
    if name.endswith("router.scale"):
        return math.sqrt(size[0]), 0.3 * math.sqrt(size[0])
    for ending, found in MEANS_AND_SPREADS.items():
        if name.endswith(ending):
            return found
    if name.endswith("sinks"):
        return 2.5, 1.0
    if name.endswith("bias"):
        return 0.0, 0.6 if "experts" in name else 0.3
    if name.endswith(("embed_tokens.weight", "embeddings.weight")):
        return 0.0, 1 / math.sqrt(size[1]) if model_type == "gemma4_text" else 0.5
    gain = 1.0
    if model_type == "gpt_oss" and name.endswith("experts.gate_up_proj"):
        gain = 3.0
    if model_type == "gpt_oss" and name.endswith("experts.down_proj"):
        gain = 0.2
    return 0.0, gain / math.sqrt(size[1 if model_type in INPUTS_FIRST else -1])


def random_mxfp4(size, spread, generator):
    """Blocks and scales as the Hub has them, and their values as [experts, inputs, outputs]."""
    experts, inputs, outputs = size
    groups = (experts, outputs, inputs // 32)
    options = {"generator": generator, "device": DEVICE, "dtype": torch.uint8}
    blocks = torch.randint(0, 256, (*groups, 16), **options)
    # Uniform codes under three neighbouring scales have a spread of 3.9 times the middle one.
    middle = 127 + round(math.log2(spread / 3.9))
    scales = torch.randint(middle - 1, middle + 2, groups, **options)
    codes = torch.stack([blocks & 15, blocks >> 4], dim=-1).reshape(*groups, 32)
    table = torch.tensor(FP4_VALUES, device=DEVICE)
    values = torch.empty(codes.shape, device=DEVICE)
    for expert in range(experts):  # All at once, the indices would take twice the values' memory.
        values[expert] = table[codes[expert].int()]
    values *= torch.exp2(scales.float() - 127)[..., None]
    return blocks, scales, values.reshape(experts, outputs, inputs).transpose(1, 2)


@torch.no_grad()
def fill(model, quantised, seed, dtype=torch.bfloat16):
    """Gives the model random weights, and returns the tensors of its checkpoint."""
    generator = torch.Generator(DEVICE).manual_seed(seed)
    tensors = {}
    buffers = [pair for pair in model.named_buffers() if pair[0].endswith(tuple(MEANS_AND_SPREADS))]
    for name, parameter in [*model.named_parameters(), *buffers]:
        mean, spread = mean_and_spread(model.config.model_type, name, parameter.shape)
        if quantised and parameter.dim() == 3:
            blocks, scales, values = random_mxfp4(parameter.shape, spread, generator)
            tensors[f"{name}_blocks"] = blocks.cpu()
            tensors[f"{name}_scales"] = scales.cpu()
        else:
            values = parameter.normal_(mean, spread, generator=generator).to(dtype)
            tensors[name] = values.cpu()
        parameter.copy_(values)
    for name, table in model.named_buffers():
        if name.endswith("tid2eid"):
            experts = model.config.n_routed_experts
            ranks = torch.rand(len(table), experts, generator=generator, device=DEVICE)
            table.copy_(ranks.topk(table.shape[1]).indices)
        if table.dtype == torch.int64:
            tensors[name] = table.cpu()
    return tensors


@torch.no_grad()
def quantise(tensors, own_weights, quantisers):
    """Replaces modules' weights, in the checkpoint's tensors and in the model's own."""
    for name, weight in own_weights.items():
        module = name.removesuffix(".weight")
        found = (writer for pattern, writer in quantisers.items() if re.search(pattern, module))
        if weight.dim() == 2 and (writer := next(found, None)):
            written, values = writer(tensors.pop(name).float())
            tensors |= {f"{module}.{suffix}": stored for suffix, stored in written.items()}
            weight.copy_(values)


class WithHead(torch.nn.Module):
    """For a text model that transformers has only within a multimodal one."""

    def __init__(self, config, **options):
        super().__init__()
        self.model = transformers.AutoModel.from_config(config, **options)
        self.lm_head = torch.nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        self.config, self.device = config, self.model.device

    def forward(self, ids, **options):
        return SimpleNamespace(logits=self.lm_head(self.model(ids, **options).last_hidden_state))


def new_model(config):
    has_own_head = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    build = transformers.AutoModelForCausalLM.from_config if has_own_head else WithHead
    with torch.device(DEVICE):
        model = build(
            config, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
        )
    for module in model.modules():
        if hasattr(module, "time_step_limit"):
            module.time_step_limit = (0, math.inf)  # transformers has a floor that the model lacks.
        if hasattr(module, "embed_scale"):
            module.embed_scale = module.embed_scale.bfloat16().float()  # As the model was trained.
    return model


def make(settings, folder, seed=0, dtype="bfloat16"):
    settings = dict(settings)
    quantisation = settings.pop("quantization_config", None)
    quantisers = settings.pop("quantisers", {})
    if described := settings.pop("hf_quant_config", None):
        (folder / "hf_quant_config.json").write_text(json.dumps(described))
    wrapper = settings.pop("wrapper", None)
    further_tensors = settings.pop("further_tensors", {})
    is_published = settings.pop("published", False)
    config = transformers.AutoConfig.for_model(**copy.deepcopy(settings))
    layout = wrapper or config.model_type
    model = new_model(config)
    tensors = fill(model, quantisation and not quantisers, seed, getattr(torch, dtype))
    tensors = hub_layout(layout, tensors, bool(quantisers))
    if quantisers:
        own_weights = {name: parameter.data for name, parameter in model.named_parameters()}
        quantise(tensors, hub_layout(layout, own_weights, True), quantisers)
    tensors |= other_tensors(layout) | further_tensors
    tensors = {name: values.contiguous() for name, values in tensors.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})

    written = settings if is_published else json.loads(config.to_json_string())
    written |= {"architectures": [type(model).__name__], "dtype": dtype}
    if quantisation:
        written["quantization_config"] = quantisation
    (folder / "config.json").write_text(json.dumps(hub_config(layout, written), indent=2))
    return Checkpoint(folder, model.eval())
