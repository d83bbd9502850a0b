"""Models whose indexer chooses the keys, on contexts that are longer than it keeps."""

import copy
import functools
from dataclasses import replace

import checkpoints
import pytest
from chosen_keys import indexers
from feeding_modes import buckets
from logit_rule import check_scores, score
from logits_driver import PAGE, engine
from programs import run
from ranks import compile_split
from servers import COMPLETIONS, Server
from sparse_models import QUANTISED_SPARSE, REAL_COUNTS, SPARSE

pytestmark = pytest.mark.slow

# Tokens, how many of them are the prompt, and copies that run together.
MODES = {"chunks": (75, 72, 1), "decode": (45, 0, 1), "batch": (46, 41, 2)}
SIMULATED_MODES = {"chunks": (67, 66, 1), "decode": (12, 0, 1), "batch": (41, 39, 2)}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    models = SPARSE | QUANTISED_SPARSE
    return functools.cache(
        lambda name: checkpoints.make(models[name], tmp_path_factory.mktemp(name))
    )


@pytest.fixture(params=SPARSE)
def checkpoint(request, made):
    return made(request.param)


def check(backend, plan, checkpoint, mode, *options):
    count, prefill, copies = (SIMULATED_MODES if backend.simulated else MODES)[mode]
    tokens = checkpoint.tokens(count)
    scores = score(plan, tokens, "--max-step-tokens", 64, *options, prefill=prefill, copies=copies)
    check_scores(checkpoint.model, tokens, scores, f"{mode}, {backend.name}")


@pytest.mark.backends("cpu", "sim_90", "sim_120", "gpu")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.simulated_in_sweep(
    unless=lambda backend, mode, checkpoint: (
        (backend.name, mode, checkpoint) == ("sim_90", "chunks", "deepseek_v4")
    )
)
def test_a_sparse_model_meets_the_logit_rule(backend, mode, checkpoint, compile_plan):
    check(backend, compile_plan(backend, checkpoint.folder, *buckets(backend)), checkpoint, mode)


@pytest.mark.backends("cpu", "sim_90", "gpu")
@pytest.mark.parametrize("name", REAL_COUNTS)
@pytest.mark.sweep(unless=lambda backend: backend.name == "gpu")
def test_so_it_does_with_the_published_heads_and_blocks(backend, name, tmp_path):
    """MiniMax's blocks of 128 leave it a choice only from position 256 on."""
    checkpoint = checkpoints.make(SPARSE[name] | REAL_COUNTS[name] | {"hidden_size": 320}, tmp_path)
    plan = backend.compile(tmp_path, tmp_path, "--decode-buckets", 1, "--prefill-buckets", 160)
    count = (266 if name == "minimax_m3" else 138) + (256 if backend.name == "gpu" else 0)
    tokens = checkpoint.tokens(count)
    check_scores(checkpoint.model, tokens, score(plan, tokens, prefill=count - 3), name)


@pytest.mark.backends("sim_90", "gpu")
@pytest.mark.parametrize("split", ["tp2", "dp2+ep", "tp2+pp2"])
@pytest.mark.simulated_in_sweep
def test_a_sparse_model_can_be_split(backend, split, checkpoint, compile_plan):
    check(
        backend, compile_split(compile_plan, backend, checkpoint.folder, split), checkpoint, "batch"
    )


@pytest.mark.backends("cpu", "sim_90", "gpu")
@pytest.mark.parametrize("name", QUANTISED_SPARSE)
@pytest.mark.simulated_in_sweep
def test_the_published_formats_meet_the_logit_rule(backend, name, made, compile_plan):
    checkpoint = made(name)
    plan = compile_plan(backend, checkpoint.folder, *buckets(backend), "--activations", 16)
    check(backend, plan, checkpoint, "batch")


@pytest.mark.backends("sim_90", "gpu")
@pytest.mark.parametrize("name", QUANTISED_SPARSE)
@pytest.mark.simulated_in_sweep
def test_they_can_be_split_with_experts_and_tables_on_the_host(backend, name, made, compile_plan):
    checkpoint = made(name)
    plan = compile_split(compile_plan, backend, checkpoint.folder, "tp2+ep", "--activations", 16)
    check(backend, plan, checkpoint, "batch", "--host-memory", "auto", "--expert-slots", 3)


@pytest.mark.backends("cpu", "sim_90", "gpu")
@pytest.mark.simulated_in_sweep
def test_a_cached_prefix_gives_the_bits_of_a_cold_run(backend, checkpoint, compile_plan, tmp_path):
    """Entries that are pooled across the page's end, and n-grams, need rows from before it."""
    plan = compile_plan(
        backend, checkpoint.folder, "--decode-buckets", 1, "--prefill-buckets", PAGE
    )
    prompt = checkpoint.tokens(PAGE + 5)
    with engine(plan, tmp_path) as ask:
        cold = ask(prompt)
        ask(prompt[:PAGE] + checkpoint.tokens(6, seed=1), max_tokens=1)
        resumed = ask(prompt)
    assert (cold.cached_tokens, resumed.cached_tokens) == (0, PAGE)
    assert resumed.logits.equal(cold.logits)


@pytest.mark.backends("cpu", "sim_90", "gpu")
@pytest.mark.simulated_in_sweep
def test_drafts_from_the_text_change_no_token(backend, checkpoint, compile_plan):
    """Only a few tokens can be drawn, so that some guesses stand and others do not."""
    plan = compile_plan(
        backend, checkpoint.folder, "--decode-buckets", 4, "--prefill-buckets", PAGE
    )
    request = {
        "prompt": [5 + token % 2 for token in checkpoint.tokens(PAGE - 8)],
        "max_tokens": 16 if backend.simulated else 80,
        "logit_bias": {"5": 100, "6": 100},
        "temperature": 1,
        "seed": 1,
        "return_token_ids": True,
    }
    replies = []
    for drafts in (("--draft", "off"), ("--draft", "lookup", "--draft-tokens", 3)):
        with Server(plan, "--context", 256, "--log", "off", *drafts) as server:
            replies.append(server.post(COMPLETIONS, request)["choices"][0]["token_ids"])
            metrics = server.metrics()
    assert replies[0] == replies[1]
    assert 0 < metrics["accepted_tokens_total"] < metrics["drafted_tokens_total"]


