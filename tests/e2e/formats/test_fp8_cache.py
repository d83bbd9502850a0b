"""--kv fp8. A plan's error against FP32 is held against that of a reference with the same cache."""

import json
import sys
from functools import partial

import pytest
import torch
from feeding_modes import buckets
from logit_rule import errors, reference_logits, score
from programs import BACKENDS, run
from quantised_activations import fp8_static
from ranks import SPLITS, on_ranks
from tensor_edits import changed_copy, put

ERROR_RATIO = 1.5
FP8 = ("--kv", "fp8")


def hadamard(size):
    """The identity for a size that is no power of two."""
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1, 1], [1, -1]]) / 2**0.5, matrix)
    return matrix if len(matrix) == size else torch.eye(size)


def round_the_cache(monkeypatch, model, key_scale=1, value_scale=1):
    family = sys.modules[type(model).__module__]
    attend = family.eager_attention_forward
    kinds = getattr(model.config, "layer_types", None)

    def attend_to_codes(layer, query, key, value, *more, **options):
        if not kinds or kinds[layer.layer_idx] in ("full_attention", "attention"):
            spread = hadamard(key.shape[-1]).to(key.device)
            key = fp8_static(key @ spread, 2 * key_scale) @ spread
            value = fp8_static(value, value_scale)
        return attend(layer, query, key, value, *more, **options)

    monkeypatch.setattr(family, "eager_attention_forward", attend_to_codes)


def check_against_reference(plan, checkpoint, monkeypatch, count, **scales):
    tokens = checkpoint.tokens(count)
    scores = score(plan, tokens, prefill=count - 5)
    # The routers' inputs are as far off as the rest, so ties need not be near.
    follow = partial(reference_logits, checkpoint.model, tokens, scores.routing[0], near_tie=2)
    exact = follow()
    round_the_cache(monkeypatch, checkpoint.model, **scales)
    ours, theirs = errors(scores.logits[0], exact), errors(follow(), exact)
    for share in (0.5, 0.95):
        ratio = ours.quantile(share) / theirs.quantile(share)
        print(f"{ours.quantile(share):.4f} at {share}, a ratio of {ratio:.2f}")
        assert 1 / ERROR_RATIO <= ratio <= ERROR_RATIO
    assert ours[-5:].max() <= ERROR_RATIO * theirs.max(), "a decode step is further off"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gpt_oss_mxfp4", ()),
        ("llama_biased", ()),
        ("llama_odd_heads", ()),
        ("llama_tied", ("--no-fuse",)),
        ("qwen3", ()),
        ("qwen3_5_attention", ()),
        ("gemma4_dense", ()),
        ("llama_tied", SPLITS["tp2"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "".join(map(str, value)),
)
@pytest.mark.backends("cpu", "sim_90", "sim_80", "gpu", "gpu_80")
@pytest.mark.meaningless(when=lambda backend, options: backend.name == "cpu" and options)
@pytest.mark.simulated_in_sweep(
    unless=lambda backend, name: (backend.name, name) == ("sim_80", "gemma4_dense")
)
def test_a_model_is_as_far_off_as_a_reference_with_the_same_cache(
    backend, name, options, small_checkpoint, tmp_path, monkeypatch
):
    checkpoint = small_checkpoint(name)
    plan = backend.compile(checkpoint.folder, tmp_path, *FP8, *options, *buckets(backend))
    plan = on_ranks(backend, plan)
    # Hopper's ring of tiles goes round only after 384 keys, and one model shows that in simulation.
    is_long = not backend.simulated or (backend.name, name) == ("sim_90", "qwen3")
    check_against_reference(plan, checkpoint, monkeypatch, 600 if is_long else 70)
    if not backend.simulated and not plan.options:
        plan.run(command="verify")


def with_scales(checkpoint, folder, key_name, value_name, key_scale, value_scale):
    def change(tensors):
        for layer in range(checkpoint.model.config.num_hidden_layers):
            start = f"model.layers.{layer}.self_attn."
            put(start + key_name, torch.tensor(key_scale))(tensors)
            put(start + value_name, torch.tensor(value_scale))(tensors)

    return changed_copy(checkpoint, folder, change)


@pytest.mark.parametrize(
    "names",
    [("k_scale", "v_scale"), ("k_proj.k_scale", "v_proj.v_scale")],
    ids=["plain", "modelopt"],
)
@pytest.mark.backends("cpu", "gpu")
def test_the_checkpoints_scales_are_used(backend, names, small_checkpoint, tmp_path, monkeypatch):
    """These are so small that most keys and values saturate, which no other scales would give."""
    checkpoint = small_checkpoint("llama_tied")
    model = with_scales(checkpoint, tmp_path, *names, [[0.001], [0.003]], 0.002)
    plan = backend.compile(model, tmp_path, *FP8, *buckets(backend))
    check_against_reference(plan, checkpoint, monkeypatch, 100, key_scale=0.003, value_scale=0.002)


def refusal(model, folder):
    result = run("moec", "compile", model, "-o", folder / "p", "--target", "cpu", *FP8, check=False)
    assert result.returncode == 1
    return result.stderr


@pytest.mark.parametrize("scale", [0.0, -1.0, torch.inf, torch.nan])
def test_a_damaged_scale_is_refused_by_name(scale, small_checkpoint, tmp_path):
    model = with_scales(small_checkpoint("llama_tied"), tmp_path, "k_scale", "v_scale", 1.0, scale)
    assert "tensor model.layers.0.self_attn.v_scale is damaged" in refusal(model, tmp_path)


def test_a_model_without_full_attention_is_refused_with_what_it_has(small_checkpoint, tmp_path):
    assert "only sliding or chunked windows" in refusal(
        small_checkpoint("mixtral").folder, tmp_path
    )
    assert "only recurrent states" in refusal(
        small_checkpoint("nemotron_h_latent").folder, tmp_path
    )


def test_a_token_takes_half_the_bytes_and_bf16_is_the_default(small_checkpoint, tmp_path):
    model = small_checkpoint("gpt_oss_mxfp4").folder

    def token_bytes(*options):
        answer = run("moec", "fit", model, "--target", "cpu", "--memory", "1G", "--json", *options)
        return json.loads(answer.stdout)["kv_bytes_per_token"]

    assert 2 * token_bytes(*FP8) == token_bytes() > 0
    usual = BACKENDS["cpu"].compile(model, tmp_path).path.read_bytes()
    assert BACKENDS["cpu"].compile(model, tmp_path, "--kv", "bf16").path.read_bytes() == usual
