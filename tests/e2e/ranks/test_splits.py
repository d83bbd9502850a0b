"""What moec says of a split before anything runs: its memory, or why it cannot work."""

import json
import re

import pytest
from programs import BACKENDS, run
from real_models import real_model

pytestmark = pytest.mark.slow

# A model's card, its split, and how many ranks that makes.
REAL_SPLITS = {
    "llama-4-maverick-17b-128e-instruct-fp8": (
        ("--target", "sm_90", "--memory", "79G"),
        ("--tp", 8),
        8,
    ),
    "qwen3-32b-awq": (("--target", "sm_86", "--memory", "11G"), ("--tp", 4), 4),
    "gpt-oss-120b": (("--target", "sm_90", "--memory", "47G"), ("--dp", 2, "--ep"), 2),
}


@pytest.fixture(autouse=True)
def _needs_the_cuda_side():
    if reason := BACKENDS["sim_90"].why_not():
        pytest.skip(reason)


def fit(model, *options, **more):
    return run("moec", "fit", model, "--json", *options, **more)


@pytest.mark.parametrize("name", REAL_SPLITS)
def test_a_model_too_large_for_one_card_fits_when_split(name):
    card, split, ranks = REAL_SPLITS[name]
    whole = json.loads(fit(real_model(name), *card).stdout)
    answer = json.loads(fit(real_model(name), *card, *split).stdout)
    assert answer["fits"]
    assert not whole["fits"]
    weights = [rank["weight_bytes"] for rank in answer["ranks"]]
    assert len(weights) == ranks
    assert whole["weight_bytes"] <= sum(weights) < 1.08 * whole["weight_bytes"]
    assert answer["memory_bytes"] == max(rank["memory_bytes"] for rank in answer["ranks"])
    shares = ranks if split[0] == "--tp" else 1
    assert answer["kv_bytes_per_token"] * shares == whole["kv_bytes_per_token"]


@pytest.mark.parametrize("name", ["qwen3.5-122b-a10b-fp8", "nemotron-3-super-120b-a12b-nvfp4"])
def test_a_rank_holds_only_its_share_of_the_recurrent_states(name):
    card = ("--target", "sm_90", "--memory", "200G", "--decode-buckets", 1, "--prefill-buckets", 64)
    whole, share = (
        json.loads(fit(real_model(name), *card, *split).stdout)["state_bytes_per_sequence"]
        for split in ((), ("--tp", 4, "--ep"))
    )
    assert whole == 4 * share


def test_mavericks_default_context_is_its_whole_one():
    name = "llama-4-maverick-17b-128e-instruct-fp8"
    card, split, _ = REAL_SPLITS[name]
    answer = json.loads(fit(real_model(name), *card, *split).stdout)
    assert (answer["context"], answer["max_sequences"]) == (1048576, 128)


@pytest.mark.parametrize("name", REAL_SPLITS)
@pytest.mark.sweep
def test_a_few_layers_of_it_compile(name, tmp_path):
    card, split, ranks = REAL_SPLITS[name]
    plan = tmp_path / "model.plan"
    options = (*card[:2], *split, "--weights", "random", "--layers", 2)
    result = run("moec", "compile", real_model(name), "-o", plan, *options, timeout=3600)
    assert "warning: kernel" not in result.stderr
    assert len(json.loads(run("moec", "inspect", plan, "--json").stdout)["ranks"]) == ranks
    plan.unlink()


@pytest.mark.parametrize(
    ("name", "split", "reason", "nearest"),
    [
        ("qwen3-30b-a3b-fp8", "--tp 8", "768 columns in blocks of 128", "--tp 8 --ep"),
        ("llama-3.1-8b", "--tp 64", "32 query and 8 KV heads", "--tp 32 --pp 2"),
        ("llama-3.1-8b", "--dp 2 --ep", "no experts", "--dp 2"),
        ("mixtral-8x7b", "--tp 4 --dp 4 --ep", "8 experts are too few", "--tp 4 --dp 4"),
    ],
)
def test_a_split_that_cannot_work_is_refused_with_some_that_can(name, split, reason, nearest):
    check_refusal(real_model(name), split, reason, nearest)


def test_more_stages_than_layers_are_refused_with_splits_that_can_work(toy):
    check_refusal(toy, "--pp 8", "there are 4", "--tp 2 --pp 4")


def check_refusal(model, split, reason, nearest):
    card = ("--target", "sm_90", "--memory", "80G", "--decode-buckets", 1, "--prefill-buckets", 64)
    result = fit(model, *card, *split.split(), check=False)
    assert result.returncode == 1
    pattern = rf"moec: {split} cannot work: .*{reason}.*; the nearest that can: (.*)\n"
    suggestions = re.fullmatch(pattern, result.stderr)[1].split(", or ")
    assert suggestions[0] == nearest
    for suggestion in suggestions:
        fit(model, *card, *suggestion.split())


def test_compiling_a_split_that_cannot_work_leaves_no_plan(small_checkpoint, tmp_path):
    model = small_checkpoint("awq_for_ranks").folder
    options = ("-o", tmp_path / "model.plan", "--target", "sm_80", "--tp", 8)
    result = run("moec", "compile", model, *options, check=False)
    assert result.returncode == 1
    assert re.search("--tp 8 cannot work: .*; the nearest that can: --tp 4 --pp 2", result.stderr)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("split", ["--pp 17", "--tp 32 --dp 16", "--dp 0"])
def test_too_many_ranks_or_none_are_wrong_usage(split):
    assert fit("unread", "--memory", "1G", *split.split(), check=False).returncode == 2
