"""The official client against the trained toy gpt-oss."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import Response, ResponseStreamEvent
from programs import BACKENDS
from pydantic import TypeAdapter
from servers import CHAT, COMPLETIONS, RESPONSES, TOY_CLOCK, Server

OPTIONS = ("--context", 1024, "--temperature", 0, "--literal-template")


@pytest.fixture(scope="module")
def plan(compile_plan, toy):
    return compile_plan(BACKENDS["cpu"], toy)


@pytest.fixture(scope="module")
def server(plan):
    with Server(plan, *OPTIONS, "--max-sequences", 16) as running:
        yield running


@pytest.fixture(scope="module")
def cases(toy):
    return [json.loads(line) for line in (toy / "cases.jsonl").read_text("utf-8").splitlines()]


@pytest.fixture(scope="module")
def round_trip(cases):
    """A case that starts with a call and ends with the answer to its result."""
    return next(case for case in cases if case["messages"][-1]["role"] == "tool")


def chat_request(case):
    return {key: case[key] for key in ("messages", "tools", "reasoning_effort")} | {"model": "any"}


def items_of(message):
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": "1", "output": message["content"]}]
    items = []
    if thought := message.get("thinking") or message.get("reasoning"):
        content = [{"type": "reasoning_text", "text": thought}]
        items.append({"type": "reasoning", "id": "1", "summary": [], "content": content})
    if message.get("content"):
        items.append({"role": message["role"], "content": message["content"]})
    for call in message.get("tool_calls", []):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        items.append({"type": "function_call", "call_id": "1", "name": name, "arguments": text})
    return items


def responses_request(case):
    return {
        "model": "any",
        "input": [item for message in case["messages"] for item in items_of(message)],
        "tools": [{"type": "function"} | tool["function"] for tool in case["tools"] or []],
        "reasoning": {"effort": case["reasoning_effort"]},
    }


def call_of(function):
    return {"name": function.name, "arguments": json.loads(function.arguments)}


def through_chat(client, case, streams):
    if streams:
        options = {"stream_options": {"include_usage": True}}
        given = {key: value for key, value in chat_request(case).items() if value}
        with client.chat.completions.stream(**given, **options) as stream:
            completion = stream.get_final_completion()
    else:
        completion = client.chat.completions.create(**chat_request(case))
    (choice,) = completion.choices
    calls = [call_of(call.function) for call in choice.message.tool_calls or []]
    assert choice.finish_reason == ("tool_calls" if calls else "stop")
    counts = (completion.usage.prompt_tokens, completion.usage.completion_tokens)
    return choice.message.reasoning, choice.message.content or None, calls, counts


def respond(client, request, streams):
    if not streams:
        return client.responses.create(**request)
    with client.responses.stream(**request) as stream:
        deltas = "".join(event.delta for event in stream if event.type.endswith(".delta"))
        response = stream.get_final_response()
    texts = [getattr(item, "arguments", None) or item.content[0].text for item in response.output]
    assert deltas == "".join(texts)
    return response


def through_responses(client, case, streams):
    response = respond(client, responses_request(case), streams)
    assert response.status == "completed"
    calls = [call_of(item) for item in response.output if item.type == "function_call"]
    counts = (response.usage.input_tokens, response.usage.output_tokens)
    assert 0 < response.usage.output_tokens_details.reasoning_tokens < counts[1]
    return response.output[0].content[0].text, response.output_text or None, calls, counts


@pytest.mark.slow
@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("through", [through_chat, through_responses])
def test_the_official_client_gets_every_case_right(server, cases, through, streams):
    with server.client() as client, ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda case: through(client, case, streams), cases))
    assert len(answers) == 56
    for case, answer in zip(cases, answers, strict=True):
        calls = [case["tool_call"]] if "tool_call" in case else []
        counts = (len(case["prompt_ids"]), len(case["reply_ids"]))
        assert answer == (case["reasoning"], case.get("answer"), calls, counts)


def prompt_size(server, round_trip, reasoning):
    """Of the case's prompt, when the reasoning that led to the call is handed back."""
    thought = f"<|start|>assistant<|channel|>analysis<|message|>{reasoning}<|end|>"
    return len(round_trip["prompt_ids"]) + server.post("/tokenize", {"prompt": thought})["count"]


