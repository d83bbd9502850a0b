"""Wherever its experts lie, a plan gives the same bits."""

import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import checkpoints
import pytest
from draft_models import MTP_VARIANTS, Mtp
from logit_rule import score
from logits_driver import engine
from programs import lacks_moe_backend, run
from quantised_models import VARIANTS
from ranks import compile_split

pytestmark = pytest.mark.backends("sim_90", "sim_80", "gpu")

LAYERS, EXPERTS = 3, 4
# A prompt of 64 tokens is long for it, so that the next layer is copied ahead.
MODEL = checkpoints.shape(
    "mixtral",
    **checkpoints.NARROW | {"hidden": 64, "intermediate": 64, "heads": 2, "kv_heads": 1},
    head_size=32,
    num_hidden_layers=LAYERS,
    num_local_experts=EXPERTS,
    num_experts_per_tok=2,
)
BUCKETS = ("--decode-buckets", "1,4", "--prefill-buckets", 64)
HOSTED = ("--host-memory", "auto")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return checkpoints.make(MODEL, tmp_path_factory.mktemp("checkpoint"))


@pytest.fixture
def plan(backend, checkpoint, compile_plan):
    return compile_plan(backend, checkpoint.folder, *BUCKETS)


def all_logits(plan, tokens, *options):
    """Of a long chunk, a short one and steps of one sequence; then of steps with several."""
    alone = score(plan, tokens, *options, prefill=len(tokens) - 5)
    return alone.logits, score(plan, tokens[:7], *options, prefill=2, copies=3).logits


def check_same_bits(plan, checkpoint, *each_options, count=72):
    tokens = checkpoint.tokens(count)
    resident = all_logits(plan, tokens)
    assert all(logits.isfinite().all() for logits in resident)
    for options in each_options:
        for hosted, logits in zip(all_logits(plan, tokens, *options), resident, strict=True):
            assert hosted.equal(logits), options


def with_slots(*counts):
    return [(*HOSTED, "--expert-slots", count) for count in counts]


@pytest.mark.simulated_in_sweep(unless=lambda backend: backend.name == "sim_90")
def test_from_one_slot_to_all_of_them(plan, checkpoint):
    check_same_bits(plan, checkpoint, *with_slots(1, 5, 7, 9, LAYERS * EXPERTS))


def fit(backend, checkpoint, *options):
    arguments = (checkpoint.folder, "--target", backend.target, "--memory", "1G", *BUCKETS)
    return json.loads(run("moec", "fit", *arguments, "--json", *options).stdout)


@pytest.mark.backends("sim_90", "gpu")
def test_with_experts_that_stay_on_the_card_for_want_of_host_memory(backend, plan, checkpoint):
    whole = fit(backend, checkpoint, *with_slots(3)[0])["host_bytes"]
    options = ("--host-memory", whole - 1, "--expert-slots", 3)
    assert fit(backend, checkpoint, *options)["host_bytes"] < whole
    check_same_bits(plan, checkpoint, options)


@pytest.mark.backends("sim_90", "gpu")
def test_with_a_plan_in_tmpfs(plan, checkpoint):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        moved = replace(plan, path=Path(shutil.copy(plan.path, folder)))
        check_same_bits(moved, checkpoint, *with_slots(9))


@pytest.mark.simulated_in_sweep(
    unless=lambda backend, forced: (backend.name, forced) == ("sim_90", "persistent")
)
@pytest.mark.meaningless(when=lacks_moe_backend)
@pytest.mark.parametrize("forced", ["stream", "grouped", "wgmma", "persistent"])
def test_with_each_moe_backend(backend, checkpoint, compile_plan, forced):
    plan = compile_plan(backend, checkpoint.folder, *BUCKETS, "--moe-backend", forced)
    check_same_bits(plan, checkpoint, *with_slots(1, 9))


@pytest.mark.backends("sim_90", "gpu")
@pytest.mark.simulated_in_sweep
@pytest.mark.parametrize(
    "name",
    [
        "gpt_oss_mxfp4",
        "qwen3_moe",
        "granite_moe",
        "awq_moe",
        "fp8_block_moe",
        "fp8_maverick",
        "mixed_moe",
        "fp8_qwen3_5",
        "nvfp4_nemotron_h",
        "nvfp4_gemma4",
    ],
)
def test_with_each_family_and_format(backend, name, small_checkpoint, compile_plan):
    checkpoint = small_checkpoint(name)
    buckets = (
        BUCKETS if backend.simulated else ("--decode-buckets", "1,4", "--prefill-buckets", "8,256")
    )
    plan = compile_plan(backend, checkpoint.folder, *buckets)
    check_same_bits(plan, checkpoint, *with_slots(2, 11), count=72 if backend.simulated else 264)


@pytest.mark.backends("sim_90", "gpu")
@pytest.mark.simulated_in_sweep
def test_with_layers_whose_experts_differ_in_size(backend, tmp_path):
    checkpoint = checkpoints.make(VARIANTS["modelopt_mixed"], tmp_path)
    plan = backend.compile(checkpoint.folder, tmp_path, *BUCKETS)
    check_same_bits(plan, checkpoint, *with_slots(2, 7))


@pytest.mark.backends("sim_90", "gpu")
@pytest.mark.simulated_in_sweep(unless=lambda split: split == "dp2+ep")
@pytest.mark.parametrize("split", ["tp2", "pp2", "dp2+ep"])
def test_on_each_rank_of_a_split(backend, split, checkpoint, compile_plan, tmp_path):
    if split == "tp2":  # Each rank's share must be whole tiles.
        wider = {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 128}
        checkpoint = checkpoints.make(MODEL | wider, tmp_path)
    plan = compile_split(compile_plan, backend, checkpoint.folder, split)
    check_same_bits(plan, checkpoint, *with_slots(3), count=16)


@pytest.mark.backends("sim_90", "gpu")
def test_the_cache_keeps_what_was_used_last_and_a_long_prompt_does_not_flush_it(backend, tmp_path):
    layers, steps = 8, 1
    checkpoint = checkpoints.make(MODEL | {"num_hidden_layers": layers}, tmp_path)
    plan = backend.compile(checkpoint.folder, tmp_path, *BUCKETS)
    # There is room for the two layers that a prompt borrows, beside the experts of one step.
    with engine(plan, tmp_path, slots=2 * EXPERTS + 2 * layers * steps) as ask:
        first = ask([5, 6], 1 + steps)
        again = ask([5, 6], 1 + steps)
        ask(checkpoint.tokens(64), 1)
        last = ask([5, 6], 1 + steps)
    assert first.missed_experts > 0
    assert first.missed_experts == again.missed_experts == last.missed_experts
    assert first.logits.equal(last.logits)


@pytest.mark.slow
@pytest.mark.backends("sim_90", "gpu")
def test_a_draft_model_is_left_out_unless_its_tokens_are_asked_for(backend, tmp_path):
    target = Mtp(MTP_VARIANTS["qwen3_5_moe"], tmp_path, backend).target
    plan = backend.compile(target.folder, tmp_path, *BUCKETS)
    work = ("--input", 2, "--output", 4, "--json", *with_slots(3)[0])
    plain, drafting = (
        json.loads(plan.run(*work, *more, command="bench").stdout)
        for more in ((), ("--draft-tokens", 2, "--accept", 1))
    )
    assert (plain["draft_tokens"], plain["tokens_per_step"]) == (0, 1)
    assert drafting["tokens_per_step"] > 1
    assert drafting["expert_hit_rate"] < 1