@pytest.mark.backends("cpu", "sim_90", "gpu")
@pytest.mark.parametrize("name", SPARSE)
@pytest.mark.simulated_in_sweep
def test_verify_passes(backend, name, tmp_path):
    """As in the real models, the indexer keeps all of so few tokens. Every expert is chosen too,
    since in so small a model a tipped tie shows in the next rows as well."""
    keeps_all = {
        "qwen4_exp": {"indexer_budget": 2048},
        "minimax_m3": {
            "sparse_attention_config": {
                "sparse_num_index_heads": 2,
                "sparse_attention_freq": [0, 1],
            }
        },
    }
    settings = SPARSE[name] | keeps_all.get(name, {"index_topk": 512})
    experts = next(
        settings[key]
        for key in settings
        if key.endswith(("routed_experts", "num_experts", "local_experts"))
    )
    checkpoints.make(settings | {"num_experts_per_tok": experts}, tmp_path)
    plan = backend.compile(tmp_path, tmp_path, *buckets(backend))
    assert "buckets give the known answers" in plan.run(command="verify").stdout


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("name", ["deepseek_v4", "qwen4_exp"])
def test_what_transformers_saves_gives_the_same_logits(backend, name, made, compile_plan, tmp_path):
    checkpoint = made(name)
    checkpoint.model.save_pretrained(tmp_path)
    tokens = checkpoint.tokens(40)
    saved = score(backend.compile(tmp_path, tmp_path, *buckets(backend)), tokens)
    hub = score(compile_plan(backend, checkpoint.folder, *buckets(backend)), tokens)
    assert saved.logits.equal(hub.logits)


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("name", ["glm5_next", "minimax_m3"])
def test_the_keys_that_transformers_writes_give_the_same_logits(
    backend, name, made, compile_plan, tmp_path
):
    checkpoint = made(name)
    checkpoints.make(SPARSE[name] | {"published": False}, tmp_path)
    tokens = checkpoint.tokens(40)
    saved = score(backend.compile(tmp_path, tmp_path, *buckets(backend)), tokens)
    hub = score(compile_plan(backend, checkpoint.folder, *buckets(backend)), tokens)
    assert saved.logits.equal(hub.logits)


def test_an_fp8_cache_is_refused_by_name(checkpoint):
    options = ("--target", "cpu", "--dry-run", "--kv", "fp8")
    result = run("moec", "compile", checkpoint.folder, *options, check=False)
    assert result.returncode == 1
    assert "--kv fp8 is for layers with full attention, and these " in result.stderr


@pytest.mark.backends("gpu")
def test_the_real_indexer_on_a_context_that_takes_several_batches_of_scores(backend, tmp_path):
    real = {"index_n_heads": 64, "index_topk": 2048, "max_position_embeddings": 1 << 20}
    checkpoint = checkpoints.make(SPARSE["deepseek_v32"] | real, tmp_path)
    plan = backend.compile(tmp_path, tmp_path, "--decode-buckets", 1, "--prefill-buckets", 1024)
    tokens = checkpoint.tokens(3000)
    check_scores(checkpoint.model, tokens, score(plan, tokens, prefill=2990), "long")


def without(name):
    def change(model):
        found = [values for own, values in model.state_dict().items() if own.endswith(name)]
        assert found
        for values in found:
            values.zero_()

    return change


def keeping_one_more(attribute, step=1):
    def change(model):
        for indexer in indexers(model):
            setattr(indexer, attribute, getattr(indexer, attribute) + step)

    return change


MISTAKES = [
    ("deepseek_v32", keeping_one_more("index_topk")),
    ("deepseek_v32", without("k_norm.bias")),
    ("glm_moe_dsa", keeping_one_more("index_topk")),
    ("glm_moe_dsa", without("k_norm.bias")),
    ("deepseek_v4", keeping_one_more("index_topk")),
    ("deepseek_v4", without("indexer.position_bias")),
    ("deepseek_v4", without("2.self_attn.compressor.kv_norm.weight")),
    ("deepseek_v4", without("sinks")),
    ("deepseek_v4", without("hc_head.hc_base")),
    ("glm5_next", keeping_one_more("index_topk", 4)),
    ("glm5_next", without("compress_ape")),
    ("glm5_next", without("A_log")),
    ("glm5_next", without("1.ffn_hc.base")),
    ("qwen4_exp", without("k_layernorm.weight")),
    ("qwen4_exp", without("ple.conv1d.weight")),
    ("qwen4_exp", without("ngram_heads_offsets")),
    ("minimax_m3", keeping_one_more("topk_blocks")),
    ("minimax_m3", keeping_one_more("local_blocks")),
]


@pytest.mark.backends("cpu")
@pytest.mark.parametrize(("name", "mistake"), MISTAKES)
def test_the_search_does_not_excuse_a_mistake(backend, name, mistake, made, compile_plan):
    checkpoint = made(name)
    changed = copy.deepcopy(checkpoint.model)
    mistake(changed)
    plan = compile_plan(backend, checkpoint.folder, *buckets(backend))
    with pytest.raises(AssertionError, match=r"median|short of the best"):
        check(backend, plan, replace(checkpoint, model=changed), "decode")
