"""Seeded draft models: their files, and references in torch that are rounded as moec rounds them.

Row i of a reference reads a hidden state of token i and the id of token i + 1. It gives the logits
of token i + 2, and the hidden state from which the next draft goes on.
"""

import json
import math
from dataclasses import dataclass, field

import checkpoints
import torch
from checkpoints import DEVICE
from narrowing import rounded, rounded_alike
from safetensors.torch import load_file, save_file
from sparse_models import SPARSE
from torch.nn.functional import scaled_dot_product_attention, silu

WIDTH, VOCABULARY, LAYERS = 128, 131, 8
HEADS, KV_HEADS, HEAD_SIZE, INTERMEDIATE = 4, 2, 64, 192
THETA, EPSILON = 500.0, 0.02  # Both are unlike the target's.
EAGLE_TARGET = checkpoints.shape(
    "qwen2",
    **checkpoints.NARROW | {"hidden": WIDTH, "vocabulary": VOCABULARY},
    head_size=32,
    num_hidden_layers=LAYERS,
    use_sliding_window=True,
    sliding_window=9,
    max_window_layers=4,
)


@dataclass(frozen=True)
class EagleVariant:
    config: dict  # What its config.json has beside the layer's sizes.
    boundaries: tuple  # How many of the target's layers come before each of its inputs.
    flags: set = field(default_factory=set)
    own_tables: tuple = ("embed_tokens", "lm_head")
    vocabulary: int = VOCABULARY
    layers: tuple = ("layers.0",)
    layer_type: str = "llama"


FLAT = {"architectures": ["LlamaForCausalLMEagle3"]}
SPECULATORS = {"speculators_model_type": "eagle3"}
IDS = "eagle_aux_hidden_state_layer_ids"
EAGLE_VARIANTS = {
    "specforge": EagleVariant(FLAT, (2, 4, 5), vocabulary=64, layers=("midlayer",)),
    "nvidia": EagleVariant(
        FLAT | {"eagle_config": {IDS: [0, 3, 6]}, "draft_vocab_size": None},
        (1, 4, 7),
        own_tables=(),
    ),
    "nvidia_v3": EagleVariant(
        FLAT | {"eagle_config": {IDS: [3, 6, 8], "norm_before_fc": True}},
        (3, 6, 8),
        {"norm_before_fc"},
    ),
    "nvidia_short": EagleVariant(FLAT | {"eagle_config": {"use_aux_hidden_state": False}}, ()),
    "speculators": EagleVariant(
        SPECULATORS | {IDS: [7, 0, 3]},
        (0, 3, 7),
        {"norm_before_residual"},
        own_tables=("lm_head",),
        vocabulary=48,
        layer_type="qwen3",
    ),
    "3.1": EagleVariant(
        FLAT | {"fc_norm": True, "norm_output": True},
        (2, 4, 5),
        {"fc_norm", "norm_output"},
        layers=("layers.0", "layers.1"),
    ),
}


def layer_shapes(variant, layer):
    is_first = layer == variant.layers[0]
    inputs = WIDTH * (2 if is_first else 1)
    shapes = {
        "input_layernorm": (WIDTH,),
        "post_attention_layernorm": (WIDTH,),
        "self_attn.q_proj": (HEADS * HEAD_SIZE, inputs),
        "self_attn.k_proj": (KV_HEADS * HEAD_SIZE, inputs),
        "self_attn.v_proj": (KV_HEADS * HEAD_SIZE, inputs),
        "self_attn.o_proj": (WIDTH, HEADS * HEAD_SIZE),
        "mlp.gate_proj": (INTERMEDIATE, WIDTH),
        "mlp.up_proj": (INTERMEDIATE, WIDTH),
        "mlp.down_proj": (WIDTH, INTERMEDIATE),
    }
    if is_first:
        shapes["hidden_norm"] = (WIDTH,)
    if variant.layer_type == "qwen3":
        shapes |= {"self_attn.q_norm": (HEAD_SIZE,), "self_attn.k_norm": (HEAD_SIZE,)}
    return {f"{layer}.{name}": size for name, size in shapes.items()}


