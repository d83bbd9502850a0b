"""A small random model of each further family and weight format meets the logit rule."""

import copy

import checkpoints
import pytest
from checkpoints import FAMILIES
from feeding_modes import BUCKETS, buckets, check_mode
from logit_rule import check_scores, score
from programs import BACKENDS, lacks_moe_backend
from quantised_models import QUANTISED

MODELS = FAMILIES | QUANTISED
EXPERT_COUNTS = {"num_local_experts", "num_experts", "n_routed_experts"}
MOE_MODELS = [name for name, settings in MODELS.items() if EXPERT_COUNTS & set(settings)]
UNQUANTISED = ("--activations", "16")  # test_activations.py judges the others.
USUALLY_SIMULATED = ("sim_90", "awq", "mix")


@pytest.mark.backends(*BACKENDS)
@pytest.mark.parametrize("mode", ["mix", pytest.param("batch", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.simulated_in_sweep(
    unless=lambda backend, name, mode: (backend.name, name, mode) == USUALLY_SIMULATED
)
def test_a_model_meets_the_logit_rule(backend, name, mode, small_checkpoint, compile_plan):
    checkpoint = small_checkpoint(name)
    plan = compile_plan(backend, checkpoint.folder, *buckets(backend), *UNQUANTISED)
    check_mode(backend, plan, checkpoint, mode, name)


@pytest.mark.backends("sim_90", "sim_80", "gpu")
@pytest.mark.parametrize("name", checkpoints.SMALL | MODELS)
@pytest.mark.simulated_in_sweep(
    unless=lambda backend, name: (backend.name, name) == ("sim_90", "llama4_scout")
)
def test_a_model_meets_the_logit_rule_with_plain_kernels_only(
    backend, name, small_checkpoint, compile_plan
):
    checkpoint = small_checkpoint(name)
    plan = compile_plan(backend, checkpoint.folder, *buckets(backend), *UNQUANTISED, "--no-fuse")
    assert {"norm", "add", "select"} <= set(plan.inspect()["unfused"])
    check_mode(backend, plan, checkpoint, "batch", f"{name}, unfused")


@pytest.mark.backends("sim_90", "gpu")
@pytest.mark.parametrize("forced", ["stream", "grouped", "wgmma", "persistent"])
@pytest.mark.parametrize("name", MOE_MODELS)
@pytest.mark.meaningless(when=lacks_moe_backend)
@pytest.mark.simulated_in_sweep
def test_each_moe_backend_runs_a_model(backend, name, forced, small_checkpoint, compile_plan):
    checkpoint = small_checkpoint(name)
    sizes = ("--decode-buckets", "4", "--prefill-buckets", "64")
    plan = compile_plan(backend, checkpoint.folder, *sizes, "--moe-backend", forced, *UNQUANTISED)
    check_mode(backend, plan, checkpoint, "batch", f"{name}, {forced}")


@pytest.mark.backends("sim_90", "gpu")
@pytest.mark.parametrize("forced", ["stream", "grouped", "wgmma", "persistent"])
@pytest.mark.meaningless(when=lacks_moe_backend)
@pytest.mark.simulated_in_sweep
def test_each_moe_backend_weighs_an_input_whose_norm_is_finished(
    backend, forced, small_checkpoint, compile_plan
):
    checkpoint = small_checkpoint("llama4_maverick")
    sizes = ("--decode-buckets", "4", "--prefill-buckets", "64")
    plan = compile_plan(backend, checkpoint.folder, *sizes, "--moe-backend", forced, "--no-fuse")
    check_mode(backend, plan, checkpoint, "batch", f"unfused, {forced}")


@pytest.mark.slow
@pytest.mark.backends(*BACKENDS)
@pytest.mark.parametrize(("dtype", "name"), [("float16", "gpt_oss_bf16"), ("float32", "mixtral")])
@pytest.mark.simulated_in_sweep
def test_finer_weights_meet_the_logit_rule_when_rounded(backend, dtype, name, tmp_path):
    checkpoint = checkpoints.make((checkpoints.SMALL | FAMILIES)[name], tmp_path, dtype=dtype)
    plan = backend.compile(tmp_path, tmp_path, *buckets(backend))
    check_mode(backend, plan, checkpoint, "mix", f"{name} in {dtype}")


@pytest.mark.backends("sim_90", "gpu")
@pytest.mark.simulated_in_sweep
def test_a_prompt_crosses_the_end_of_a_long_chunk(backend, tmp_path):
    """Long windows have a kernel of their own on Hopper."""
    changes = {"attention_chunk_size": 520, "head_dim": 128, "num_hidden_layers": 1}
    checkpoint = checkpoints.make(FAMILIES["llama4_scout"] | changes, tmp_path)
    plan = backend.compile(tmp_path, tmp_path, "--decode-buckets", 1, "--prefill-buckets", 256)
    tokens = checkpoint.tokens(600)
    scores = score(plan, tokens, prefill=598)
    check_scores(checkpoint.model, tokens, scores, f"a long chunk, {backend.name}")


@pytest.mark.slow
@pytest.mark.backends("cpu")
@pytest.mark.parametrize("original_format", [True, False])
@pytest.mark.parametrize("name", ["qwen3_moe", "mixtral", "granite_moe", "llama4_maverick"])
def test_what_transformers_saves_gives_the_logits_of_the_hubs_layout(
    backend, name, original_format, small_checkpoint, compile_plan, tmp_path
):
    checkpoint = small_checkpoint(name)
    checkpoint.model.save_pretrained(tmp_path, save_original_format=original_format)
    tokens = checkpoint.tokens(20)
    saved = score(backend.compile(tmp_path, tmp_path, *BUCKETS), tokens)
    hub = score(compile_plan(backend, checkpoint.folder, *BUCKETS), tokens)
    assert saved.logits.equal(hub.logits)


@pytest.mark.slow
@pytest.mark.backends("cpu")
@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("qwen2", "sliding_window", 8),
        ("qwen3", "variance_epsilon", 0.1),
        ("qwen3_moe", "norm_topk_prob", True),
        ("mixtral", "sliding_window", 12),
        ("granite_moe", "embedding_multiplier", 0.8),
        ("granite_moe", "residual_multiplier", 0.45),
        ("granite_moe", "scaling", 0.12),
        ("granite_moe", "variance_epsilon", 0.02),
        ("llama4_scout", "floor_scale", 6),
        ("llama4_scout", "eps", 0.2),
        ("llama4_maverick", "attention_chunk_size", 12),
        ("deepseek_v3", "scaling", 192**-0.5),
        ("deepseek_v3", "rope_interleave", False),
        ("deepseek_v3", "topk_group", 3),
    ],
)
def test_the_rule_notices_a_setting_that_is_off(
    backend, name, setting, value, small_checkpoint, compile_plan
):
    checkpoint = small_checkpoint(name)
    tokens = checkpoint.tokens(40)
    scores = score(compile_plan(backend, checkpoint.folder, *BUCKETS), tokens)
    changed = copy.deepcopy(checkpoint.model)
    for holder in [changed.config, *changed.modules()]:
        if hasattr(holder, setting):
            setattr(holder, setting, value)
    with pytest.raises(AssertionError, match=r"median|short of the best"):
        check_scores(changed, tokens, scores, f"{name} with another {setting}")
