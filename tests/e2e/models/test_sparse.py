"""Models whose indexer chooses the keys, on contexts that are longer than it keeps."""

import copy
from dataclasses import replace

import checkpoints
import pytest
from chosen_keys import indexers
from feeding_modes import buckets
from logit_rule import check_errors, check_scores, errors, reference_with_our_keys, score
from logits_driver import PAGE, engine
from ranks import compile_split
from sparse_models import SPARSE

pytestmark = pytest.mark.slow

# Tokens, how many of them are the prompt, and copies that run together.
MODES = {"chunks": (75, 72, 1), "decode": (45, 0, 1), "batch": (46, 41, 2)}
SIMULATED_MODES = {"chunks": (67, 66, 1), "decode": (12, 0, 1), "batch": (41, 39, 2)}


@pytest.fixture(scope="module", params=SPARSE)
def checkpoint(request, tmp_path_factory):
    return checkpoints.make(SPARSE[request.param], tmp_path_factory.mktemp(request.param))


def check(backend, plan, checkpoint, mode):
    count, prefill, copies = (SIMULATED_MODES if backend.simulated else MODES)[mode]
    tokens = checkpoint.tokens(count)
    scores = score(plan, tokens, "--max-step-tokens", 64, prefill=prefill, copies=copies)
    check_scores(checkpoint.model, tokens, scores, f"{mode}, {backend.name}")


@pytest.mark.backends("cpu", "sim_90", "sim_120", "gpu")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.simulated_in_sweep(
    unless=lambda backend, mode, checkpoint: (
        (backend.name, mode, checkpoint) == ("sim_90", "chunks", "deepseek_v32")
    )
)
def test_a_sparse_model_meets_the_logit_rule(backend, mode, checkpoint, compile_plan):
    check(backend, compile_plan(backend, checkpoint.folder, *buckets(backend)), checkpoint, mode)


@pytest.mark.backends("sim_90", "gpu")
@pytest.mark.parametrize("split", ["tp2", "dp2+ep", "tp2+pp2"])
@pytest.mark.simulated_in_sweep
def test_a_sparse_model_can_be_split(backend, split, checkpoint, compile_plan):
    check(
        backend, compile_split(compile_plan, backend, checkpoint.folder, split), checkpoint, "batch"
    )


@pytest.mark.backends("cpu", "sim_90", "gpu")
@pytest.mark.simulated_in_sweep
def test_index_keys_come_from_the_prefix_cache(backend, tmp_path):
    """With one layer, a near tie in the prompt cannot reach the rows that are compared."""
    checkpoint = checkpoints.make(SPARSE["deepseek_v32"] | {"num_hidden_layers": 1}, tmp_path)
    plan = backend.compile(tmp_path, tmp_path, "--decode-buckets", 1, "--prefill-buckets", 48)
    with engine(plan, tmp_path) as ask:
        first = ask(checkpoint.tokens(PAGE - 2), max_tokens=5)
        resumed = ask(first.tokens + checkpoint.tokens(3, seed=1))
    assert resumed.cached_tokens == PAGE
    reference = reference_with_our_keys(checkpoint.model, resumed.tokens[:-1], resumed.logits)
    check_errors(errors(resumed.logits, reference), "prefix hit", every_position=True)


@pytest.mark.backends("gpu")
def test_the_real_indexer_on_a_context_that_takes_several_batches_of_scores(backend, tmp_path):
    real = {"index_n_heads": 64, "index_topk": 2048, "max_position_embeddings": 1 << 20}
    checkpoint = checkpoints.make(SPARSE["deepseek_v32"] | real, tmp_path)
    plan = backend.compile(tmp_path, tmp_path, "--decode-buckets", 1, "--prefill-buckets", 1024)
    tokens = checkpoint.tokens(3000)
    check_scores(checkpoint.model, tokens, score(plan, tokens, prefill=2990), "long")


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("mistake", ["one key more", "no bias"])
def test_the_search_does_not_excuse_a_wrong_indexer(backend, mistake, checkpoint, compile_plan):
    changed = copy.deepcopy(checkpoint.model)
    for indexer in indexers(changed):
        if mistake == "no bias":
            indexer.k_norm.bias.data.zero_()
        else:
            indexer.index_topk += 1
    plan = compile_plan(backend, checkpoint.folder, *buckets(backend))
    with pytest.raises(AssertionError, match=r"median|short of the best"):
        check(backend, plan, replace(checkpoint, model=changed), "batch")