def eagle_shapes(variant):
    tables = {"embed_tokens": (VOCABULARY, WIDTH), "lm_head": (variant.vocabulary, WIDTH)}
    shapes = {"norm": (WIDTH,)} | {name: tables[name] for name in variant.own_tables}
    parts = len(variant.boundaries)
    if parts:
        shapes["fc"] = (WIDTH, parts * WIDTH)
    if "norm_before_fc" in variant.flags:
        shapes["input_norm"] = (parts * WIDTH,)
    if "fc_norm" in variant.flags:
        shapes |= {f"fc_norm.{part}": (WIDTH,) for part in range(parts)}
    for layer in variant.layers:
        shapes |= layer_shapes(variant, layer)
    return shapes


def random_weights(shapes, generator):
    def draw(size):
        values = torch.randn(size, generator=generator)
        return (1 + 0.3 * values if len(size) == 1 else values / math.sqrt(size[1])).bfloat16()

    return {name: draw(size) for name, size in shapes.items()}


def eagle_config(variant):
    layer = checkpoints.shape(
        variant.layer_type,
        hidden=WIDTH,
        intermediate=INTERMEDIATE,
        heads=HEADS,
        kv_heads=KV_HEADS,
        head_size=HEAD_SIZE,
        vocabulary=VOCABULARY,
        num_hidden_layers=len(variant.layers),
        max_position_embeddings=16,  # It must not limit anything.
        rms_norm_eps=EPSILON,
        rope_theta=THETA,
    )
    is_nested = "speculators_model_type" in variant.config
    config = {"transformer_layer_config": layer} if is_nested else layer
    return config | {"draft_vocab_size": variant.vocabulary} | variant.config


def rms_norm(values, weight, epsilon):
    return values * (values.square().mean(-1, keepdim=True) + epsilon).rsqrt() * weight


def rotate(heads):
    speeds = THETA ** -(torch.arange(0, HEAD_SIZE, 2, device=DEVICE) / HEAD_SIZE)
    angles = torch.arange(heads.shape[-2], device=DEVICE)[:, None] * speeds
    low, high = heads.chunk(2, -1)
    return torch.cat(
        [low * angles.cos() - high * angles.sin(), high * angles.cos() + low * angles.sin()], -1
    )


def narrowed(backend, name, weights):
    weights = weights.float().to(DEVICE)
    if weights.dim() == 1 or name == "embed_tokens":
        return weights
    weights = rounded(weights, 4 if name == "lm_head" else 8)
    return weights if backend.name == "cpu" else weights.bfloat16().float()


def target_tables(model):
    return {
        "embed_tokens": model.get_input_embeddings().weight,
        "lm_head": model.get_output_embeddings().weight,
    }


