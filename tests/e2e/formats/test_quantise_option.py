"""--quantise: a plan meets the logit rule against a reference whose weights are rounded alike."""

import json
import re

import pytest
from feeding_modes import buckets, check_mode
from narrowing import rounded_alike
from programs import BACKENDS, run
from ranks import SPLITS, on_ranks


def formats_of(folder):
    """The formats of the first layer's matrices, and of the two tables, by their modules' names."""
    found = re.findall(r"@(\S+?):(\w+)\[", (folder / "dump/0-model.ir").read_text())
    return {re.sub(r".*layers\.\d+\.|\.weight$", "", name): kind for name, kind in found}


@pytest.mark.parametrize(
    ("name", "wishes"),
    [
        ("gpt_oss_mxfp4", {"dense": 8}),
        ("gpt_oss_bf16", {"dense": 8, "experts": 8}),
        ("llama_tied", {"dense": 8}),
        ("qwen3_5_moe", {"dense": 8, "experts": 4}),
        ("qwen3_next", {"dense": 8}),
        ("nemotron_h", {"experts": 8}),
        ("fp8_block_moe", {"experts": 4}),
    ],
)
@pytest.mark.simulated_in_sweep(
    unless=lambda backend, name: (backend.name, name) == ("sim_90", "gpt_oss_bf16")
)
def test_a_model_meets_the_logit_rule_on_its_rounded_weights(
    backend, name, wishes, small_checkpoint, tmp_path
):
    checkpoint = small_checkpoint(name)
    option = ",".join(f"{kind}={bits}" for kind, bits in wishes.items())
    options = ("--quantise", option, "--activations", 16, *buckets(backend))
    plan = backend.compile(checkpoint.folder, tmp_path, *options)
    reference = rounded_alike(backend, checkpoint, **wishes)
    check_mode(backend, plan, reference, "batch", f"{name}, {option}")
    if not backend.simulated:
        check_mode(backend, plan, reference, "mix", f"{name}, {option}")
        plan.run(command="verify")


@pytest.mark.backends("gpu", "sim_90")
@pytest.mark.simulated_in_sweep
def test_ranks_cut_the_rounded_matrices(backend, small_checkpoint, tmp_path):
    checkpoint = small_checkpoint("llama_tied")
    options = ("--quantise", "dense=8", *SPLITS["tp2"], *buckets(backend))
    plan = on_ranks(backend, backend.compile(checkpoint.folder, tmp_path, *options))
    check_mode(backend, plan, rounded_alike(backend, checkpoint, dense=8), "batch", "two ranks")


def compile_with_dump(model, folder, option):
    options = ("--target", "cpu", "--dump", folder / "dump", "--quantise", option)
    return run("moec", "compile", model, "-o", folder / "model.plan", *options).stderr


def test_routers_and_the_embedding_keep_their_bits_and_a_shared_expert_follows_the_routed(
    small_checkpoint, tmp_path
):
    messages = compile_with_dump(small_checkpoint("qwen3_5_moe").folder, tmp_path, "dense=8")
    formats = formats_of(tmp_path)
    assert "--quantise rounds the dense matrices to 8 bits" in messages
    assert {formats[name] for name in ("lm_head", "self_attn.o_proj", "linear_attn.in_proj_z")} == {
        "int8"
    }
    kept = (
        "mlp.gate",
        "mlp.shared_expert_gate",
        "linear_attn.in_proj_a",
        "mlp.shared_expert.up_proj",
    )
    assert {formats[name] for name in kept} == {"bf16"}
    assert [kind for name, kind in formats.items() if "embed" in name] == ["bf16"]


def test_matrices_that_are_no_wider_are_left_as_they_are(small_checkpoint, tmp_path):
    model = small_checkpoint("gpt_oss_mxfp4").folder
    assert "finds no experts of more than 4 bits" in compile_with_dump(model, tmp_path, "experts=4")
    asked = (tmp_path / "model.plan").read_bytes()
    assert BACKENDS["cpu"].compile(model, tmp_path).path.read_bytes() == asked


def test_fit_counts_what_the_plan_holds(small_checkpoint, tmp_path):
    model = small_checkpoint("mixtral").folder
    options = ("--quantize", "experts=8", "--quantise", "dense=8")
    answer = run("moec", "fit", model, "--target", "cpu", "--memory", "1G", "--json", *options)
    weight_bytes = json.loads(answer.stdout)["weight_bytes"]
    assert (
        BACKENDS["cpu"].compile(model, tmp_path, *options).inspect()["weight_bytes"] == weight_bytes
    )
    assert weight_bytes < 0.7 * BACKENDS["cpu"].compile(model, tmp_path).inspect()["weight_bytes"]


@pytest.mark.parametrize("text", ["8", "dense=4", "dense=8,", "experts=8,experts=4", "dense=80"])
def test_other_wishes_are_refused_with_those_that_exist(text):
    result = run("moec", "compile", "any", "--dry-run", "--quantise", text, check=False)
    assert result.returncode == 2
    assert "--quantise takes dense=8, one of experts=8 and experts=4" in result.stderr
