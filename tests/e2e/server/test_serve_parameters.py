"""Parameters of other servers' clients are honoured or refused, and the server has its defaults."""

import json

import pytest
from call_syntaxes import template_of
from scripted_model import xml_call
from servers import CHAT, COMPLETIONS, RESPONSES, Puppet, Server

HELLO = {"messages": [{"role": "user", "content": "Hello"}]}
LOOK, WAIT = xml_call("look", at="0417"), xml_call("wait")
PATCH = xml_call("patch", input='+say "12"')
LONG_CALL = ["<tool_call><function=look><parameter=at>" + "a" * 200, "b" * 9, "c" * 9]
CALL_END = "</parameter></function></tool_call>"
PARAMETERS = {"type": "object", "properties": {"at": {"type": "string"}}}
TOOLS = [
    {"type": "function", "function": {"name": "look", "parameters": PARAMETERS}},
    {"type": "function", "function": {"name": "wait"}},
]


@pytest.fixture(scope="module")
def puppet(tmp_path_factory):
    pieces = [LOOK, WAIT, PATCH, *LONG_CALL, CALL_END]
    return Puppet(tmp_path_factory.mktemp("puppet"), pieces, template=template_of("qwen_xml"))


@pytest.fixture(scope="module")
def server(puppet):
    with Server(puppet.plan, "--context", 1024, "--max-sequences", 2, "-n", 40) as running:
        yield running


def message_for(server, request):
    return server.post(CHAT, HELLO | request)["choices"][0]["message"]


def prompt_for(server, request):
    return server.post("/detokenize", server.post("/tokenize", HELLO | request))["prompt"]


def test_a_long_argument_is_streamed_as_it_comes(server, puppet):
    request = HELLO | puppet.says(*LONG_CALL, CALL_END) | {"tools": TOOLS}
    deltas = [chunk["choices"][0]["delta"] for chunk in server.stream(CHAT, request)]
    pieces = [
        call["function"]["arguments"] for each in deltas for call in each.get("tool_calls", [])
    ]
    assert pieces == ['{"at": "' + "a" * 200, "b" * 9, "c" * 9, '"}']
    cut = server.post(CHAT, request | {"max_tokens": 2})["choices"][0]
    arguments = json.loads(cut["message"]["tool_calls"][0]["function"]["arguments"])
    assert arguments == {"at": "a" * 200 + "b" * 9, "_incomplete": True}
    assert cut["finish_reason"] == "length"


@pytest.mark.parametrize(
    ("limit", "tokens"),
    [
        ({}, 40),
        ({"max_tokens": -1}, 51),
        ({"n_predict": -1}, 51),
        ({"n_predict": -2}, 51),
        ({"n_predict": 2}, 2),
        ({"n_predict": 2, "max_tokens": 3}, 3),
    ],
)
def test_the_limit_has_several_names_and_minus_one_lifts_it(server, puppet, limit, tokens):
    request = HELLO | puppet.says() | {"min_tokens": 50} | limit
    assert server.post(CHAT, request)["usage"]["completion_tokens"] == tokens


def test_repeat_penalty_is_repetition_penalty(server):
    def ids(**penalty):
        request = {"prompt": "Hi", "temperature": 0, "ignore_eos": True, "return_token_ids": True}
        request |= {"max_tokens": 40} | penalty
        return server.post(COMPLETIONS, request)["choices"][0]["token_ids"]

    assert ids(repeat_penalty=0.1) == ids(repetition_penalty=0.1) != ids()


@pytest.mark.parametrize(
    "budget",
    [{"thinking_token_budget": 2}, {"thinking_budget_tokens": 2}, {"reasoning": {"max_tokens": 2}}],
)
def test_a_budget_ends_the_reasoning_and_not_the_reply(server, puppet, budget):
    says = puppet.says("<think>", "a", "b", "c", "</think>", "7")
    message = message_for(server, says | budget)
    assert (message["reasoning"], message["content"]) == ("ab", "c7")
    message = message_for(server, says | budget | {"json_schema": {"const": 7}})
    assert (message["reasoning"], message["content"]) == ("ab", "7")


