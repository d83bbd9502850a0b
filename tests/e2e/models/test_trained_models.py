"""Trained models, a toy gpt-oss and SmolLM2, give the answers and logits of transformers."""

import json

import pytest
import torch
import transformers
from checkpoints import DEVICE
from logit_rule import check_errors, errors, reference_logits, score
from safetensors.torch import load_file
from tokenizers import Tokenizer
from trained_texts import ESSAY, TOY_CLOCK, byte_level_spelling, request_of

pytestmark = pytest.mark.backends("cpu", "gpu")


@pytest.fixture(scope="module")
def cases(toy):
    lines = (toy / "cases.jsonl").read_text(encoding="utf-8").splitlines()
    assert len(lines) == 56
    return [json.loads(line) for line in lines]


@pytest.fixture(scope="module")
def toy_tokenizer(toy):
    return Tokenizer.from_file(str(toy / "tokenizer.json"))


@pytest.mark.backends("cpu")
def test_the_toy_renders_every_prompt_to_the_right_ids(backend, toy, cases, compile_plan):
    plan = compile_plan(backend, toy)
    for case in cases:
        result = plan.run(
            "--chat",
            "--literal-template",
            command="tokenize",
            stdin=request_of(case),
            env=TOY_CLOCK,
        )
        assert json.loads(result.stdout) == case["prompt_ids"]


@pytest.mark.slow
@pytest.mark.parametrize("precision", [(), ("--quantise", "dense=8,experts=8")], ids=["own", "8"])
def test_the_toy_gives_every_reply_exactly_in_one_batch(
    backend, precision, toy, cases, toy_tokenizer, compile_plan
):
    requests = [request_of(case, temperature=0, logprobs=True, max_tokens=200) for case in cases]
    plan = compile_plan(backend, toy, *precision)
    options = ("--context", 2048, "--literal-template")
    result = plan.run(*options, command="batch", stdin="\n".join(requests), env=TOY_CLOCK)
    for case, line in zip(cases, result.stdout.splitlines(), strict=True):
        tokens = json.loads(line)["choices"][0]["logprobs"]["content"]
        ids = [toy_tokenizer.token_to_id(byte_level_spelling(token["bytes"])) for token in tokens]
        assert ids == case["reply_ids"]


def test_the_toy_gives_its_reply_to_the_longest_prompt_alone(
    backend, toy, cases, toy_tokenizer, compile_plan
):
    case = max(cases, key=lambda case: len(case["prompt_ids"]))
    prompt = toy_tokenizer.decode(case["prompt_ids"], skip_special_tokens=False)
    options = ("--raw", "--temperature", 0, "-n", 200, "--context", 2048, "--json")
    result = compile_plan(backend, toy).run("-p", prompt, *options)
    assert json.loads(result.stdout)["token_ids"] == case["reply_ids"]


@pytest.mark.parametrize("prefill", [560, 0, 301], ids=["prompt", "decode", "mix"])
def test_the_toy_meets_the_logit_rule(backend, toy, compile_plan, prefill):
    reference = load_file(toy / "reference.safetensors")
    scores = score(compile_plan(backend, toy), reference["ids"].tolist(), prefill=prefill)
    measured = errors(scores.logits, reference["logits"])
    check_errors(measured, f"toy, prompt of {prefill}, {backend.name}")


@pytest.fixture(scope="module")
def smollm2_reference(smollm2):
    tokens = transformers.AutoTokenizer.from_pretrained(smollm2).encode(ESSAY)
    model = transformers.AutoModelForCausalLM.from_pretrained(smollm2, dtype=torch.float32)
    return tokens, reference_logits(model.to(DEVICE), tokens)


@pytest.mark.slow
def test_smollm2_meets_the_logit_rule(backend, smollm2, compile_plan, request):
    plan = compile_plan(backend, smollm2)  # First, so that it is moec that downloads the weights.
    tokens, reference = request.getfixturevalue("smollm2_reference")
    prefill = len(tokens) - 30
    measured = errors(score(plan, tokens, prefill=prefill).logits[0], reference)
    check_errors(measured[:prefill], f"SmolLM2, prompt, {backend.name}")
    check_errors(measured[prefill:], f"SmolLM2, decode, {backend.name}")


@pytest.mark.slow
def test_smollm2_answers_a_question_and_stops(backend, smollm2, compile_plan):
    options = ("--temperature", 0, "-n", 200, "--json")
    result = compile_plan(backend, smollm2).run("-p", "What is the capital of France?", *options)
    reply = json.loads(result.stdout)
    print(reply["content"])
    assert "capital of France is Paris" in reply["content"]
    assert reply["finish_reason"] == "stop"