class Eagle:
    def __init__(self, variant, target, folder, backend):
        generator = torch.Generator().manual_seed(1)
        stored = random_weights(eagle_shapes(variant), generator)
        kept = torch.randperm(VOCABULARY, generator=generator)[: variant.vocabulary].sort().values
        tensors = {f"{name}.weight": values for name, values in stored.items()}
        if variant.vocabulary < VOCABULARY:
            tensors["d2t"] = kept - torch.arange(variant.vocabulary)
            tensors["t2d"] = torch.isin(torch.arange(VOCABULARY), kept)
        save_file(tensors, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(eagle_config(variant)))
        self.variant, self.target, self.token_ids = variant, target, kept.tolist()
        self.compiled = (target.folder, "--draft", folder)
        weights = target_tables(target.model) | stored
        self.weights = {name: narrowed(backend, name, values) for name, values in weights.items()}

    def norm(self, values, name):
        return rms_norm(values, self.weights[name], EPSILON)

    def true_states(self, tokens):
        body = self.target.model.model
        residuals = [body.embed_tokens(tokens)]
        hooks = [
            layer.register_forward_hook(lambda _layer, _inputs, output: residuals.append(output[0]))
            for layer in body.layers
        ]
        final = body(tokens[None], use_cache=False).last_hidden_state[0]
        for hook in hooks:
            hook.remove()
        parts = [residuals[boundary] for boundary in self.variant.boundaries]
        if "fc_norm" in self.variant.flags:
            parts = [self.norm(part, f"fc_norm.{index}") for index, part in enumerate(parts)]
        if "norm_before_fc" in self.variant.flags:
            parts = [self.norm(torch.cat(parts, -1), "input_norm")]
        return torch.cat(parts, -1) @ self.weights["fc"].T if parts else final

    def attend(self, inputs, layer):
        def heads(letter):
            values = inputs @ self.weights[f"{layer}.self_attn.{letter}_proj"].T
            values = values.unflatten(-1, (-1, HEAD_SIZE)).transpose(0, 1)
            norm = f"{layer}.self_attn.{letter}_norm"
            return self.norm(values, norm) if norm in self.weights else values

        mixed = scaled_dot_product_attention(
            rotate(heads("q")), rotate(heads("k")), heads("v"), is_causal=True, enable_gqa=True
        )
        return mixed.transpose(0, 1).flatten(1) @ self.weights[f"{layer}.self_attn.o_proj"].T

    def feed_forward(self, residual, layer):
        normed = self.norm(residual, f"{layer}.post_attention_layernorm")
        gate, up, down = (
            self.weights[f"{layer}.mlp.{name}_proj"].T for name in ("gate", "up", "down")
        )
        return residual + (silu(normed @ gate) * (normed @ up)) @ down

    def run(self, states, tokens):
        first, *others = self.variant.layers
        embedded = self.norm(self.weights["embed_tokens"][tokens], f"{first}.input_layernorm")
        normed = self.norm(states, f"{first}.hidden_norm")
        residual = normed if "norm_before_residual" in self.variant.flags else states
        residual = residual + self.attend(torch.cat([embedded, normed], -1), first)
        residual = self.feed_forward(residual, first)
        for layer in others:
            residual = residual + self.attend(
                self.norm(residual, f"{layer}.input_layernorm"), layer
            )
            residual = self.feed_forward(residual, layer)
        output = self.norm(residual, "norm")
        return output @ self.weights[
            "lm_head"
        ].T, output if "norm_output" in self.variant.flags else residual


@dataclass(frozen=True)
class MtpVariant:
    target: dict
    layers: dict  # What makes the target's settings those of a model of the head's layers alone.
    inputs: tuple  # The names of the embedding's norm, the state's norm and the projection.
    renamed: dict  # From that model's tensors to the head's.
    norm_offset: int = 0
    prefix: str = "mtp."


