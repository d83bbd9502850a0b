"""Drafts save steps and change no answer."""

import json

import pytest
from programs import BACKENDS
from ranks import compile_split
from servers import DRAFTING_CONFIG, Puppet, Server
from tokenizers import Tokenizer
from trained_texts import TOY_CLOCK, request_of

pytestmark = [pytest.mark.slow, pytest.mark.backends("cpu", "gpu")]

LOAD = ("--context", 2048, "--literal-template")
SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string"},
        "days": {"type": "array", "items": {"enum": [1, 2]}},
    },
    "required": ["city", "days"],
}
SETTINGS = [
    {"temperature": 0},
    {"temperature": 0, "max_tokens": 7},
    {"temperature": 0, "stop": ["e ", " the"]},
    {"temperature": 0, "min_tokens": 45},
    {"temperature": 0.9, "logprobs": True, "top_logprobs": 2},
    {"temperature": 2.5},
    {"temperature": 1.5, "top_k": 20, "top_p": 0.9, "min_p": 0.01},
    {"temperature": 0, "repetition_penalty": 3, "logit_bias": {"70": 3}},
    {"temperature": 1, "presence_penalty": 2, "frequency_penalty": 2},
    {
        "temperature": 1,
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}},
    },
    {"temperature": 0.7, "n": 2},
]


@pytest.fixture(scope="module")
def draft(shared_models):
    return shared_models / "toy-gpt-oss-eagle3"


@pytest.fixture(scope="module")
def cases(toy):
    return [json.loads(line) for line in (toy / "cases.jsonl").read_text("utf-8").splitlines()]


@pytest.fixture
def plan(backend, toy, draft, compile_plan):
    return compile_plan(backend, toy, "--draft", draft, "--decode-buckets", "1,4,8,32")


def test_the_toy_takes_as_many_steps_as_its_reference(plan, toy, draft, cases):
    tokenizer = Tokenizer.from_file(str(toy / "tokenizer.json"))
    with Server(plan, *LOAD, "--draft-tokens", 3, "--log", "off") as server:
        for case in cases:
            request = {"prompt": case["prompt_ids"], "temperature": 0, "max_tokens": 200}
            reply = server.post("/v1/completions", request | {"skip_special_tokens": False})
            assert reply["usage"]["completion_tokens"] == len(case["reply_ids"])
            assert reply["choices"][0]["text"] == tokenizer.decode(case["reply_ids"][:-1], False)
        steps, accepted = (
            server.metrics()[f"{name}_total"] for name in ("verify_steps", "accepted_tokens")
        )
    expected = json.loads((draft / "acceptance.json").read_text())["total"]
    print(f"{steps} steps and {accepted} accepted drafts; the reference has {expected}")
    assert steps == pytest.approx(expected["steps"], rel=0.02)
    assert accepted == pytest.approx(expected["accepted"], rel=0.02)


def varied_requests(cases):
    pairs = [(case, SETTINGS[index % len(SETTINGS)]) for index, case in enumerate(cases[:44])]
    return [
        request_of(case, **{"max_tokens": 60, "seed": seed} | settings)
        for seed, (case, settings) in enumerate(pairs)
        if not (case["tools"] and "response_format" in settings)
    ]


def without_call_ids(choice):
    for call in choice["message"].get("tool_calls") or []:
        del call["id"]
    return choice


def choices_of(plan, requests, *options):
    lines = plan.run(*options, command="batch", stdin="\n".join(requests), env=TOY_CLOCK).stdout
    return [list(map(without_call_ids, json.loads(line)["choices"])) for line in lines.splitlines()]


@pytest.mark.backends("cpu")
@pytest.mark.parametrize(
    "options",
    [(), ("--draft-tokens", 7), ("--draft", "lookup", "--draft-tokens", 3), ("--draft", "lookup")],
    ids=["model", "model-7", "lookup-3", "lookup"],
)
def test_seeded_text_is_the_same_with_every_setting(plan, cases, options):
    requests = varied_requests(cases)
    load = (*LOAD, "--max-sequences", 4)
    assert choices_of(plan, requests, *load, *options) == choices_of(
        plan, requests, *load, "--draft", "off"
    )


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("source", ["auto", "lookup"], ids=["mtp", "lookup"])
def test_a_recurrent_model_gives_the_same_seeded_text(backend, source, tmp_path):
    """Its weights are random, so it takes many tokens for some drafts to stand."""
    plan = Puppet(tmp_path, config=DRAFTING_CONFIG).plan
    requests = [
        {
            "messages": [{"role": "user", "content": f"Say {seed} " * 9}],
            "max_tokens": 150,
            "seed": seed,
        }
        | settings
        for seed, settings in enumerate(SETTINGS * 4)
    ]
    results = []
    for options in (("--draft", "off"), ("--draft", source, "--draft-tokens", 3)):
        with Server(plan, "--context", 256, "--log", "off", *options) as server:
            results.append(
                [server.post("/v1/chat/completions", each)["choices"] for each in requests]
            )
            accepted = server.metrics()["accepted_tokens_total"]
    assert results[0] == results[1]
    assert accepted > 5


@pytest.mark.backends("gpu")
@pytest.mark.parametrize("source", ["auto", "lookup"])
def test_in_one_bucket_a_gpu_gives_the_same_text_too(
    backend, toy, draft, cases, compile_plan, source
):
    """Another bucket rounds otherwise, and so may tip a near tie."""
    plan = compile_plan(backend, toy, "--draft", draft, "--decode-buckets", 4)
    requests = [line for line in varied_requests(cases) if "logprobs" not in line]
    load = (*LOAD, "--max-sequences", 1, "--no-prefix-cache")
    drafted = choices_of(plan, requests, *load, "--draft", source, "--draft-tokens", 3)
    assert drafted == choices_of(plan, requests, *load, "--draft", "off")


def reply_to(plan, prompt, tokens, *options):
    arguments = (
        "-p",
        prompt,
        "--raw",
        "--temperature",
        0,
        "-n",
        tokens,
        "--context",
        512,
        "--json",
    )
    return json.loads(plan.run(*arguments, *options).stdout)


@pytest.mark.backends("sim_90", "gpu")
@pytest.mark.simulated_in_sweep
def test_two_ranks_draft_as_one_does(backend, toy, draft, cases, compile_plan):
    case = min(cases, key=lambda case: len(case["prompt_ids"]))
    prompt = Tokenizer.from_file(str(toy / "tokenizer.json")).decode(case["prompt_ids"], False)
    whole = compile_plan(BACKENDS["cpu"], toy, "--draft", draft)
    split = compile_split(compile_plan, backend, toy, "tp2", "--draft", draft)
    replies = [reply_to(plan, prompt, 12, "--draft-tokens", 3) for plan in (whole, split)]
    assert replies[0]["accepted_tokens"] > 4
    for key in ("token_ids", "verify_steps", "accepted_tokens"):
        assert replies[0][key] == replies[1][key]
