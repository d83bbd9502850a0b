"""A model that is split over ranks gives the answers of transformers."""

import itertools
import json
from dataclasses import replace

import pytest
from logit_rule import check_errors, check_scores, errors, score
from programs import lacks_moe_backend
from ranks import RARER_SPLITS, SPLITS, compile_split
from safetensors.torch import load_file
from tokenizers import Tokenizer
from trained_texts import TOY_CLOCK, byte_level_spelling, request_of

pytestmark = [pytest.mark.backends("sim_80", "gpu"), pytest.mark.slow]

# The kernels' own tests look for races, and these would take twice as long.
UNCHECKED = {"MOEC_STANDIN_RACES": "0"}
# Between them, these have every kind of exchange.
USUALLY_SIMULATED = ("tp2+pp2", "dp2+ep")


def unchecked(plan, sweep):
    return plan if sweep else replace(plan, env=plan.env | UNCHECKED)


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.simulated_in_sweep(unless=lambda split: split in USUALLY_SIMULATED)
def test_the_toy_meets_the_logit_rule(backend, split, toy, compile_plan, sweep):
    reference = load_file(toy / "reference.safetensors")
    count, prefill = (8, 7) if backend.simulated else (560, 530)
    plan = unchecked(compile_split(compile_plan, backend, toy, split), sweep)
    scores = score(plan, reference["ids"][:count].tolist(), prefill=prefill)
    check_errors(errors(scores.logits, reference["logits"][:count]), f"toy, {split}")


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.simulated_in_sweep(unless=lambda split: split in USUALLY_SIMULATED)
def test_the_toy_gives_its_exact_replies(backend, split, toy, compile_plan):
    cases = list(map(json.loads, (toy / "cases.jsonl").read_text(encoding="utf-8").splitlines()))
    if backend.simulated:
        cases = [min(cases, key=lambda case: len(case["prompt_ids"]) + 8 * len(case["reply_ids"]))]
    requests = [request_of(case, temperature=0, logprobs=True, max_tokens=200) for case in cases]
    result = compile_split(compile_plan, backend, toy, split).run(
        *("--context", 2048, "--literal-template"),
        command="batch",
        stdin="\n".join(requests),
        env=TOY_CLOCK | UNCHECKED,
    )
    tokenizer = Tokenizer.from_file(str(toy / "tokenizer.json"))
    for case, line in zip(cases, result.stdout.splitlines(), strict=True):
        tokens = json.loads(line)["choices"][0]["logprobs"]["content"]
        ids = [tokenizer.token_to_id(byte_level_spelling(token["bytes"])) for token in tokens]
        assert ids == case["reply_ids"]


def check_model(backend, checkpoint, plan, label):
    count, prefill = (11, 9) if backend.simulated else (150, 140)
    tokens = checkpoint.tokens(count)
    check_scores(checkpoint.model, tokens, score(plan, tokens, prefill=prefill, copies=3), label)


@pytest.mark.parametrize("split", SPLITS | RARER_SPLITS)
@pytest.mark.parametrize("name", ["awq_for_ranks", "fp8_for_ranks"])
@pytest.mark.simulated_in_sweep(unless=lambda split: split in USUALLY_SIMULATED)
def test_a_quantised_model_meets_the_logit_rule(
    backend, name, split, small_checkpoint, compile_plan, sweep
):
    checkpoint = small_checkpoint(name)
    plan = compile_split(compile_plan, backend, checkpoint.folder, split, "--activations", 16)
    check_model(backend, checkpoint, unchecked(plan, sweep), f"{name}, {split}")


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("llama_tied", "tp3"),
        ("llama_biased", "tp2+pp2"),
        ("gpt_oss_bf16", "tp2+dp2+pp2+ep"),
        ("fp8_maverick", "tp2"),
        ("fp8_maverick", "tp2+dp2+pp2+ep"),
        ("granite_moe", "tp2+ep"),
        ("gptq_v2_moe", "tp2"),
        ("w4a16_moe", "tp2"),
        ("modelopt_nvfp4_moe", "tp2"),
        ("mixed_moe", "tp2"),
        ("qwen3_5_moe", "tp2+pp2"),
        ("qwen3_next", "dp2+ep"),
        *itertools.product(["qwen3_5", "qwen3_next", "fp8_qwen3_5"], ["tp2"]),
        ("nemotron_h", "tp2"),
        ("nemotron_h_latent", "tp2+dp2+pp2+ep"),
        ("gemma4", "tp2+pp2"),
        ("gemma4", "dp2+ep"),
        *itertools.product(
            ["minimax_m2", "glm4_moe_lite", "deepseek_v3", "kimi_k25"], ["tp2", "dp2+ep"]
        ),
        ("glm4_moe_lite", "tp2+pp2"),
    ],
)
# Of these, gpt-oss has the most to get wrong: biases everywhere, sinks and windows.
@pytest.mark.simulated_in_sweep(unless=lambda name: name == "gpt_oss_bf16")
def test_every_family_and_format_can_be_split(backend, name, split, small_checkpoint, compile_plan):
    checkpoint = small_checkpoint(name)
    plan = compile_split(compile_plan, backend, checkpoint.folder, split, "--activations", 16)
    check_model(backend, checkpoint, plan, f"{name}, {split}")


