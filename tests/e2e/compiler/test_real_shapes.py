"""The kernels of the real models' configs compile: within each target's limits, without spills or
serialised wgmma, with the oldest NVRTC too, and to the same bytes each time."""

import json
import os
import re

import pytest
from programs import BACKENDS, run
from real_models import real_model

pytestmark = pytest.mark.slow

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
RECURRENT_OR_WIDE_MODELS = [
    "gemma-4-26b-a4b",
    "gemma-4-26b-a4b-nvfp4",
    "nemotron-3-nano-30b-a3b-nvfp4",
    "nemotron-3-super-120b-a12b-nvfp4",
    "nemotron-3.5-lightning-30b-a3b-nvfp4",
    "qwen3-next-80b-a3b",
    "qwen3.5-122b-a10b-fp8",
    "qwen3.5-122b-a10b-nvfp4",
    "qwen3.5-35b-a3b",
    "qwen3.5-397b-a17b-nvfp4",
    "qwen3.6-27b-nvfp4",
    "qwen3.6-35b-a3b-fp8",
    "qwen3.6-35b-a3b-nvfp4",
]
# With a split that fits cards of 80 GB, and the bytes that a token takes in a rank's cache.
LARGE_MODELS = {
    "glm-4.7-flash": ((), 47 * 1152),
    "minimax-m2.7": (("--tp", 4), 62 * 1024),
    "deepseek-r1": (("--tp", 16), 61 * 1152),
    "kimi-k2.5": (("--tp", 16), 61 * 1152),
    "deepseek-v3.2": (("--dp", 16, "--ep"), 61 * (1152 + 256)),
    "glm-5.2-nvfp4": (("--tp", 8), 78 * 1152 + 21 * 256),
    "glm-5.3-fp8": (("--tp", 16), 78 * 1152 + 21 * 256),
    "glm-5.3-flash": (("--tp", 16), 11 * (1024 + 256 // 4)),
    "minimax-m3": (("--tp", 16), 60 * 512 + 57 * 256),
    "qwen3.8-flash-next": (("--tp", 8, "--ep"), 12 * (1024 + 256 // 4)),
    # An entry for 128 tokens has a place in each page of 64.
    "deepseek-v4-flash": (("--tp", 4), 21 * (1024 + 256) // 4 + 20 * 1024 // 64),
}
TARGETS = [f"sm_{number}" for number in (80, 86, 87, 89, 90, 100, 103, 110, 120, 121)]
OLDEST_NVRTC_CASES = [
    *((model, target) for model in MODELS + OTHER_MODELS for target in ("sm_80", "sm_90")),
    *(
        (model, target)
        for model in ("gpt-oss-20b", "qwen3-30b-a3b-fp8")
        for target in ("sm_86", "sm_87", "sm_89")
    ),
]
ONE_OF_EACH = ("--decode-buckets", 1, "--prefill-buckets", 2048)


@pytest.fixture
def dry_run():
    """dry_run(model, target, *options) gives moec's messages. `model` is a name or a folder."""
    if reason := BACKENDS["sim_90"].why_not():
        pytest.skip(reason)

    def messages(model, target, *options, env=None):
        options = ("--dry-run", "--target", target, *options)
        folder = real_model(model) if isinstance(model, str) else model
        return run("moec", "compile", folder, *options, env=env).stderr

    return messages


def kernel_warnings(messages):
    assert re.search(r"Compiling [1-9]\d* kernels", messages)
    return re.findall(r"warning: kernel (.*)", messages)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.sweep(unless=lambda model, target: (model, target) == ("gpt-oss-20b", "sm_90"))
def test_no_kernel_gets_a_warning(model, target, dry_run):
    assert kernel_warnings(dry_run(model, target)) == []


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["sm_80", "sm_90", "sm_120"])
@pytest.mark.parametrize("model", OTHER_MODELS)
def test_no_kernel_gets_a_warning_in_one_bucket_of_each_kind(model, target, dry_run):
    assert kernel_warnings(dry_run(model, target, *ONE_OF_EACH)) == []


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["sm_80", "sm_87", "sm_90", "sm_120", "sm_121"])
@pytest.mark.parametrize("model", RECURRENT_OR_WIDE_MODELS)
def test_no_kernel_of_a_recurrent_or_wide_model_gets_a_warning(model, target, dry_run):
    assert kernel_warnings(dry_run(model, target)) == []


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["sm_80", "sm_90", "sm_120"])
@pytest.mark.parametrize(
    "model", ["gpt-oss-20b", "qwen3-30b-a3b", "qwen3.5-35b-a3b", "gemma-4-26b-a4b"]
)
def test_no_kernel_gets_a_warning_at_8_bits(model, target, dry_run):
    options = ("--quantise", "dense=8,experts=8", "--kv", "fp8")
    assert kernel_warnings(dry_run(model, target, *options)) == []


@pytest.mark.parametrize("model", RECURRENT_OR_WIDE_MODELS)
def test_fit_understands_every_key_and_counts_the_recurrent_states(model):
    options = ("--target", "sm_90", "--memory", "400G", "--json")
    result = run("moec", "fit", real_model(model), *options)
    facts = json.loads(result.stdout)
    assert facts["fits"]
    # Only a compile warns of keys.
    checked = run("moec", "compile", real_model(model), "--dry-run", "--target", "cpu")
    assert "mean nothing" not in checked.stderr
    states = facts["max_sequences"] + facts["state_copies"]
    assert facts["state_bytes"] == states * facts["state_bytes_per_sequence"]
    assert (facts["state_bytes"] > 0) == (not model.startswith("gemma"))
    assert facts["memory_bytes"] > facts["weight_bytes"] + facts["state_bytes"]


@pytest.mark.parametrize("model", LARGE_MODELS)
def test_a_large_model_fits_when_split_and_caches_no_more_than_it_must(model):
    split, token_bytes = LARGE_MODELS[model]
    options = ("--target", "sm_90", "--memory", "79G", "--draft", "none", "--json", *split)
    buckets = ("--decode-buckets", 1, "--prefill-buckets", 64)
    facts = json.loads(run("moec", "fit", real_model(model), *options, *buckets).stdout)
    assert facts["fits"]
    assert facts["kv_bytes_per_token"] == token_bytes


def test_wide_windows_leave_most_of_further_memory_to_the_full_layers():
    options = ("--target", "sm_90", "--decode-buckets", 256, "--prefill-buckets", 64, "--json")
    less, more = (
        json.loads(
            run("moec", "fit", real_model("deepseek-v4-flash"), *options, "--memory", memory).stdout
        )
        for memory in ("190G", "200G")
    )
    further_bytes = (more["cache_tokens"] - less["cache_tokens"]) * more["kv_bytes_per_token"]
    assert further_bytes > 0.65 * (10 << 30)


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["sm_90", "sm_120"])
@pytest.mark.parametrize("model", LARGE_MODELS)
def test_a_large_model_compiles_without_a_warning_of_keys_or_kernels(model, target, dry_run):
    messages = dry_run(
        model,
        target,
        "--decode-buckets",
        "1,64",
        "--prefill-buckets",
        2048,
        *LARGE_MODELS[model][0],
    )
    assert "mean nothing" not in messages
    assert kernel_warnings(messages) == []


@pytest.mark.sweep
@pytest.mark.parametrize(("target", "memory"), [("sm_90", "79G"), ("sm_120", "94G")])
@pytest.mark.parametrize(
    "model", [*MODELS, *OTHER_MODELS, *RECURRENT_OR_WIDE_MODELS, *LARGE_MODELS]
)
def test_every_model_compiles_in_a_split_that_fits(model, target, memory, dry_run):
    def fits(split):
        options = ("--target", target, "--memory", memory, "--json", *split)
        result = run("moec", "fit", real_model(model), *options, check=False)
        return result.returncode == 0 and json.loads(result.stdout)["fits"]

    splits = [(), *(("--tp", ranks, "--ep") for ranks in (2, 4, 8))]
    split = next(filter(fits, [LARGE_MODELS[model][0]] if model in LARGE_MODELS else splits))
    buckets = ("--decode-buckets", "4,64", "--prefill-buckets", 1024)
    assert kernel_warnings(dry_run(model, target, *buckets, *split)) == []


def test_experts_whose_matrices_differ_in_bits_get_jobs_of_one_width(dry_run, tmp_path):
    folder = tmp_path / "mixed"
    folder.mkdir()
    config = {"model_type": "qwen3_moe", "num_hidden_layers": 1, "num_experts": 8}
    config |= {"num_experts_per_tok": 2, "hidden_size": 1024, "moe_intermediate_size": 256}
    nvfp4 = {"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["*down_proj"]}
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": nvfp4}))
    options = ("--decode-buckets", 1, "--prefill-buckets", 64, "--moe-backend", "persistent")
    assert kernel_warnings(dry_run(folder, "sm_90", *options)) == []


def test_spills_and_serialised_wgmma_get_warnings_even_from_the_cache(dry_run):
    """Four warpgroups leave each thread too few registers to overlap its products."""
    options = (*ONE_OF_EACH, "--layers", 3, "--tune", "attend_wgmma.OVERLAP=1")
    for _ in range(2):
        spill, serialisation = kernel_warnings(dry_run("gpt-oss-20b", "sm_90", *options))
        assert re.match(r"attend_wgmma spills \d+ bytes", spill)
        assert re.match(r"attend_wgmma runs its wgmma .* \(ptxas C751\d\)", serialisation)


@pytest.mark.sweep
@pytest.mark.parametrize(("model", "target"), OLDEST_NVRTC_CASES)
def test_the_oldest_nvrtc_compiles_them(model, target, dry_run):
    if not (library := os.environ.get("MOEC_OLDEST_NVRTC")):
        pytest.skip("MOEC_OLDEST_NVRTC does not name NVRTC 12.6")
    messages = dry_run(model, target, *ONE_OF_EACH, "--nvrtc", library)
    assert "with NVRTC 12.6\n" in messages
    assert kernel_warnings(messages) == []


@pytest.mark.sweep
def test_the_longest_kernels_have_the_same_bytes_each_time(dry_run, tmp_path):
    """NVRTC's optimiser can depend on its own addresses, which only some runs show."""
    options = ("--decode-buckets", 1, "--prefill-buckets", 8192, "--dump", tmp_path / "dump")
    for _ in range(8):
        dry_run("llama-3.1-8b", "sm_90", *options, env={"MOEC_CACHE": str(tmp_path)})
        for entry in (tmp_path / "kernels").iterdir():
            if b"gemm_persistent" in entry.read_bytes():
                entry.unlink()
    # A dumped source is named after its cubin's hash.
    sources = [path.read_text() for path in (tmp_path / "dump/kernels").glob("gemm_persistent*")]
    assert len(sources) == len(set(sources)) > 0