@pytest.mark.parametrize(
    ("wish", "answer"),
    [
        ({"structured_outputs": {"json": {"type": "integer", "maximum": 9}}}, "7"),
        ({"structured_outputs": {"json": '{"const": 7}'}}, "7"),
        ({"structured_outputs": {"json_object": True}}, "{}"),
        ({"structured_outputs": {"choice": ['x"', "y"]}}, 'x"'),
        ({"structured_outputs": {"regex": "[0-9]x"}}, "7x"),
        ({"json_schema": {"const": 7}}, "7"),
        ({"response_format": {"type": "json_object", "schema": {"const": 7}}}, "7"),
        ({"response_format": {"type": "json_object", "schema": {}}}, "{}"),
        ({"response_format": {"type": "json_object", "schema": {"maxProperties": 0}}}, "{}"),
    ],
)
def test_the_formats_of_vllm_and_llama_cpp_are_enforced(server, puppet, wish, answer):
    says = puppet.says("!", "x", "7", "{", "}", '"')
    assert message_for(server, says | wish)["content"] == answer
    assert server.post(COMPLETIONS, says | wish | {"prompt": "Hi"})["choices"][0]["text"] == answer
    if "response_format" in wish:
        wish = {"text": {"format": wish["response_format"]}}
    (message,) = server.post(RESPONSES, says | wish | {"input": "Hi"})["output"]
    assert message["content"][0]["text"] == answer


