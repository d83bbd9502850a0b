"""Answers and tool calls that are held to a schema, through the programs and the clients."""

import json

import pytest
from programs import BACKENDS, run
from pydantic import BaseModel, Field
from schemas import PIECES, SCHEMAS, SHORT, check_answer, closed
from servers import CHAT, COMPLETIONS, END, RESPONSES, Puppet, Server

HELLO = [{"role": "user", "content": "Hello"}]
PARAMETERS = {"look": closed(at=SHORT), "go": closed(steps={"type": "integer", "maximum": 9})}
WEATHER = closed(city={"enum": ["Oslo", "Lima"]}, days={"enum": [1, 2]})


def json_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "any", "schema": schema}}


def tools_for(parameters, **more):
    return [
        {"type": "function", "function": {"name": name, "parameters": schema} | more}
        for name, schema in parameters.items()
    ]


def answer_batch(plan, requests, *options):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    result = plan.run("--threads", 1, "--context", 1024, *options, command="batch", stdin=lines)
    return [json.loads(line)["choices"] for line in result.stdout.split("\n")[:-1]]


@pytest.fixture(scope="module")
def puppet(tmp_path_factory):
    return Puppet(tmp_path_factory.mktemp("puppet"), PIECES)


@pytest.fixture(scope="module")
def server(puppet):
    with Server(puppet.plan, "--context", 2048, "--max-sequences", 8) as running:
        yield running


@pytest.mark.backends("cpu", "gpu")
def test_every_finished_answer_of_random_weights_fits_its_schema(backend, tmp_path):
    buckets = ("--decode-buckets", 32, "--prefill-buckets", 64)
    puppet = Puppet(tmp_path, PIECES, *buckets, backend=backend.name)
    common = {"messages": HELLO, "temperature": 1, "n": 6, "max_tokens": 400, "seed": 1}
    requests = [common | {"response_format": json_format(schema)} for schema in SCHEMAS.values()]
    answers = answer_batch(puppet.plan, requests)
    assert len(SCHEMAS) >= 30
    for (name, schema), choices in zip(SCHEMAS.items(), answers, strict=True):
        finished = [choice for choice in choices if choice["finish_reason"] != "length"]
        assert finished, name
        for choice in finished:
            check_answer(choice["message"]["content"], schema)


def test_an_answer_that_the_limit_cuts_says_length(server):
    schema = {"type": "array", "minItems": 100}
    request = {"prompt": "a", "max_tokens": 20, "response_format": json_format(schema)}
    (choice,) = server.post(COMPLETIONS, request)["choices"]
    assert choice["finish_reason"] == "length"
    assert choice["text"].startswith("[")
    text = {"format": {"type": "json_schema", "name": "any", "schema": schema}}
    response = server.post(RESPONSES, {"input": "a", "max_output_tokens": 20, "text": text})
    assert (response["status"], response["text"]) == ("incomplete", text)


def test_a_stream_gives_the_same_object(server):
    request = {"messages": HELLO, "response_format": {"type": "json_object"}, "seed": 3}
    request |= {"temperature": 1, "logit_bias": {str(ord(byte)): 4 for byte in '"}]'}}
    content = server.post(CHAT, request)["choices"][0]["message"]["content"]
    deltas = [chunk["choices"][0]["delta"] for chunk in server.stream(CHAT, request)]
    assert "".join(delta.get("content", "") for delta in deltas) == content
    assert isinstance(json.loads(content), dict)


def test_a_thought_that_the_prompt_opens_is_free(server, puppet):
    request = {"messages": HELLO, "chat_template_kwargs": {"must_think": True}}
    request |= puppet.says("H", "m", "</think>", "X", "null")
    request["response_format"] = json_format({"type": ["null", "boolean"]})
    message = server.post(CHAT, request)["choices"][0]["message"]
    assert (message["reasoning"], message["content"].strip()) == ("Hm", "null")


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"tool_choice": "required"}, {"look", "go"}),
        ({"tool_choice": "required", "parallel_tool_calls": False}, {"look", "go"}),
        ({"tool_choice": {"type": "function", "function": {"name": "go"}}}, {"go"}),
    ],
)
def test_a_forced_call_fits_its_tool(server, puppet, settings, names):
    request = {"messages": HELLO, "tools": tools_for(PARAMETERS), "temperature": 1, "seed": 1}
    request |= {"n": 16, "logit_bias": {puppet.id_of("<think>"): -100, END: 2}} | settings
    seen, most_calls = set(), 0
    for choice in server.post(CHAT, request)["choices"]:
        assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", None)
        most_calls = max(most_calls, len(choice["message"]["tool_calls"]))
        for call in choice["message"]["tool_calls"]:
            check_answer(call["function"]["arguments"], PARAMETERS[call["function"]["name"]])
            seen.add(call["function"]["name"])
    assert seen == names
    assert (most_calls > 1) == (settings == {"tool_choice": "required"})


