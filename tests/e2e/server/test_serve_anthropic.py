"""Anthropic's /v1/messages, through its official client and as Claude Code sends it."""

import json

import pytest
from call_syntaxes import template_of
from scripted_model import compile_script, xml_call
from servers import CHAT, END, MESSAGES, RESPONSES, Puppet, Server, request_bytes

CONTEXT = 1024
CALL = '{"name": "look", "arguments": {"at": 1.0}}'
SECOND_CALL = '<tool_call>{"name": "look", "arguments": {"at": 2}}</tool_call>'
SCHEMA = {"type": "object", "properties": {"at": {"type": "number", "maximum": 9.0}}}
TOOLS = [{"name": "look", "description": "Looks.", "input_schema": SCHEMA}]
HELLO = {"model": "any", "max_tokens": 200, "messages": [{"role": "user", "content": "Hello"}]}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}


@pytest.fixture(scope="module")
def puppet(tmp_path_factory):
    return Puppet(tmp_path_factory.mktemp("puppet"), [CALL, SECOND_CALL])


@pytest.fixture(scope="module")
def server(puppet):
    with Server(puppet.plan, "--context", CONTEXT, "--max-sequences", 2) as running:
        yield running


def client_of(server, key="unused"):
    import anthropic  # It takes a second, which the quick tests need not spend.

    http_client = anthropic.DefaultHttpxClient(trust_env=False)
    return anthropic.Anthropic(
        base_url=server.url, api_key=key, max_retries=0, http_client=http_client
    )


def text(words):
    return {"type": "text", "text": words}


def prompt_size(server, request):
    return server.post(f"{MESSAGES}/count_tokens", request)["input_tokens"]


@pytest.mark.slow
def test_the_official_client_gets_the_same_blocks_whole_and_streamed(server, puppet):
    from anthropic.types import Message, RawMessageStreamEvent
    from pydantic import TypeAdapter

    says = puppet.says("<think>", "a", "</think>", "b", "<tool_call>", CALL, "</tool_call>")
    request = HELLO | {"tools": TOOLS, "thinking": {"type": "adaptive"}}
    with client_of(server) as client:
        whole = client.messages.create(**request, extra_body=says)
        with client.messages.stream(**request, extra_body=says) as stream:
            streamed = stream.get_final_message()
        counted = client.messages.count_tokens(model="any", messages=HELLO["messages"], tools=TOOLS)
    for message in (whole, streamed):
        thought, remark, call = message.content
        assert (thought.thinking, remark.text) == ("a", "b")
        assert thought.signature
        assert (call.name, call.input, message.stop_reason) == ("look", {"at": 1.0}, "tool_use")
        usage = message.usage
        assert usage.input_tokens + usage.cache_read_input_tokens == counted.input_tokens
        assert usage.output_tokens == 8
    assert streamed.usage.cache_read_input_tokens > 0
    Message.model_validate(server.post(MESSAGES, request | says))
    TypeAdapter(list[RawMessageStreamEvent]).validate_python(
        server.stream(MESSAGES, request | says)
    )


@pytest.mark.slow
@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
def test_the_official_clients_tool_runner_finishes_a_loop_with_prefix_hits(tmp_path, streams):
    from anthropic import beta_tool

    opened = []

    @beta_tool
    def open_locker(code: str, tries: int = 1) -> str:
        """Opens the locker that has this code."""
        opened.append((code, tries))
        return "It is empty. " * 10

    turns = [
        ["<think>", "The first.", "</think>", xml_call("open_locker", code="0417")],
        ["Two more.", xml_call("open_locker", code=12, tries=12), xml_call("open_locker", code="")],
        ["All are ", "empty."],
    ]
    plan = compile_script(tmp_path, turns)
    with Server(plan, "--context", 4096) as server, client_of(server) as client:
        runner = client.beta.messages.tool_runner(**HELLO, tools=[open_locker], stream=streams)
        messages = [turn.get_final_message() if streams else turn for turn in runner]
    assert opened == [("0417", 1), ("12", 12), ("", 1)]
    assert [message.stop_reason for message in messages] == ["tool_use", "tool_use", "end_turn"]
    assert messages[-1].content[0].text == "All are empty."
    cached = [message.usage.cache_read_input_tokens for message in messages]
    assert 0 == cached[0] < cached[1] < cached[2]


@pytest.mark.slow
def test_the_key_may_come_as_x_api_key(puppet):
    import anthropic

    with Server(puppet.plan, "--context", 256, "--api-key", "secret") as server:
        with client_of(server, "secret") as client:
            assert (
                client.messages.create(**HELLO, extra_body=puppet.says("a")).content[0].text == "a"
            )
        for wrong in ("secre", "secretsecret"):
            with (
                client_of(server, wrong) as client,
                pytest.raises(anthropic.AuthenticationError) as e,
            ):
                client.messages.create(**HELLO)
            assert e.value.body["error"]["type"] == "authentication_error"
        assert server.get("/v1/models", "Authorization: Bearer no", "x-api-key: secret")[0] == 200
        assert server.get("/v1/models", "x-api-key:")[0] == 401


