"""Every usual bucket of the real models compiles, within its target's limits and without spills."""

import json
import shutil

import pytest
from programs import BACKENDS, run

MODELS = ["gpt-oss-20b", "gpt-oss-120b", "llama-3.1-8b"]
OTHER_MODELS = [
    "llama-4-maverick-17b-128e-instruct-fp8",
    "llama-4-scout-17b-16e-instruct",
    "mixtral-8x7b",
    "qwen3-0.6b",
    "qwen3-235b-a22b-nvfp4",
    "qwen3-30b-a3b",
    "qwen3-30b-a3b-fp8",
    "qwen3-30b-a3b-nvfp4",
    "qwen3-32b",
    "qwen3-32b-awq",
]
TARGETS = [f"sm_{number}" for number in (80, 86, 87, 89, 90, 100, 103, 110, 120, 121)]


def check_spills(source, folder, target, *options):
    if reason := BACKENDS["sim_90"].why_not():
        pytest.skip(reason)
    config = json.loads((source / "config.json").read_text())
    # The real vocabulary, and Llama 4's real number of experts, would only add gigabytes to write.
    config.get("text_config", config)["vocab_size"] = 20000
    config.get("text_config", {})["num_local_experts"] = 2
    (folder / "config.json").write_text(json.dumps(config))
    if (source / "hf_quant_config.json").exists():
        shutil.copy(source / "hf_quant_config.json", folder)
    plan = folder / "model.plan"
    options = ("--weights", "random", "--layers", 2, "--target", target, *options)
    run("moec", "compile", folder, "-o", plan, *options)
    kernels = json.loads(run("moec", "inspect", plan, "--json").stdout)["kernels"]
    plan.unlink()
    assert kernels
    assert [kernel["name"] for kernel in kernels if kernel["spill_bytes"]] == []


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("model", MODELS)
def test_no_kernel_spills(model, target, shared_models, tmp_path, sweep):
    if not sweep and (model, target) != ("gpt-oss-20b", "sm_90"):
        pytest.skip("compiled only with --sweep")
    check_spills(shared_models / model, tmp_path, target)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["sm_80", "sm_90", "sm_120"])
@pytest.mark.parametrize("model", OTHER_MODELS)
def test_no_kernel_spills_in_one_bucket_of_each_kind(model, target, shared_models, tmp_path, sweep):
    if not sweep:
        pytest.skip("compiled only with --sweep")
    buckets = ("--decode-buckets", 1, "--prefill-buckets", 2048)
    check_spills(shared_models / model, tmp_path, target, *buckets)