def test_only_a_strict_tool_is_refused_for_its_schema(server, puppet):
    parameters = {"find": closed(text={"type": "array", "uniqueItems": True})}
    request = {"messages": HELLO, "tool_choice": "required", "parallel_tool_calls": False}
    biases = {puppet.id_of("<think>"): -100, ord("}"): 100, ord("{"): 50}
    biases |= {puppet.id_of('":{"'): -100}  # It would start a key along with the arguments.
    request |= {"temperature": 0, "logit_bias": biases}
    error = server.post(CHAT, request | {"tools": tools_for(parameters, strict=True)}, 400)["error"]
    assert error["param"] == "tools"
    assert "'find': uniqueItems is not supported" in error["message"]
    (choice,) = server.post(CHAT, request | {"tools": tools_for(parameters)})["choices"]
    assert choice["message"]["tool_calls"][0]["function"]["arguments"] == "{}"
    server.wait_for_log("'find' is not strict, and may get any object: uniqueItems")


@pytest.mark.parametrize(
    ("path", "parameter", "value", "words"),
    [
        (CHAT, "response_format", json_format({"contains": {}}), "contains is not supported"),
        (CHAT, "response_format", json_format(False), "no value satisfies"),
        (CHAT, "response_format", {"type": "json_schema"}, "has no schema"),
        (CHAT, "response_format", "json", "must have the type"),
        (CHAT, "tool_choice", "required", "no tools"),
        (CHAT, "tool_choice", {"type": "function", "function": {"name": "fly"}}, "'fly'"),
        (CHAT, "tool_choice", {"type": "function", "name": "fly"}, "lacks its function's name"),
        (CHAT, "tool_choice", {"type": "allowed_tools"}, "must be auto"),
        (CHAT, "tools", tools_for({"a b": {}}, strict=True), "no space"),
        (CHAT, "tools", tools_for({"a": {"type": "null"}}, strict=True), "no object satisfies"),
        (RESPONSES, "text", {"format": {"type": "json_schema", "schema": {"if": {}}}}, "if is not"),
        (RESPONSES, "response_format", {"type": "json_object"}, "text.format"),
    ],
)
def test_what_cannot_be_enforced_gets_a_400_that_names_it(server, path, parameter, value, words):
    request = {"messages": HELLO} if path == CHAT else {"input": "Hello"}
    error = server.post(path, request | {parameter: value}, 400)["error"]
    assert error["param"] == parameter
    assert words in error["message"]


def test_the_terminal_takes_a_schema_file(puppet, tmp_path):
    path = tmp_path / "schema.json"
    path.write_bytes(b"\xef\xbb\xbf" + json.dumps(WEATHER, indent=2).replace("\n", "\r\n").encode())
    options = ("-p", "Hello", "--json-schema", path, "--context", 4096, "--temperature", 1)
    for mode in ((), ("--raw",)):
        check_answer(puppet.plan.run(*options, "--seed", 2, *mode).stdout, WEATHER)
    for content, words in [
        ('{"items": {"pattern": "("}}', "#/items/pattern"),
        ("{,", "line 1"),
        ('{"city": "Oslo"}', "no JSON schema"),
    ]:
        path.write_text(content)
        result = puppet.plan.run(*options, check=False)
        assert (result.returncode, result.stdout) == (1, "")
        assert f"{path}: " in result.stderr
        assert words in result.stderr


@pytest.mark.parametrize(
    "saved",
    [
        json_format(WEATHER),
        json_format(WEATHER)["json_schema"],
        {"type": "json_schema", "name": "any", "schema": WEATHER},
        tools_for({"any": WEATHER})[0],
        WEATHER | {"schema": {"type": "null"}},
    ],
)
def test_the_terminal_finds_the_schema_in_a_saved_format_or_tool(puppet, tmp_path, saved):
    path = tmp_path / "schema.json"
    path.write_text(json.dumps(saved))
    result = puppet.plan.run("-p", "Hi", "--raw", "--json-schema", path, "--context", 512)
    check_answer(result.stdout, WEATHER)


