"""moerun's commands, as a user meets them."""

import array
import collections
import itertools
import json
import math

import pytest
from programs import BACKENDS, run

CPU = BACKENDS["cpu"]
TOY_CLOCK = {"SOURCE_DATE_EPOCH": "1798200000"}  # 2026-12-25, the date in the toy's prompts.
GREEDY = ("--temperature", 0)
AS_TRAINED = (*GREEDY, "--literal-template")  # The toy learnt from its template as it stands.
NORWAY = "What is the capital of Norway?"
OSLO = "The capital of Norway is Oslo."
VOCABULARY = 512
LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 65536,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000,
}


@pytest.fixture(scope="module")
def config_only(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    (folder / "config.json").write_text(json.dumps(LLAMA))
    return folder


@pytest.fixture
def ids_plan(compile_plan, config_only):
    return compile_plan(CPU, config_only, "--weights", "random")


@pytest.fixture
def toy_plan(compile_plan, toy):
    return compile_plan(CPU, toy)


@pytest.fixture(scope="module")
def cases(toy):
    lines = (toy / "cases.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


def assert_fails(result, *words, status=1):
    assert (result.returncode, result.stdout) == (status, "")
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for word in words:
        assert word in result.stderr


def ask(text, **more):
    return {"messages": [{"role": "user", "content": text}]} | more


def batch(plan, requests, *options, check=True):
    lines = [each if isinstance(each, str) else json.dumps(each) for each in requests]
    result = plan.run(*options, command="batch", stdin="\n".join(lines), env=TOY_CLOCK, check=check)
    return [json.loads(line) for line in result.stdout.splitlines()], result


def ids_of(responses):
    return [response["choices"][0]["token_ids"] for response in responses]


def request_of(case):
    keys = ("messages", "tools", "reasoning_effort")
    return {key: case[key] for key in keys} | {"return_token_ids": True}


def check_cases(plan, cases, *options):
    responses, _ = batch(plan, map(request_of, cases), *AS_TRAINED, *options)
    for case, response in zip(cases, responses, strict=True):
        choice = response["choices"][0]
        message = choice["message"]
        assert choice["token_ids"] == case["reply_ids"]
        assert response["usage"]["prompt_tokens"] == len(case["prompt_ids"])
        assert (message["reasoning"], message["content"]) == (case["reasoning"], case.get("answer"))
        calls = [call["function"] for call in message.get("tool_calls", [])]
        calls = [call | {"arguments": json.loads(call["arguments"])} for call in calls]
        assert calls == ([case["tool_call"]] if "tool_call" in case else [])
        assert choice["finish_reason"] == ("tool_calls" if calls else "stop")


@pytest.mark.backends("cpu", "gpu")
@pytest.mark.parametrize(
    "options", [(), ("--max-sequences", 5, "--max-step-tokens", 64)], ids=["together", "staggered"]
)
@pytest.mark.slow
def test_batching_leaves_every_reply_exact(backend, toy, cases, compile_plan, options):
    check_cases(compile_plan(backend, toy), cases, "--context", 640, *options)


@pytest.mark.backends("cpu", "gpu")
@pytest.mark.slow
def test_pausing_leaves_every_reply_exact(backend, toy, cases, compile_plan):
    # The replies alone are too short to outgrow their pages, so each runs on for a whole page.
    requests = [request_of(case) | {"ignore_eos": True, "max_tokens": 65} for case in cases]
    plan = compile_plan(backend, toy)
    responses, result = batch(plan, requests, *AS_TRAINED, "--context", 640, "--cache-tokens", 640)
    assert "sequences were paused" in result.stderr
    for case, ids in zip(cases, ids_of(responses), strict=True):
        assert ids[: len(case["reply_ids"])] == case["reply_ids"]
    # Past the reply the model is unsure, and only the CPU's bits do not depend on the bucket.
    if backend == CPU:
        assert ids_of(responses) == ids_of(batch(plan, requests, *AS_TRAINED, "--context", 640)[0])


@pytest.mark.parametrize(
    "buckets", [("--decode-buckets", 1), ("--decode-buckets", 8)], ids=["only-1", "only-8"]
)
def test_a_plan_with_few_buckets_gives_the_same_replies(toy, cases, compile_plan, buckets):
    plan = compile_plan(CPU, toy, *buckets, "--prefill-buckets", 64)
    check_cases(plan, cases[:10], "--context", 640)


@pytest.mark.backends("sim_90")
@pytest.mark.sweep
def test_steps_queued_ahead_of_the_host_give_the_same_replies(backend, toy, cases, compile_plan):
    plan = compile_plan(backend, toy, "--decode-buckets", 2, "--prefill-buckets", 64)
    shortest = sorted(cases, key=lambda case: len(case["prompt_ids"] + case["reply_ids"]))
    check_cases(plan, shortest[:3], "--context", 128)


def test_batch_answers_a_bad_line_in_its_place_and_goes_on(toy_plan):
    requests = [
        "\ufeff" + json.dumps(ask(NORWAY)) + "\r",
        "{not json",
        "",
        ask(NORWAY, temperature="warm"),
        ask(NORWAY, best_of=2),
        ask("word " * 300),
        {"messages": 3},
        ask(NORWAY, max_tokens=2, stop=None, seed=None),
    ]
    responses, result = batch(toy_plan, requests, *GREEDY, "--context", 200, check=False)
    first, *errors, last = responses
    assert first["choices"][0]["message"]["content"] == OSLO
    for response, word in zip(
        errors, ["JSON", "temperature", "best_of", "length is 200", "messages"], strict=True
    ):
        assert word in response["error"]["message"]
    assert errors[3]["error"]["code"] == "context_length_exceeded"
    assert last["choices"][0]["finish_reason"] == "length"
    assert last["usage"]["completion_tokens"] == 2
    assert result.returncode == 1
    assert "5 of 7 requests failed, first line 2" in result.stderr


def test_batch_takes_and_gives_the_lines_of_openai_s_batch_api(toy_plan):
    def line(custom_id, body, url="/v1/chat/completions"):
        return {"custom_id": custom_id, "method": "POST", "url": url, "body": body}

    requests = [
        line('a "body": {,}\\', ask(NORWAY)),
        line(2**64 + 1, {"prompt": "The", "max_tokens": 2}, "/v1/completions"),
        line("c", {"input": NORWAY}, "/v1/responses"),
        line("d", {"input": "x"}, "/v1/embeddings"),
        line("e", "text"),
        ask(NORWAY, custom_id="f"),
        ask(NORWAY, custom_id="g", temperature="warm"),
    ]
    responses, result = batch(toy_plan, requests, *GREEDY, "--context", 256, check=False)
    assert [each["custom_id"] for each in responses] == [each["custom_id"] for each in requests]
    assert [each["response"]["status_code"] for each in responses[:5]] == [200, 200, 200, 400, 400]
    chat, completion, response, embedding = (each["response"]["body"] for each in responses[:4])
    assert chat["choices"] == responses[5]["choices"]
    assert chat["choices"][0]["message"]["content"] == OSLO
    assert (completion["object"], response["object"]) == ("text_completion", "response")
    assert "/v1/embeddings" in embedding["error"]["message"]
    assert "temperature" in responses[6]["error"]["message"]
    assert "3 of 7 requests failed, first line 4" in result.stderr


def test_a_batch_line_s_body_reaches_the_template_as_it_is_spelled(toy_plan):
    parameters = {"type": "object", "properties": {"x": {"type": "number", "default": 1.0}}}
    function = {"name": "f", "description": "F", "parameters": parameters}
    body = ask("Hi", tools=[{"type": "function", "function": function}], max_tokens=1)
    rounded = json.dumps(body).replace("1.0", "1")
    (wrapped, plain, other), _ = batch(toy_plan, [{"body": body}, body, rounded], "--context", 512)
    sizes = [each["usage"]["prompt_tokens"] for each in (wrapped["response"]["body"], plain, other)]
    assert sizes[0] == sizes[1] != sizes[2]


@pytest.mark.backends("cpu", "gpu")
def test_each_request_in_a_batch_keeps_its_own_sampling(backend, toy, compile_plan):
    hot = ask(NORWAY, temperature=5, max_tokens=12, ignore_eos=True)
    forced = ask(NORWAY, temperature=0, max_tokens=4, logit_bias={"70": 100})
    requests = [
        hot | {"seed": 1},
        hot | {"seed": 1},
        hot | {"seed": 2},
        hot | {"temperature": 0},
        hot | {"top_k": 1},
        hot | {"top_p": 0},
        hot | {"min_p": 1},
        forced,
        forced | {"presence_penalty": 500},
    ]
    requests = [request | {"return_token_ids": True} for request in requests]
    responses, _ = batch(compile_plan(backend, toy), requests, "--context", 256)
    first, again, other, greedy, *cut, biased, penalised = ids_of(responses)
    assert first == again
    assert len({tuple(first), tuple(other), tuple(greedy)}) == 3
    assert cut == [greedy] * 3
    assert biased == [70] * 4
    assert (penalised[0], penalised.count(70)) == (70, 1)


def test_log_probabilities_are_those_of_the_logits(toy_plan, tmp_path):
    request = ask(NORWAY, temperature=0, max_tokens=1, logprobs=True, top_logprobs=3)
    (response,), _ = batch(toy_plan, [request])
    (entry,) = response["choices"][0]["logprobs"]["content"]
    ids = toy_plan.run("--chat", command="tokenize", stdin=json.dumps(request), env=TOY_CLOCK)
    count = len(json.loads(ids.stdout))
    logits = score(toy_plan, tmp_path, "--tokens", ids.stdout)
    last = sorted(logits[-len(logits) // count :], reverse=True)
    total = math.log(sum(map(math.exp, last)))
    listed = [top["logprob"] for top in entry["top_logprobs"]]
    assert listed == pytest.approx([logit - total for logit in last[:3]], abs=1e-3)
    assert entry["logprob"] == listed[0]


def test_a_prompt_prints_the_answer_and_keeps_reasoning_apart(toy_plan):
    direct = toy_plan.run("-p", NORWAY, *GREEDY, "--context", 512)
    piped = toy_plan.run(*GREEDY, "--context", 512, stdin=f"\ufeff{NORWAY}\r\n")
    for result in (direct, piped):
        assert (result.stdout, result.stderr) == (OSLO + "\n", "Recall the capital.\n")


def test_a_prompt_with_json_gives_the_fixed_keys(toy_plan, cases):
    case = cases[0]
    system, user = (message["content"] for message in case["messages"])
    options = ("-p", user, "--system", system, "--reasoning-effort", case["reasoning_effort"])
    undrafted = {"verify_steps": 0, "drafted_tokens": 0, "accepted_tokens": 0}
    assert json.loads(toy_plan.run(*options, *AS_TRAINED, "--json", env=TOY_CLOCK).stdout) == {
        "content": case["answer"],
        "reasoning": case["reasoning"],
        "token_ids": case["reply_ids"],
        "finish_reason": "stop",
        **undrafted,
    }
    cut = json.loads(toy_plan.run(*options, *AS_TRAINED, "--json", "-n", 2, env=TOY_CLOCK).stdout)
    assert cut == {
        "content": "",
        "reasoning": None,
        "token_ids": case["reply_ids"][:2],
        "finish_reason": "length",
        **undrafted,
    }


def score(plan, folder, *options):
    plan.run(*options, "--logits", folder / "logits", command="score")
    return array.array("f", (folder / "logits").read_bytes())


@pytest.mark.parametrize(
    "options", [("--prefill", 0), ("--prefill", 7, "--copies", 5), ("--copies", 3)], ids=str
)
def test_steps_and_copies_give_the_logits_of_one_prompt(ids_plan, tmp_path, options):
    ids = [(7 * index) % VOCABULARY for index in range(300)]
    (tmp_path / "ids").write_text("\n".join(map(str, ids)))
    copies = options[-1] if "--copies" in options else 1
    alone = array.array("f")
    for copy in range(copies):
        shifted = ",".join(str((token + copy) % VOCABULARY) for token in ids)
        alone += score(ids_plan, tmp_path, "--tokens", shifted)
    assert len(alone) == copies * len(ids) * VOCABULARY
    assert score(ids_plan, tmp_path, "--tokens", f"@{tmp_path / 'ids'}", *options) == alone


def test_routing_names_distinct_experts_for_each_token_and_layer(toy_plan, tmp_path):
    options = ("--tokens", "5,9,2,7,1,3", "--prefill", 2, "--copies", 2)
    toy_plan.run(*options, "--routing", tmp_path / "routing", command="score")
    experts = array.array("i", (tmp_path / "routing").read_bytes())
    assert len(experts) == 2 * 6 * 4 * 4
    assert experts[:96] != experts[96:]
    for start in range(0, len(experts), 4):
        assert len(set(experts[start : start + 4]) & set(range(16))) == 4


def test_perplexity_follows_from_the_logits(toy_plan, tmp_path):
    (tmp_path / "text").write_text(OSLO)
    ids = json.loads(toy_plan.run(command="tokenize", stdin=OSLO).stdout)
    logits = score(toy_plan, tmp_path, "--text", tmp_path / "text")
    width = len(logits) // len(ids)
    rows = [logits[index * width : (index + 1) * width] for index in range(len(ids) - 1)]
    losses = [
        math.log(sum(map(math.exp, row))) - row[token]
        for row, token in zip(rows, ids[1:], strict=True)
    ]
    result = toy_plan.run("--text", tmp_path / "text", "--json", command="score")
    expected = pytest.approx(math.exp(sum(losses) / len(losses)), rel=1e-3)
    assert json.loads(result.stdout) == {"tokens": len(ids), "perplexity": expected}


def test_bench_counts_the_bytes_that_a_step_must_read(ids_plan):
    options = ("--input", 20, "--output", 3, "--concurrency", 2, "--profile")
    figures = json.loads(ids_plan.run(*options, "--json", command="bench").stdout)
    for key in ("output", "total", "prefill", "decode", "floor"):
        assert figures[f"{key}_tokens_per_s"] > 0
    for key in ("ttft_ms", "tpot_ms", "itl_ms", "e2e_ms"):
        assert 0 < figures[key]["median"] <= figures[key]["p99"]
        assert figures[key]["mean"] > 0
    assert figures["load_s"] > 0
    assert figures["device"]
    assert (figures["decode_sequences_per_step"], figures["experts_per_layer"]) == (2, 0)
    matrices = 2 * (2 * 128 * (128 + 64 + 64 + 128 + 3 * 256) + 128 * VOCABULARY)
    cache = 2 * 21 * 2 * (2 * 64 * 2)
    assert (
        matrices + cache <= figures["decode_bytes_per_step"] <= ids_plan.inspect()["weight_bytes"]
    )
    longer = json.loads(ids_plan.run(*options, "--input", 41, "--json", command="bench").stdout)
    assert longer["decode_bytes_per_step"] == figures["decode_bytes_per_step"] + cache
    kernels = figures["profile"]["decode"]["kernels"]
    assert sum(kernel["bytes_per_step"] for kernel in kernels) == figures["decode_bytes_per_step"]
    assert "% of floor" in ids_plan.run(*options, command="bench").stdout


@pytest.mark.slow
def test_bench_counts_only_the_keys_of_the_current_chunk(tmp_path):
    chunked = {"model_type": "llama4_text", "attention_chunk_size": 32, "no_rope_layers": [1, 1]}
    dense = {"architectures": None, "head_dim": 64, "moe_layers": [], "intermediate_size_mlp": 256}
    (tmp_path / "config.json").write_text(json.dumps(LLAMA | chunked | dense))
    plan = CPU.compile(tmp_path, tmp_path, "--weights", "random")

    def step_bytes(prompt):
        result = plan.run("--input", prompt, "--output", 3, "--json", command="bench")
        return json.loads(result.stdout)["decode_bytes_per_step"]

    key_bytes = 2 * (2 * 64 * 2)
    assert step_bytes(32 + 5) == step_bytes(5) == step_bytes(25) - 20 * key_bytes


@pytest.mark.backends("cpu", "gpu")
def test_a_trace_has_each_launch_inside_its_step(backend, config_only, compile_plan, tmp_path):
    plan = compile_plan(backend, config_only, "--weights", "random")
    options = ("--input", 20, "--output", 4, "--profile", "--json", "--trace")
    profile = json.loads(plan.run(*options, tmp_path / "trace", command="bench").stdout)["profile"]
    events = json.loads((tmp_path / "trace").read_text())["traceEvents"]
    tracks = {event["args"]["name"]: event["tid"] for event in events if event["ph"] == "M"}

    def slices(track):
        return [
            (event["name"], round(event["ts"] * 1000), round((event["ts"] + event["dur"]) * 1000))
            for event in events
            if event["ph"] == "X" and event["tid"] == tracks[track]
        ]

    steps, kernels = slices("Steps"), slices("Kernels")
    assert [name for name, _, _ in steps] == ["prefill", "decode", "decode", "decode"]
    assert all(first[2] <= second[1] for first, second in itertools.pairwise(kernels))
    for phase, start, end in steps:
        launches = {each["name"]: each["launches_per_step"] for each in profile[phase]["kernels"]}
        inside = [name for name, begins, ends in kernels if start <= begins <= ends <= end]
        assert collections.Counter(inside) == launches
    assert_fails(plan.run(*options, plan.path, command="bench", check=False), "overwrite the plan")


def test_bench_uses_the_prefix_cache_only_for_later_turns(ids_plan):
    def bench(*options):
        sizes = ("--input", 100, "--output", 30, "--requests", 2)
        return json.loads(ids_plan.run(*sizes, *options, "--json", command="bench").stdout)

    figures = bench("--turns", 3)
    assert figures["cached_tokens"] == 2 * (128 + 128)
    assert figures["next_turn_ttft_ms"]["median"] > 0
    assert bench("--turns", 3, "--no-prefix-cache")["cached_tokens"] == 0
    figures = bench()
    assert (figures["cached_tokens"], figures["next_turn_ttft_ms"]["median"]) == (0, None)
    assert (
        "later turn"
        in ids_plan.run("--input", 9, "--output", 2, "--turns", 2, command="bench").stdout
    )
    refusal = ids_plan.run("--turns", 9, "--context", 100, command="bench", check=False)
    assert_fails(refusal, "9 turns", "context of 100")


def test_bench_of_one_sequence_reads_its_own_experts_only(toy_plan):
    result = toy_plan.run("--input", 8, "--output", 4, "--json", command="bench")
    figures = json.loads(result.stdout)
    assert (figures["experts_per_layer"], figures["uniform_experts_per_layer"]) == (4, 4)


def test_a_default_context_shrinks_to_fit_and_an_explicit_one_fails(toy_plan):
    options = ("-p", NORWAY, *GREEDY, "--memory", "20M")
    result = toy_plan.run(*options)
    assert "the context is reduced from 131072 to" in result.stderr
    assert result.stdout == OSLO + "\n"
    refusal = toy_plan.run(*options, "--context", 100000, check=False)
    assert_fails(refusal, "too little memory", "would fit")
    fitting = refusal.stderr.split()[-3]
    assert toy_plan.run(*options, "--context", fitting).stdout == OSLO + "\n"


def test_text_that_is_not_utf_8_is_refused_with_its_own_offset(toy_plan, tmp_path):
    latin = "caf\udce9"
    (tmp_path / "text").write_bytes(b"\xef\xbb\xbfcaf\xe9")
    for command, options, stdin, name, offset in [
        (None, (), latin, "standard input", 3),
        (None, ("--raw",), "\ufeff" + latin, "standard input", 6),
        (None, ("-p", latin), "", "the prompt", 3),
        (None, ("-p", "Hi", "--system", latin), "", "--system", 3),
        ("score", ("--text", tmp_path / "text"), "", tmp_path / "text", 6),
    ]:
        result = toy_plan.run(*options, command=command, stdin=stdin, check=False)
        assert_fails(result, f"{name} is not valid UTF-8: byte 0xE9 at offset {offset}\n")


def test_a_file_that_is_no_plan_is_refused_in_one_line(ids_plan, tmp_path):
    (tmp_path / "notes").write_text("Not a plan.\n" * 1000)
    (tmp_path / "empty").touch()
    (tmp_path / "cut").write_bytes(ids_plan.path.read_bytes()[:-100])
    for path in ("notes", "empty", "cut", "absent", ""):
        assert_fails(run("moerun", tmp_path / path, "-p", "Hi", check=False), str(tmp_path / path))


@pytest.mark.parametrize(
    ("command", "options", "words"),
    [
        ("score", ("--tokens", "1,2", "--memory", "100K"), ("too little memory", "100.0 KiB")),
        ("score", ("--tokens", "1,2,3", "--context", 2), ("3 tokens", "context of 2")),
        ("score", ("--tokens", "1,512"), ("token id 512",)),
        ("score", ("--tokens", "1,x"), ("'x' is not a token id",)),
        ("score", ("--tokens", "1", "--logits", "/dev/full"), ("/dev/full",)),
        ("score", ("--tokens", "1", "--context", 65537), ("maximum, 65536",)),
        ("bench", ("--input", 90, "--output", 20, "--context", 100), ("context of 100",)),
        ("tokenize", (), ("takes ids only",)),
        (None, ("-p", "Hello"), ("takes ids only",)),
    ],
)
def test_what_cannot_be_done_is_refused_in_one_line(ids_plan, command, options, words):
    assert_fails(ids_plan.run(*options, command=command, check=False), *words)


@pytest.mark.backends("sim_90")
@pytest.mark.parametrize(
    ("machine", "words"),
    [
        ({"MOEC_STANDIN_CAPABILITY": "80"}, ("sm_90", "sm_80")),
        ({"MOEC_STANDIN_DRIVER": "11040"}, ("driver", "11.4")),
        ({"MOEC_STANDIN_MEMORY_MB": "1"}, ("too little memory",)),
    ],
    ids=["another-gpu", "old-driver", "small-gpu"],
)
def test_a_gpu_that_cannot_run_the_plan_is_refused_in_one_line(
    backend, config_only, compile_plan, machine, words
):
    buckets = ("--decode-buckets", 1, "--prefill-buckets", 64)
    plan = compile_plan(backend, config_only, "--weights", "random", *buckets)
    assert_fails(plan.run("--tokens", "1,2", command="score", env=machine, check=False), *words)


def test_a_prompt_longer_than_the_context_is_refused_in_one_line(toy_plan):
    result = toy_plan.run("-p", "word " * 200, "--context", 100, check=False)
    assert_fails(result, "more than the context of 100")


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        ((), "no plan"),
        (("x.plan", "--fast"), "--fast"),
        (("x.plan", "-p"), "-p needs a value"),
        (("x.plan", "-n", "-1"), "-n"),
        (("x.plan", "--top-p", "1.5"), "--top-p"),
        (("x.plan", "--memory", "lots"), "--memory"),
        (("x.plan", "--reasoning-effort", "most"), "high, xhigh or max"),
        (("x.plan", "--input", "5"), "does not apply"),
        (("score", "x.plan"), "--tokens or --text"),
        (("scroe", "x.plan"), "'scroe' is not a command"),
    ],
)
def test_wrong_usage_exits_with_2(arguments, word):
    assert_fails(run("moerun", *arguments, check=False), word, status=2)
