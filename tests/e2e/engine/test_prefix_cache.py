"""Cached and cold runs agree, and so do chunked and whole ones."""

import checkpoints
import pytest
import torch
from logit_rule import P95_LIMIT, check_errors, errors, reference_logits, score
from logits_driver import PAGE, engine

pytestmark = pytest.mark.backends("cpu", "sim_90", "gpu")

# A sliding layer and a full one, which on Hopper take different kernels at this head size.
# Every token takes both experts, so no routing can flip.
MODEL = checkpoints.shape(
    "gpt_oss",
    hidden=64,
    intermediate=64,
    heads=2,
    kv_heads=1,
    head_size=64,
    vocabulary=100,
    num_local_experts=2,
    num_experts_per_tok=2,
    sliding_window=40,
    rope_parameters=checkpoints.yarn(128),
)
# Without experts, for the same reason.
RECURRENT_MODELS = {
    "delta_net": checkpoints.FAMILIES["qwen3_5"]
    | {"num_hidden_layers": 4, "layer_types": ["linear_attention", "full_attention"] * 2},
    "mamba": checkpoints.FAMILIES["nemotron_h"] | {"layers_block_type": ["mamba", "attention"]},
}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return checkpoints.make(MODEL, tmp_path_factory.mktemp("checkpoint"))


@pytest.fixture
def plan(backend, checkpoint, compile_plan):
    buckets = ("--decode-buckets", "1", "--prefill-buckets", "48,256")
    return compile_plan(backend, checkpoint.folder, *buckets)


def check_agreement(backend, logits, others, label):
    check_errors(errors(logits, others), f"{label}, {backend.name}", every_position=True)
    assert backend.name != "cpu" or torch.equal(logits, others), label


def check_answers(backend, checkpoint, plan, cases):
    """`cases` has each answer with the pages that it should have found."""
    found = {label: answer.cached_tokens for label, (answer, _) in cases.items()}
    assert found == {label: pages * PAGE for label, (_, pages) in cases.items()}
    for label, (answer, pages) in cases.items():
        fed, rows = answer.tokens[:-1], len(answer.logits)
        reference = reference_logits(checkpoint.model, fed)[-rows:]
        check_errors(errors(answer.logits, reference), label, every_position=True)
        # Simulating each prompt again would take long, and the reference is a cold run too.
        if not backend.simulated:
            check_agreement(backend, answer.logits, score(plan, fed).logits[0, -rows:], label)
        if pages:
            wrong = checkpoint.tokens(PAGE, seed=5) + fed[PAGE:]
            missed = errors(answer.logits, reference_logits(checkpoint.model, wrong)[-rows:])
            assert missed.max() > P95_LIMIT, "one wrong page would go unnoticed"


@pytest.mark.slow
@pytest.mark.simulated_in_sweep
@pytest.mark.parametrize("name", RECURRENT_MODELS)
def test_runs_from_a_copy_of_the_recurrent_state_agree_with_cold_ones(
    backend, name, compile_plan, tmp_path
):
    checkpoint = checkpoints.make(RECURRENT_MODELS[name], tmp_path)
    buckets = ("--decode-buckets", "1", "--prefill-buckets", "48,256")
    plan = compile_plan(backend, checkpoint.folder, *buckets)
    draw = checkpoint.tokens
    prompt = draw(2 * PAGE + 16)
    with engine(plan, tmp_path) as ask:
        cases = {"cold": (ask(prompt), 0)}
        cases["repeat"] = ask(prompt), 2
        cases["next turn"] = ask(prompt[:-4] + draw(9, seed=1)), 2
        branch = ask(prompt[: PAGE + 1] + draw(9, seed=2), max_tokens=99, cancel_after=4)
        cases["first branch"] = branch, 0
        cases["after a cancelled answer"] = ask(branch.tokens + draw(2, seed=3)), 1
        cases["one token after a copy"] = ask(prompt[: PAGE + 1]), 1
        ask(draw(3 * PAGE + 1, seed=6), max_tokens=1)
        cases["evicted"] = ask(prompt[: PAGE + 2]), 0
    check_answers(backend, checkpoint, plan, cases)


@pytest.mark.slow
@pytest.mark.simulated_in_sweep
@pytest.mark.parametrize("name", ["minimax_m2", "deepseek_v3", "glm4_moe_lite", "kimi_k25"])
def test_the_large_families_go_on_from_cached_pages(backend, name, compile_plan, tmp_path):
    settings = checkpoints.FAMILIES[name]
    if name == "minimax_m2":
        settings = settings | {"num_local_experts": 2}
    else:
        settings = settings | {"n_routed_experts": 2, "n_group": 1, "topk_group": 1}
    checkpoint = checkpoints.make(settings, tmp_path)
    plan = compile_plan(backend, checkpoint.folder, "--decode-buckets", 1, "--prefill-buckets", 48)
    with engine(plan, tmp_path) as ask:
        first = ask(checkpoint.tokens(PAGE - 2), max_tokens=5)
        resumed = ask(first.tokens + checkpoint.tokens(3, seed=1))
    check_answers(backend, checkpoint, plan, {"cold": (first, 0), "next turn": (resumed, 1)})


def test_cached_and_cold_runs_agree(backend, checkpoint, plan, tmp_path):
    draw = checkpoint.tokens
    prompt = draw(2 * PAGE - 4)
    with engine(plan, tmp_path) as ask:
        first = ask(prompt, max_tokens=7)
        # Each with the pages that it should find.
        cases = {"cold": (first, 0)}
        cases["next turn"] = ask(first.tokens + draw(9, seed=1)), 2
        cases["repeat"] = ask(prompt), 1
        branch = ask(prompt[: PAGE + 9] + draw(PAGE - 11, seed=2), max_tokens=99, cancel_after=4)
        cases["branch"] = branch, 1
        cases["after a cancelled answer"] = ask(branch.tokens + draw(2, seed=3)), 2
        # It needs all pages but one, and the next filler needs them all.
        ask(draw(2 * PAGE + 1, seed=4), max_tokens=1)
        cases["partly evicted"] = ask(branch.tokens), 1
        ask(draw(3 * PAGE + 1, seed=6), max_tokens=1)
        cases["evicted"] = ask(prompt[: PAGE + 2]), 0
    check_answers(backend, checkpoint, plan, cases)


def test_chunked_and_whole_prompts_agree(backend, checkpoint, plan):
    tokens = checkpoint.tokens(110 if backend.simulated else 250)
    chunked = score(plan, tokens, "--max-step-tokens", 48).logits[0]
    check_agreement(backend, chunked, score(plan, tokens).logits[0], "chunked")
