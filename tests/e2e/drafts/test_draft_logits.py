"""A draft model computes what its reference does. A wrongly wired one would only be slow."""

import itertools

import checkpoints
import pytest
import torch
from draft_models import EAGLE_TARGET, EAGLE_VARIANTS, MTP_VARIANTS, VOCABULARY, Eagle, Mtp
from logit_rule import check_errors, errors, reference_logits
from logits_driver import PAGE, engine

pytestmark = pytest.mark.slow

BUCKETS = ("--decode-buckets", "1,4", "--prefill-buckets", 48)
PROMPT = 2 * PAGE - 9
OUTPUT = 22
# With these wrong, steps keep 3, 2, 0, 1 and more drafts, and one starts with the third page.
WRONG_POSITIONS = {PROMPT + 7, PROMPT + 8, 2 * PAGE, 2 * PAGE + 2}


@pytest.fixture(scope="module")
def eagle_target(tmp_path_factory):
    return checkpoints.make(EAGLE_TARGET, tmp_path_factory.mktemp("target"))


def chains_of(answer):
    """Splits the runs by steps, and leaves out a step that was queued beyond the end."""
    starts = [index for index, run in enumerate(answer.draft_runs) if run.number == 0]
    bounds = [*starts, len(answer.draft_runs)]
    chains = [answer.draft_runs[start:end] for start, end in itertools.pairwise(bounds)]
    return [chain for chain in chains if chain[0].position < len(answer.tokens)]


@torch.no_grad()
def check_drafts(draft, answer, label):
    tokens = torch.tensor(answer.tokens, device=checkpoints.DEVICE)
    true_states = draft.true_states(tokens)
    ours, expected = [], []
    for chain in chains_of(answer):
        start = chain[0].position
        states, fed = true_states[:start], tokens[1 : start + 1]
        for run in chain:
            if run.number > 0:
                fed = torch.cat([fed, fed.new_tensor([run.token])])
            assert run.position == len(fed)
            logits, outputs = draft.run(states, fed)
            states = torch.cat([states, outputs[-1:]])
            ours.append(run.logits[: len(draft.token_ids)])
            expected.append(logits[-1])
    check_errors(errors(torch.stack(ours), torch.stack(expected)), label, every_position=True)


def check_picks(draft, answer):
    pairs = [pair for chain in chains_of(answer) for pair in itertools.pairwise(chain)]
    assert pairs
    for run, following in pairs:
        assert following.token == draft.token_ids[run.logits[: len(draft.token_ids)].argmax()]


def check_target(draft, answer, label):
    expected = reference_logits(draft.target.model, answer.tokens[:-1])[-len(answer.logits) :]
    check_errors(errors(answer.logits, expected), label, every_position=True)


def check_draft_model(backend, draft, folder, *more_options):
    model, *options = draft.compiled
    plan = backend.compile(model, folder, *BUCKETS, *options, *more_options)
    prompt = draft.target.tokens(PROMPT)
    with engine(plan, folder) as ask:
        plain = ask(prompt, OUTPUT)
    guesses = [
        (token + (at in WRONG_POSITIONS)) % VOCABULARY for at, token in enumerate(plain.tokens)
    ]
    with engine(plan, folder, drafts=True) as ask:
        guided = ask(prompt, OUTPUT, guesses=guesses[PROMPT:])
        resumed = ask(guided.tokens[: 2 * PAGE + 1], 6)
    starts = [chain[0].position for chain in chains_of(guided)]
    assert {later - earlier for earlier, later in itertools.pairwise(starts)} == {1, 2, 3, 4}
    # Recurrent states are kept only from within prompts.
    is_recurrent = isinstance(draft, Mtp) and not hasattr(draft.target.model.config, "kv_lora_rank")
    assert resumed.cached_tokens == (PAGE if is_recurrent else 2 * PAGE)
    for label, answer in (("partial acceptance", guided), ("prefix hit", resumed)):
        check_drafts(draft, answer, f"drafts, {label}")
        check_target(draft, answer, f"target, {label}")
    check_picks(draft, resumed)
    if backend.name == "cpu":
        assert torch.equal(guided.logits, plain.logits)
        with engine(plan, folder, drafts=True) as ask:
            cold = ask(guided.tokens[: 2 * PAGE + 1], 6)
        for run, other in zip(resumed.draft_runs, cold.draft_runs, strict=True):
            assert torch.equal(
                run.logits[: len(draft.token_ids)], other.logits[: len(draft.token_ids)]
            )


@pytest.mark.simulated_in_sweep
@pytest.mark.parametrize("name", EAGLE_VARIANTS)
def test_an_eagle_draft_meets_the_logit_rule(backend, name, eagle_target, tmp_path):
    check_draft_model(
        backend, Eagle(EAGLE_VARIANTS[name], eagle_target, tmp_path, backend), tmp_path
    )


@pytest.mark.simulated_in_sweep(
    unless=lambda backend, name: (backend.name, name) == ("sim_90", "qwen3_5")
)
@pytest.mark.parametrize("name", MTP_VARIANTS)
def test_an_mtp_head_meets_the_logit_rule(backend, name, tmp_path):
    check_draft_model(backend, Mtp(MTP_VARIANTS[name], tmp_path, backend), tmp_path)


@pytest.mark.backends("sim_90", "sim_80", "gpu")
@pytest.mark.simulated_in_sweep(unless=lambda backend: backend.name == "sim_90")
def test_chains_meet_the_logit_rule_when_attention_adds_up_splits(backend, tmp_path_factory):
    # Qwen3's heads have norms, so attention finishes them.
    shape = EAGLE_TARGET | {"model_type": "qwen3"}
    target = checkpoints.make(shape, tmp_path_factory.mktemp("target"))
    folder = tmp_path_factory.mktemp("plan")
    draft = Eagle(next(iter(EAGLE_VARIANTS.values())), target, folder, backend)
    splits = "gemm_qkv.SPLITS=2,gemm_qkv.STAGE_TILES=1,gemm_qkv.K_WARPS=1"
    check_draft_model(backend, draft, folder, "--decode-buckets", 8, "--tune", splits)
    sources = (folder / "dump" / "kernels").glob("attend_decode-*.cu")
    assert not backend.simulated or any(
        "PRODUCT_SPLITS = 2" in path.read_text() for path in sources
    )