def test_a_chat_call_and_its_result_lead_to_the_answer(server, round_trip):
    *asked, _, result = round_trip["messages"]
    with server.client() as client:
        request = chat_request(round_trip | {"messages": asked})
        message = client.chat.completions.create(**request).choices[0].message
        result = result | {"tool_call_id": message.tool_calls[0].id}
        request["messages"] = [*asked, message.model_dump(), result]
        completion = client.chat.completions.create(**request)
    assert completion.choices[0].message.content == round_trip["answer"]
    assert completion.usage.prompt_tokens == prompt_size(server, round_trip, message.reasoning)


@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
def test_a_responses_call_and_its_output_lead_to_the_answer(server, round_trip, streams):
    *asked, _, result = round_trip["messages"]
    request = responses_request(round_trip | {"messages": asked})
    with server.client() as client:
        output = respond(client, request, streams).output
        request["input"] += [item.to_dict() for item in output]
        request["input"].append(items_of(result)[0] | {"call_id": output[-1].call_id})
        response = respond(client, request, streams)
    assert response.output_text == round_trip["answer"]
    assert response.usage.input_tokens == prompt_size(server, round_trip, output[0].content[0].text)


def test_harmony_takes_an_agents_kinds_of_tool(server, cases):
    case = next(case for case in cases if "tool_call" in case)
    request = responses_request(case) | {"store": False, "prompt_cache_key": "1"}
    space = {"type": "namespace", "name": "functions", "description": "", "tools": request["tools"]}
    response = server.post(RESPONSES, request | {"tools": [space, {"type": "web_search"}]})
    call = response["output"][-1]
    assert (call["namespace"], call["name"]) == ("functions", case["tool_call"]["name"])
    assert response["usage"]["input_tokens"] == len(case["prompt_ids"])

    # The toy writes its usual JSON, which has no `input`, so all of it is the input.
    request["tools"] = [{"type": "custom", "name": call["name"]}]
    history = server.post(RESPONSES, request)["output"]
    assert history[-1]["type"] == "custom_tool_call"
    assert json.loads(history[-1]["input"]) == case["tool_call"]["arguments"]
    result = {"type": "custom_tool_call_output", "call_id": history[-1]["call_id"], "output": "Fog"}
    request["input"] += [*history, result]
    assert server.post(RESPONSES, request | {"max_output_tokens": 4})["status"] == "incomplete"


@pytest.mark.parametrize("key", ["answer", "tool_call"])
def test_answers_and_events_have_the_specifications_types(server, cases, key):
    case = next(case for case in cases if key in case)
    ChatCompletion.model_validate(server.post(CHAT, chat_request(case) | {"logprobs": True}))
    Response.model_validate(server.post(RESPONSES, responses_request(case)))
    events = server.stream(RESPONSES, responses_request(case))
    TypeAdapter(list[ResponseStreamEvent]).validate_python(events)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))


def without_ids(value):
    if isinstance(value, list):
        return [without_ids(each) for each in value]
    if not isinstance(value, dict):
        return value
    varying = ("id", "call_id", "created", "created_at", "cached_tokens")
    return {key: without_ids(each) for key, each in value.items() if key not in varying}


def test_batch_gives_the_servers_answers(server, plan, cases, round_trip):
    hot = {"temperature": 3, "seed": 5, "n": 2, "max_tokens": 9, "min_tokens": 9, "logprobs": True}
    requests = [
        (CHAT, chat_request(cases[0]) | {"stop": " is"}),
        (CHAT, chat_request(cases[0]) | hot),
        ("/v1/completions", {"prompt": ["One", "Two"], "echo": True, "logprobs": 2}),
        (RESPONSES, responses_request(round_trip)),
    ]
    lines = "\n".join(json.dumps(request | {"stream": True}) for _, request in requests)
    printed = plan.run(*OPTIONS, command="batch", stdin=lines, env=TOY_CLOCK).stdout
    offline = [json.loads(line) for line in printed.splitlines()]
    assert without_ids(offline) == without_ids([server.post(*each) for each in requests])
    assert offline[0]["choices"][0]["message"]["content"] == "The capital of Norway"