def test_each_way_of_stopping_has_its_reason(server, puppet):
    def stop_of(**more):
        request = HELLO | puppet.says("a", "b", "c") | more
        whole, delta = server.post(MESSAGES, request), server.stream(MESSAGES, request)[-2]["delta"]
        assert whole.items() >= delta.items()
        return whole["content"][0]["text"], delta["stop_reason"], delta["stop_sequence"]

    assert stop_of() == ("abc", "end_turn", None)
    assert stop_of(max_tokens=2) == ("ab", "max_tokens", None)
    assert stop_of(stop_sequences=["x", "bc"]) == ("a", "stop_sequence", "bc")
    padding = "." * (CONTEXT - prompt_size(server, HELLO) - 2)
    nearly_full = [{"role": "user", "content": "Hello" + padding}]
    assert stop_of(messages=nearly_full) == ("ab", "model_context_window_exceeded", None)


def test_tool_choice_forces_limits_or_hides_the_calls(server, puppet):
    def kinds(says, **choice):
        request = HELLO | says | {"tools": TOOLS, "tool_choice": choice}
        return [block["type"] for block in server.post(MESSAGES, request)["content"]]

    two = puppet.says("<tool_call>", CALL, "</tool_call>", SECOND_CALL)
    assert kinds(two, type="auto") == ["tool_use", "tool_use"]
    assert kinds(two, type="auto", disable_parallel_tool_use=True) == ["tool_use"]
    assert kinds(two, type="none") == ["text"]
    chatty = puppet.says("!", SECOND_CALL)
    assert kinds(chatty, type="auto") == ["text", "tool_use"]
    assert kinds(chatty, type="any") == kinds(chatty, type="tool", name="look") == ["tool_use"]


def test_thinking_has_its_budget_and_an_answer_its_format(server, puppet):
    says = puppet.says("<think>", "a", "b", "c", "</think>", "d")
    request = HELLO | says | {"thinking": {"type": "enabled", "budget_tokens": 2}}
    assert server.post(MESSAGES, request)["content"][0]["thinking"] == "ab"
    hidden = server.post(MESSAGES, HELLO | says | {"thinking": {"type": "disabled"}})
    assert hidden["content"] == [text("d")]
    wanted = {"format": {"type": "json_schema", "schema": {"const": 7}}}
    request = HELLO | puppet.says("x", "7") | {"output_config": wanted}
    assert server.post(MESSAGES, request)["content"] == [text("7")]


def test_a_last_message_from_the_assistant_is_continued(server):
    messages = [*HELLO["messages"], {"role": "assistant", "content": "Once"}]
    assert prompt_size(server, {"messages": messages}) == prompt_size(server, HELLO) + len("Once")


def test_what_claude_code_adds_to_a_request_leaves_the_prompt_as_it_is(server, puppet):
    kept = {"cache_control": {"type": "ephemeral"}}
    plain = HELLO | {"system": "Be brief.", "tools": TOOLS}
    dressed = HELLO | {
        "system": [text("x-anthropic-billing-header: cc_version=2;"), text("Be brief.") | kept],
        "messages": [{"role": "user", "content": [text("Hello") | kept]}],
        "tools": [TOOLS[0] | kept, {"type": "web_search_20250305", "name": "web_search"}],
        "metadata": {"user_id": "1"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "high"},
    }
    usage = server.post(f"{MESSAGES}?beta=true", dressed | puppet.says("a"))["usage"]
    assert usage["input_tokens"] + usage["cache_read_input_tokens"] == prompt_size(server, plain)
    server.wait_for_log("skipped tools that are not run here: web_search_20250305")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"max_tokens": None}, "max_tokens is required"),
        ({"messages": []}, "at least one message"),
        ({"messages": [{"role": "tool", "content": ""}]}, "messages[0].role must be"),
        ({"messages": [{"role": "user", "content": [IMAGE]}]}, "of type image; only text"),
        (
            {"messages": [{"role": "user", "content": [{"type": "text"}]}]},
            "without the string text",
        ),
        ({"messages": [{"role": "user", "content": "." * CONTEXT}]}, "prompt is too long: 1042"),
        ({"system": 5}, "system must be"),
        ({"tools": [{"name": "look"}]}, "without a name or an input_schema"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "go"}}, "names 'go'"),
        ({"thinking": {"type": "enabled", "budget_tokens": -1}}, "budget_tokens must be"),
        ({"thread": {"type": "continue", "previous_message_id": "1"}}, "thread is not supported"),
        ({"mcp_servers": [{}]}, "mcp_servers is not supported"),
    ],
)
def test_a_bad_request_gets_an_error_in_anthropics_shape(server, change, words):
    answer = server.post(MESSAGES, HELLO | {"stream": True} | change, 400)
    assert (answer["type"], answer["error"]["type"]) == ("error", "invalid_request_error")
    assert words in answer["error"]["message"]