def test_the_terminal_fails_when_it_cuts_an_answer_unless_its_json_says_so(puppet, tmp_path):
    path = tmp_path / "schema.json"
    path.write_text(json.dumps(WEATHER))
    options = ("-p", "Hi", "--raw", "--json-schema", path, "--context", 512, "-n", 3)
    result = puppet.plan.run(*options, check=False)
    assert (result.returncode, result.stdout[0]) == (1, "{")
    assert "cut short: its length has reached -n 3" in result.stderr
    assert json.loads(puppet.plan.run(*options, "--json").stdout)["finish_reason"] == "length"


def test_the_example_continues_a_text_with_one_of_its_options(puppet):
    options = ["unknown", "un", "né"]
    assert run("choose", puppet.plan.path, "Pick:", *options).stdout.rstrip("\n") in options


@pytest.fixture(scope="module")
def toy_server(compile_plan, toy):
    options = ("--context", 1024, "--temperature", 0, "--max-sequences", 4, "--literal-template")
    with Server(compile_plan(BACKENDS["cpu"], toy), *options) as running:
        yield running


@pytest.fixture(scope="module")
def cases(toy):
    return [json.loads(line) for line in (toy / "cases.jsonl").read_text("utf-8").splitlines()]


def chat_request(case):
    return {key: case[key] for key in ("messages", "tools", "reasoning_effort")}


def test_the_toys_reasoning_is_untouched_on_first_and_later_turns(toy_server, cases):
    def is_later(case):
        return any(message["role"] == "assistant" for message in case["messages"])

    short = [case for case in cases if case.get("answer") and len(case["prompt_ids"]) < 300]
    first = [case for case in short if case["reasoning"] and not is_later(case)][:3]
    later = [case for case in short if case["reasoning"] and is_later(case)][:3]
    assert len(first) == len(later) == 3
    for case in first + later:
        request = chat_request(case) | {"response_format": json_format(WEATHER)}
        message = toy_server.post(CHAT, request)["choices"][0]["message"]
        assert message["reasoning"] == case["reasoning"]
        check_answer(message["content"], WEATHER)


def test_a_strict_tool_leaves_the_toys_own_calls_and_answers_as_they_are(toy_server, cases):
    with_tools = [case for case in cases if case["tools"]]
    for wants_call in (True, False):
        case = next(case for case in with_tools if bool(case.get("tool_call")) == wants_call)
        request = chat_request(case) | {"return_token_ids": True}
        request["tools"] = [
            tool | {"function": tool["function"] | {"strict": True}} for tool in case["tools"]
        ]
        assert toy_server.post(CHAT, request)["choices"][0]["token_ids"] == case["reply_ids"]


def test_responses_holds_the_toy_to_a_strict_tool_and_to_a_named_one(toy_server, cases):
    case = next(case for case in cases if case.get("tool_call"))
    tool = {"type": "function", "name": "get_weather", "parameters": WEATHER}
    named = {"type": "function", "name": "get_weather"}
    for request in (
        {"input": case["messages"], "tools": [tool | {"strict": True}]},
        {"input": "What is 2 + 3?", "tools": [tool], "tool_choice": named},
    ):
        response = toy_server.post(RESPONSES, request)
        assert [item["type"] for item in response["output"]] == ["reasoning", "function_call"]
        assert response["tool_choice"] == request.get("tool_choice", "auto")
        check_answer(response["output"][1]["arguments"], WEATHER)


class Capital(BaseModel):
    city: str = Field(max_length=40)
    is_in_europe: bool


QUESTION = "What is the capital of France? Answer in JSON, with city and is_in_europe."


@pytest.fixture(scope="module")
def smollm2_server(smollm2, compile_plan):
    options = ("--context", 512, "--temperature", 0, "--max-sequences", 1)
    with Server(compile_plan(BACKENDS["cpu"], smollm2), *options) as running:
        yield running


@pytest.mark.slow
def test_the_official_client_parses_smollm2s_answers(smollm2_server):
    client, messages = smollm2_server.client(), [{"role": "user", "content": QUESTION}]
    answer = client.chat.completions.parse(model="any", messages=messages, response_format=Capital)
    assert answer.choices[0].message.parsed.city == "Paris"
    response = client.responses.parse(model="any", input=messages, text_format=Capital)
    assert response.output_parsed == answer.choices[0].message.parsed


@pytest.mark.slow
@pytest.mark.needs_package("langchain_openai")
def test_langchain_gets_structured_output_from_smollm2(smollm2_server):
    from langchain_openai import ChatOpenAI

    url = smollm2_server.url
    model = ChatOpenAI(model="any", base_url=f"{url}/v1", api_key="unused", max_retries=0)
    assert model.with_structured_output(Capital).invoke(QUESTION).city == "Paris"