@pytest.mark.backends("sim_90")
def test_exchanges_use_symmetric_windows_and_go_on_without_them(
    backend, small_checkpoint, compile_plan
):
    checkpoint = small_checkpoint("gpt_oss_bf16")
    plan = compile_split(
        compile_plan, backend, checkpoint.folder, "tp2+dp2+pp2+ep", "--activations", 16
    )
    required, *others = (
        score(
            replace(plan, env=plan.env | UNCHECKED | {"MOEC_STANDIN_WINDOWS": windows}), [5, 6]
        ).logits
        for windows in ("required", "refused", "unallocated")
    )
    assert all(required.equal(other) for other in others)


@pytest.mark.parametrize("split", ["tp2", "tp2+dp2+pp2+ep"])
@pytest.mark.simulated_in_sweep
def test_a_split_needs_no_fusion(backend, split, small_checkpoint, compile_plan):
    checkpoint = small_checkpoint("fp8_maverick")
    options = ("--activations", 16, "--no-fuse")
    plan = compile_split(compile_plan, backend, checkpoint.folder, split, *options)
    check_model(backend, checkpoint, plan, f"unfused, {split}")


@pytest.mark.backends("sim_90", "gpu")
@pytest.mark.parametrize("forced", ["stream", "grouped", "wgmma", "persistent"])
@pytest.mark.meaningless(when=lacks_moe_backend)
@pytest.mark.simulated_in_sweep
def test_every_moe_backend_runs_spread_experts(backend, forced, small_checkpoint, compile_plan):
    checkpoint = small_checkpoint("fp8_for_ranks")
    options = ("--activations", 16, "--moe-backend", forced)
    plan = compile_split(compile_plan, backend, checkpoint.folder, "dp2+ep", *options)
    check_model(backend, checkpoint, plan, forced)


@pytest.mark.parametrize("split", ["dp2+ep", "tp2+pp2", "dp2+pp2"])
@pytest.mark.simulated_in_sweep
def test_verify_finds_the_known_answers(backend, split, toy, compile_plan):
    result = compile_split(compile_plan, backend, toy, split).run(command="verify", env=UNCHECKED)
    assert "buckets give the known answers" in result.stdout


@pytest.mark.backends("sim_80")
def test_inspect_gives_each_ranks_share_and_what_it_sends(backend, toy, compile_plan):
    description = compile_split(compile_plan, backend, toy, "tp2+pp2").inspect()
    first, _, last, _ = ranks = description["ranks"]
    assert [(rank["first_layer"], rank["layers"]) for rank in ranks] == [(0, 2)] * 2 + [(2, 2)] * 2
    assert description["weight_bytes"] == sum(rank["weight_bytes"] for rank in ranks)
    assert {choice["layer"] for choice in description["moe"]} == {0, 1, 2, 3}
    assert {"embed", "sample_pick"} <= {kernel["name"] for kernel in description["kernels"]}
    # Between two ranks an all-reduce sends its buffer once. A share has 576 of the 1,088 logits.
    residual, logits = 8 * 320 * 4, 8 * 576 * 4
    assert first["decode_bytes_sent"] == [(1 + 2 * 2 + 1) * residual]
    assert last["decode_bytes_sent"] == [2 * 2 * residual + logits]
    assert first["kv_bytes_per_token"] == 2 * 64 * 2