@pytest.mark.parametrize(
    ("wish", "words"),
    [
        ({"grammar": 'root ::= "a"'}, "grammar is not supported"),
        ({"structured_outputs": {"grammar": "a"}}, "structured_outputs.grammar is not supported"),
        ({"structured_outputs": {"choice": ["a"]}, "json_schema": {}}, "another format"),
        ({"mirostat": 2}, "mirostat is not supported, except as 0"),
        ({"repeat_penalty": 1.1, "repeat_last_n": 64}, "repeat_last_n is not supported"),
        ({"top_n_sigma": 1.5}, "top_n_sigma is not supported"),
        ({"max_tokens": -2}, "max_tokens must be"),
        ({"reasoning": {"max_tokens": -2}}, "reasoning: max_tokens must be"),
        ({"verbosity": "terse"}, "verbosity must be"),
        ({"continue_final_message": True}, "needs a last message from the assistant"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(server, wish, words):
    assert words in server.post(CHAT, HELLO | wish, 400)["error"]["message"]


@pytest.mark.parametrize(
    "idle",
    [
        {"top_n_sigma": 0},
        {"top_n_sigma": -1.0},
        {"reasoning": {"max_tokens": -1}},
        {"thinking_budget_tokens": -1},
    ],
)
def test_a_value_that_asks_for_nothing_leaves_the_answer_as_it_is(server, puppet, idle):
    message = message_for(server, puppet.says("<think>", "a", "b", "</think>", "c") | idle)
    assert (message["reasoning"], message["content"]) == ("ab", "c")


def test_allowed_tools_narrows_the_calls_and_leaves_the_prompt(server, puppet):
    says = puppet.says("!", LOOK, WAIT) | {"parallel_tool_calls": False}

    def request(mode):
        allowed = {"mode": mode, "tools": TOOLS[1:]}
        return {"tools": TOOLS, "tool_choice": {"type": "allowed_tools", "allowed_tools": allowed}}

    for mode, content in [("auto", "!"), ("required", None)]:
        message = message_for(server, says | request(mode))
        assert message["content"] == content
        assert [call["function"]["name"] for call in message["tool_calls"]] == ["wait"]
    assert prompt_for(server, request("auto")) == prompt_for(server, {"tools": TOOLS})

    flat = [{"type": "function"} | tool["function"] for tool in TOOLS]
    choice = {"type": "allowed_tools", "mode": "required", "tools": flat[1:]}
    answer = server.post(RESPONSES, says | {"input": "Hi", "tools": flat, "tool_choice": choice})
    assert [item["name"] for item in answer["output"]] == ["wait"]


def test_a_custom_tool_in_chat_takes_and_gives_free_text(server, puppet):
    request = puppet.says(PATCH) | {"tools": [{"type": "custom", "custom": {"name": "patch"}}]}
    message = message_for(server, request)
    (call,) = message["tool_calls"]
    assert (call["type"], call["custom"]) == ("custom", {"name": "patch", "input": '+say "12"'})
    deltas = [chunk["choices"][0]["delta"] for chunk in server.stream(CHAT, HELLO | request)]
    streamed = [each["custom"] for delta in deltas for each in delta.get("tool_calls", [])]
    assert streamed == [call["custom"]]
    result = {"role": "tool", "tool_call_id": call["id"], "content": "Done"}
    later = request | {"messages": [*HELLO["messages"], message, result]}
    assert PATCH in prompt_for(server, later)
    assert (
        server.post(CHAT, later)["usage"]["prompt_tokens"]
        == server.post("/tokenize", later)["count"]
    )


def test_items_of_a_history_that_the_model_cannot_use_are_skipped_with_a_warning(server):
    def prompt_size(*items):
        request = {"input": [*items, {"role": "user", "content": "Hi"}], "max_output_tokens": 1}
        return server.post(RESPONSES, request)["usage"]["input_tokens"]

    unusable = [{"type": "item_reference", "id": "1"}, {"type": "compaction"}]
    assert prompt_size(*unusable) == prompt_size()
    server.wait_for_log("the model cannot use: item_reference, compaction\n")
    passed_on = {"type": "agent_message", "content": [{"type": "input_text", "text": "Go"}]}
    assert prompt_size(passed_on) == prompt_size({"role": "user", "content": "Go"})
    picture = {"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}
    assert prompt_size(picture) > prompt_size({"role": "user", "content": ""})
    refusal = server.post(RESPONSES, {"input": [picture]}, 400)
    assert "input[0].content has an input_image" in refusal["error"]["message"]


def test_the_servers_template_and_defaults_hold_unless_a_request_has_its_own(puppet, tmp_path):
    path = tmp_path / "own.jinja"
    path.write_text("\ufeff{{ reasoning_effort }} {{ tone }} {{ verbosity }}.\r\n")
    options = ("--chat-template", path, "--chat-template-kwargs", '{"tone": "dry"}')
    with Server(puppet.plan, "--context", 64, "--reasoning-effort", "low", *options) as server:
        assert prompt_for(server, {}) == "low dry ."
        own = {"reasoning_effort": "max", "chat_template_kwargs": {"tone": "warm"}}
        assert prompt_for(server, own | {"verbosity": "high"}) == "max warm high."


@pytest.mark.parametrize(
    ("source", "variables", "words"),
    [
        (b"", "{}", "own.jinja is no chat template: it is empty"),
        ("Hi".encode("utf-16"), "{}", "not text in UTF-8"),
        (b"\n{% if", "{}", "the chat template: line 2"),
        (b"Hi", "tone=dry", "chat_template_kwargs: "),
        (b"Hi", "[]", "chat_template_kwargs is []; it must be an object"),
    ],
)
def test_a_bad_template_or_default_stops_the_start(puppet, tmp_path, source, variables, words):
    (tmp_path / "own.jinja").write_bytes(source)
    options = ("--chat-template", tmp_path / "own.jinja", "--chat-template-kwargs", variables)
    result = puppet.plan.run(*options, "--port", 0, command="serve", check=False, timeout=60)
    assert result.returncode == 1
    assert words in result.stderr
