"""For a few rows a router's logits are summed in fixed point, before the norm has divided them."""

import copy
import re

import pytest
import torch
from checkpoints import Checkpoint
from feeding_modes import buckets, check_mode
from tensor_edits import changed_copy

WRITES_RESIDUAL = re.compile(r"embed_tokens|o_proj|out_proj|down_proj")


def with_scaled_residual(checkpoint, folder, factor):
    @torch.no_grad()
    def scale(tensors):
        for name in filter(WRITES_RESIDUAL.search, tensors):
            tensors[name] *= factor

    model = copy.deepcopy(checkpoint.model)
    scale(dict(model.named_parameters()))
    return Checkpoint(changed_copy(checkpoint, folder, scale), model)


@pytest.mark.backends("sim_90", "gpu")
@pytest.mark.parametrize("factor", [2**-7, 2**18], ids=["small", "large"])
@pytest.mark.parametrize(
    ("name", "moe_backend"), [("gpt_oss_bf16", "grouped"), ("qwen3_5_moe", "stream")]
)
@pytest.mark.simulated_in_sweep(unless=lambda name: name == "gpt_oss_bf16")
def test_a_residual_of_any_size_is_routed_right(
    backend, name, moe_backend, factor, small_checkpoint, tmp_path
):
    checkpoint = with_scaled_residual(small_checkpoint(name), tmp_path, factor)
    options = (*buckets(backend), "--moe-backend", moe_backend)
    plan = backend.compile(checkpoint.folder, tmp_path, *options)
    assert "matvec_router" not in {kernel["name"] for kernel in plan.inspect()["kernels"]}
    check_mode(backend, plan, checkpoint, "batch", f"{name} times {factor}")