@pytest.mark.parametrize("caches", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_usage_and_metrics_report_the_cached_tokens(plan, cases, caches):
    case = max(cases, key=lambda case: len(case["prompt_ids"]))
    pages = (len(case["prompt_ids"]) - 1) // 64
    assert pages > 0
    wanted = 64 * pages * caches

    def cached(answer):
        usage = answer["usage"]
        return (usage.get("prompt_tokens_details") or usage["input_tokens_details"])[
            "cached_tokens"
        ]

    with Server(plan, *OPTIONS, *([] if caches else ["--no-prefix-cache"])) as server:
        request = chat_request(case) | {"logprobs": True}
        cold, warm = server.post(CHAT, request), server.post(CHAT, request)
        assert (cached(cold), cached(warm)) == (0, wanted)
        assert without_ids(warm) == without_ids(cold)
        several = request | {"n": 2, "stream_options": {"include_usage": True}}
        assert cached(server.stream(CHAT, several)[-1]) == wanted
        assert cached(server.post(RESPONSES, responses_request(case))) == wanted
        completion = {"prompt": case["prompt_ids"], "echo": True}
        assert cached(server.post(COMPLETIONS, completion)) == wanted
        assert cached(server.post(COMPLETIONS, completion | {"logprobs": 1})) == 0
        server.wait_for(cached_tokens_total=5 * wanted, cache_pages_used=0)
        assert (server.metrics()["cache_pages_idle"] > 0) == caches


def test_tokenize_gives_the_prompt_and_each_effort_its_nearest_level(server, cases):
    def ids(effort):
        request = chat_request(cases[0]) | {"reasoning_effort": effort}
        return server.post("/tokenize", request)["tokens"]

    assert ids("max") == ids("xhigh") == ids("high") == cases[0]["prompt_ids"]
    assert ids("none") == ids("minimal") == ids("low") != ids("medium")


def test_tool_choice_none_hides_the_tools_and_gives_no_call(server, plan, cases):
    request = chat_request(next(case for case in cases if "tool_call" in case))
    answer = server.post(CHAT, request | {"tool_choice": "none"})
    assert "tool_calls" not in answer["choices"][0]["message"]
    assert answer["choices"][0]["message"]["content"]
    text = json.dumps(request | {"tool_choice": "none"})
    ids = json.loads(
        plan.run(
            "--chat", "--literal-template", command="tokenize", stdin=text, env=TOY_CLOCK
        ).stdout
    )
    assert ids == server.post("/tokenize", request | {"tools": None})["tokens"]
    assert len(ids) == answer["usage"]["prompt_tokens"]


def test_a_stop_text_in_the_reasoning_ends_nothing(server, cases):
    answer = server.post(CHAT, chat_request(cases[0]) | {"stop": ["Recall"]})
    assert answer["choices"][0]["message"]["content"] == cases[0]["answer"]


@pytest.mark.parametrize("budget", [0, 2])
def test_a_budget_leads_from_the_reasoning_to_another_channel(server, cases, budget):
    settings = {"thinking_token_budget": budget, "return_token_ids": True, "max_tokens": 12}
    ids = server.post(CHAT, chat_request(cases[0]) | settings)["choices"][0]["token_ids"]
    kept = len(server.post("/tokenize", {"prompt": "<|channel|>analysis<|message|>"})["tokens"])
    kept += budget
    assert ids[:kept] == cases[0]["reply_ids"][:kept]
    rest = server.post("/detokenize", {"tokens": ids[kept:]})["prompt"]
    opening = "<|end|><|start|>assistant<|channel|>"
    assert rest.startswith((f"{opening}final", f"{opening}commentary"))