def test_the_servers_own_errors_have_that_shape_below_the_path_only(server):
    assert server.post(f"{MESSAGES}/batches", {}, 404)["error"]["type"] == "not_found_error"
    assert json.loads(server.exchange(request_bytes(MESSAGES, b"{"))[1])["type"] == "error"
    assert "type" not in server.post("/v1/other", {}, 404)


def as_chat(words):
    arguments = json.dumps({"at": 1.0, "far": 2**70, "by": words}, ensure_ascii=False)
    function = {"name": "look", "arguments": arguments}
    call = {"id": "1", "type": "function", "function": function}
    tool = {"name": "look", "description": "Looks.", "parameters": SCHEMA}
    picture = {"type": "image_url", "image_url": {"url": "data:,"}}
    messages = [
        {"role": "system", "content": words},
        {"role": "user", "content": words},
        {"role": "assistant", "reasoning": words, "content": words, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": [text(words), picture]},
        {"role": "user", "content": "Go on."},
    ]
    return {"messages": messages, "tools": [{"type": "function", "function": tool}]}


def as_responses(words):
    chat = as_chat(words)
    output = [{"type": "input_text", "text": words}, {"type": "input_image", "image_url": "data:,"}]
    call = chat["messages"][2]["tool_calls"][0]["function"]
    items = [
        {"role": "user", "content": words},
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": words}]},
        {"role": "assistant", "content": words},
        {"type": "function_call", "call_id": "1"} | call,
        {"type": "function_call_output", "call_id": "1", "output": output},
        {"role": "user", "content": "Go on."},
    ]
    tools = [{"type": "function"} | chat["tools"][0]["function"]]
    return {"instructions": words, "input": items, "tools": tools}


def as_messages(words):
    arguments = {"at": 1.0, "far": 2**70, "by": words}
    reply = [
        {"type": "thinking", "thinking": words, "signature": "x"},
        text(words),
        {"type": "tool_use", "id": "1", "name": "look", "input": arguments},
    ]
    result = {"type": "tool_result", "tool_use_id": "1", "content": [text(words), IMAGE]}
    messages = [
        {"role": "user", "content": words},
        {"role": "assistant", "content": reply},
        {"role": "user", "content": [result, text("Go on.")]},
    ]
    return {"system": words, "messages": messages, "tools": TOOLS}


HARMONY = [f"<|{name}|>" for name in ("start", "channel", "constrain", "message", "end", "call")]
HARMONY_FRAME = (
    "<|start|>system<|message|>Hi<|end|><|start|>user<|message|>{{ messages[0].content }}<|end|>"
    "<|start|>assistant"
)


@pytest.mark.parametrize(
    "settings",
    [{}, {"template": template_of("qwen_xml")}, {"pieces": HARMONY, "template": HARMONY_FRAME}],
    ids=["json", "xml", "harmony"],
)
def test_one_conversation_gives_the_same_ids_through_all_three_apis(tmp_path, settings):
    """The cache finds a page by its ids and all before it, so a full hit proves them equal."""
    words = 'é "1.0"\n<|im_end|><think><|end|>'
    puppet = Puppet(tmp_path, **settings)
    with Server(puppet.plan, "--context", 2048, "--max-sequences", 1) as server:
        chat, responses, messages = as_chat(words), as_responses(words), as_messages(words)
        # The last page is never taken from the cache, so padding pushes all else out of it.
        chat["messages"][-1]["content"] += "." * 128
        responses["input"][-1]["content"] += "." * 128
        messages["messages"][-1]["content"][-1]["text"] += "." * 128
        ids = server.post("/tokenize", chat)["tokens"]
        prompt = server.post("/detokenize", {"tokens": ids})["prompt"]
        server.post(CHAT, chat | {"max_tokens": 1})
        second = server.post(RESPONSES, responses | {"max_output_tokens": 1})["usage"]
        third = server.post(MESSAGES, messages | {"max_tokens": 1})["usage"]
        harmless = server.post("/tokenize", as_chat("plain"))["tokens"]
    cached = (len(ids) - 1) // 64 * 64
    assert second["input_tokens_details"]["cached_tokens"] == cached
    assert third["cache_read_input_tokens"] == cached
    assert second["input_tokens"] == third["input_tokens"] + cached == len(ids)
    assert str(2**70) in prompt
    assert "this model cannot see images" in prompt
    assert [each for each in ids if each >= END] == [each for each in harmless if each >= END]