QWEN_HEAD = {
    "layers": {"layer_types": ["full_attention"], "num_hidden_layers": 1},
    "inputs": ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "fc"),
    "renamed": {"model.language_model.": "mtp."},
    "norm_offset": 1,
}
FURTHER_LAYER = {
    "inputs": ("enorm", "hnorm", "eh_proj"),
    "renamed": {
        "model.layers.0.": "model.layers.2.",
        "model.norm": "model.layers.2.shared_head.norm",
    },
    "prefix": "model.layers.2.",
}
WIDER = {"hidden_size": WIDTH}
# Every token takes all experts, so that no routing can flip.
MTP_VARIANTS = {
    "qwen3_5": MtpVariant(
        checkpoints.FAMILIES["qwen3_5"]
        | WIDER
        | {"intermediate_size": 64, "mtp_num_hidden_layers": 1},
        **QWEN_HEAD,
    ),
    "qwen3_5_moe": MtpVariant(
        checkpoints.FAMILIES["qwen3_5_moe"] | WIDER | {"num_experts": 2}, **QWEN_HEAD
    ),
    "qwen3_next": MtpVariant(
        checkpoints.FAMILIES["qwen3_next"]
        | WIDER
        | {"num_experts": 2, "shared_expert_intermediate_size": 64, "mlp_only_layers": []},
        **QWEN_HEAD | {"renamed": {"model.": "mtp."}},
    ),
    "nemotron_h": MtpVariant(
        checkpoints.FAMILIES["nemotron_h"] | WIDER | {"n_routed_experts": 2},
        {"layers_block_type": ["attention", "moe"]},
        ("layers.0.enorm", "layers.0.hnorm", "layers.0.eh_proj"),
        {"backbone.norm_f": "mtp.layers.1.final_layernorm", "backbone.": "mtp."},
    ),
    "deepseek_v3": MtpVariant(
        checkpoints.FAMILIES["deepseek_v3"]
        | WIDER
        | {"n_routed_experts": 2, "n_group": 1, "topk_group": 1},
        {"num_hidden_layers": 1, "first_k_dense_replace": 0},
        **FURTHER_LAYER,
    ),
    # Its indexer keeps every key, so that no choice can flip either.
    "deepseek_v32": MtpVariant(
        SPARSE["deepseek_v32"] | WIDER | {"n_routed_experts": 2, "index_topk": 160},
        {"num_hidden_layers": 1, "first_k_dense_replace": 0},
        **FURTHER_LAYER,
    ),
    "glm_moe_dsa": MtpVariant(
        SPARSE["glm_moe_dsa"]
        | WIDER
        | {"n_routed_experts": 2, "index_topk": 160, "num_hidden_layers": 2}
        | {"indexer_types": ["full", "shared"]},
        {"num_hidden_layers": 1, "mlp_layer_types": ["sparse"], "indexer_types": ["full"]},
        **FURTHER_LAYER,
    ),
    "glm4_moe_lite": MtpVariant(
        checkpoints.FAMILIES["glm4_moe_lite"] | WIDER | {"n_routed_experts": 2},
        {"num_hidden_layers": 1, "mlp_layer_types": ["sparse"]},
        **FURTHER_LAYER,
    ),
}


class Mtp:
    """Its layers are transformers' own."""

    def __init__(self, variant, folder, backend):
        (folder / "head").mkdir()
        self.target = checkpoints.make(variant.target, folder)
        layers = checkpoints.make(variant.target | variant.layers, folder / "head", seed=1)
        shapes = dict(zip(variant.inputs, [(WIDTH,), (WIDTH,), (WIDTH, 2 * WIDTH)], strict=True))
        inputs = random_weights(shapes, torch.Generator().manual_seed(1))
        tensors = load_file(folder / "model.safetensors")
        tensors |= {f"{variant.prefix}{name}.weight": values for name, values in inputs.items()}
        for name, values in load_file(layers.folder / "model.safetensors").items():
            for own, stored in variant.renamed.items():
                name = name.replace(own, stored)
            if name.startswith(variant.prefix) and ".embed" not in name:
                tensors[name] = values
        save_file(
            {name: values.clone() for name, values in tensors.items()}, folder / "model.safetensors"
        )
        self.compiled = (folder,)
        self.token_ids = list(range(VOCABULARY))
        self.layers = rounded_alike(backend, layers, dense=8, experts=8).model.base_model
        self.inputs = [narrowed(backend, *pair) for pair in inputs.items()]
        self.tables = [
            narrowed(backend, *pair) for pair in target_tables(self.target.model).items()
        ]
        self.norm_offset = variant.norm_offset
        self.epsilon = variant.target.get("rms_norm_eps") or variant.target["layer_norm_epsilon"]

    def true_states(self, tokens):
        return self.target.model.base_model(tokens[None], use_cache=False).last_hidden_state[0]

    def run(self, states, tokens):
        (embedding, head), (*norms, projection) = self.tables, self.inputs
        parts = zip((embedding[tokens], states), norms, strict=True)
        normed = [rms_norm(part, norm + self.norm_offset, self.epsilon) for part, norm in parts]
        joined = torch.cat(normed, -1) @ projection.T
        output = self.layers(inputs_embeds=joined[None], use_cache=False).last_hidden_state[0]
        return output @ head.T, output
