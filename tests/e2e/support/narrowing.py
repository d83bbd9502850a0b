"""Rounds weights as the compiler does for --quantise and for drafts."""

import copy
import dataclasses
import re

import torch
from checkpoints import INPUTS_FIRST

ROUTERS = r"router|weights_proj|\.gate\.weight|shared_expert_gate|in_proj_(a|b|ba)\."
# The shared ones here have the routed ones' format.
EXPERTS = r"\.experts\.|shared_experts?\."


def scale_for(steps):
    """The least BF16 number that is no smaller."""
    steps = steps.clamp(min=2.0**-126)
    nearest = steps.bfloat16()
    return (nearest.view(torch.int16) + (nearest.float() < steps)).view(torch.bfloat16).float()


def int8_group(weights):
    scale = scale_for(weights.abs().amax(-1, keepdim=True) / 127)
    return (weights / scale).round() * scale


def int4_group(weights):
    above = weights.amax(-1, keepdim=True).clamp(min=0)
    below = -weights.amin(-1, keepdim=True).clamp(max=0)
    scale = scale_for(above / 15 + below / 15)
    zero = (below / scale).round()
    return (((weights / scale).round() + zero).clamp(max=15) - zero) * scale


def rounded(weights, bits):
    """On a GPU, torch divides by a number through its inverse, which would tip some scales."""
    columns, group = (64, int8_group) if bits == 8 else (32, int4_group)
    parts = weights.bfloat16().float().cpu().split(columns, -1)
    return torch.cat([group(part) for part in parts], -1).to(weights.device)


def rounded_alike(backend, checkpoint, dense=None, experts=None):
    """On CUDA targets, a dequantised weight is a BF16 number."""
    precision = torch.float32 if backend.name == "cpu" else torch.bfloat16
    model = copy.deepcopy(checkpoint.model)
    head = model.get_output_embeddings()
    head.weight = torch.nn.Parameter(head.weight.clone())  # A tied embedding keeps its bits.
    for name, weights in model.named_parameters():
        is_matrix = weights.dim() > 1 and not re.search("embed|conv1d|kv_b_proj|bias$", name)
        bits = experts if re.search(EXPERTS, name) else dense
        if not is_matrix or not bits or re.search(ROUTERS, name):
            continue
        is_turned = weights.dim() == 3 and model.config.model_type in INPUTS_FIRST
        view = weights.data.mT if is_turned else weights.data
        view.copy_(rounded(view, bits).to(precision))
    return dataclasses.replace(checkpoint, model=model)
