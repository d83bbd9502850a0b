"""An exchange of several turns over /v1/responses, in the shape that Codex gives it."""

import json

import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter
from servers import RESPONSES, Puppet, Server

PATCH = '*** Begin Patch\n+say "é"\n*** End Patch'
CALLS = {
    "shell": {"name": "shell", "arguments": {"command": ["ls"]}},
    "search": {"name": "docs__search", "arguments": {"for": "it"}},
    "patch": {"name": "apply_patch", "arguments": {"input": PATCH}},
}
SAID = {key: f"<tool_call>{json.dumps(call)}</tool_call>" for key, call in CALLS.items()}
SCHEMA = {"type": "object", "properties": {}}
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: PATCH"}
SEARCH = {"type": "function", "name": "search", "description": "Finds.", "parameters": SCHEMA}
SETTINGS = {
    "model": "gpt-oss",
    "instructions": "You are an agent.",
    "tools": [
        {"type": "function", "name": "shell", "strict": False, "parameters": SCHEMA},
        {"type": "custom", "name": "apply_patch", "description": "Edits.", "format": GRAMMAR},
        {"type": "namespace", "name": "docs", "description": "Manuals.", "tools": [SEARCH]},
        {"type": "web_search"},
    ],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "reasoning": {"effort": "minimal", "summary": "auto"},
    "store": False,
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "thread-1",
    "client_metadata": {"turn": "1"},
}


@pytest.fixture(scope="module")
def puppet(tmp_path_factory):
    return Puppet(tmp_path_factory.mktemp("puppet"), SAID.values())


@pytest.fixture(scope="module")
def server(puppet):
    with Server(puppet.plan, "--context", 2048, "--max-sequences", 1) as running:
        yield running


def message(role, text):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


def take_turn(server, history, says):
    """Like Codex, it builds its history from the items that are announced as done."""
    events = server.stream(RESPONSES, SETTINGS | says | {"input": history})
    TypeAdapter(list[ResponseStreamEvent]).validate_python(events)
    assert (events[0]["type"], events[-1]["type"]) == ("response.created", "response.completed")
    items, open_id = [], None
    for event in events:
        if event["type"] == "response.output_item.added":
            assert open_id is None
            open_id = event["item"]["id"]
        assert event.get("item_id", open_id) == open_id
        if event["type"] == "response.output_item.done":
            assert (event["item"]["id"], event["output_index"]) == (open_id, len(items))
            items.append(event["item"])
            open_id = None
    assert items == events[-1]["response"]["output"]
    history += items
    return items, events[-1]["response"]["usage"]


def output_for(call, output):
    return {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": output}


def test_an_agent_calls_each_kind_of_tool_and_the_model_sees_all_of_it(server, puppet):
    history = [message("developer", "Be careful."), message("user", "Fix it.")]
    says = puppet.says("<think>", "a", "</think>", "b", SAID["shell"], SAID["search"])
    (thought, remark, shell, search), _ = take_turn(server, history, says)
    assert (thought["content"][0]["text"], remark["content"][0]["text"]) == ("a", "b")
    assert (shell["name"], shell["arguments"]) == ("shell", '{"command": ["ls"]}')
    assert "namespace" not in shell
    assert (search["namespace"], search["name"]) == ("docs", "search")

    parts = [{"type": "input_text", "text": "Page 1"}]
    history += [output_for(shell, "main.c"), output_for(search, parts)]
    (patch,), _ = take_turn(server, history, puppet.says(SAID["patch"]))
    assert (patch["type"], patch["name"]) == ("custom_tool_call", "apply_patch")
    assert patch["input"] == PATCH
    assert len({call["call_id"] for call in (shell, search, patch)}) == 3

    history.append(output_for(patch, "Done"))
    (answer,), usage = take_turn(server, history, puppet.says("!"))
    assert answer["content"][0]["text"] == "!"

    one_string = {"type": "object", "properties": {"input": {"type": "string"}}}
    functions = [
        {"name": "shell", "description": "", "parameters": SCHEMA},
        {
            "name": "apply_patch",
            "description": "Edits.\n\nThe input must match this grammar (lark):\nstart: PATCH",
            "parameters": one_string | {"required": ["input"]},
        },
        {"name": "docs__search", "description": "Manuals.\n\nFinds.", "parameters": SCHEMA},
    ]
    first, second, third = ({"function": call} for call in CALLS.values())
    messages = [
        {"role": "system", "content": "You are an agent."},
        {"role": "system", "content": "Be careful."},
        {"role": "user", "content": "Fix it."},
        {"role": "assistant", "reasoning": "a", "content": "b", "tool_calls": [first, second]},
        {"role": "tool", "content": "main.c"},
        {"role": "tool", "content": "Page 1"},
        {"role": "assistant", "tool_calls": [third]},
        {"role": "tool", "content": "Done"},
    ]
    as_chat = {"messages": messages, "tools": [{"function": each} for each in functions]}
    assert usage["input_tokens"] == server.post("/tokenize", as_chat)["count"]
    warning = "warning: skipped tools that are not run here: web_search\n"
    server.wait_for_log(warning)
    assert server.log().count(warning) == 1


def test_a_response_that_reaches_its_limit_is_incomplete(server, puppet):
    request = puppet.says("a", "b", "c") | {"input": "Hi", "max_output_tokens": 2}
    last = server.stream(RESPONSES, request)[-1]
    assert last["type"] == "response.incomplete"
    for response in (last["response"], server.post(RESPONSES, request)):
        (item,) = response["output"]
        assert response["incomplete_details"] == {"reason": "max_output_tokens"}
        assert (response["status"], item["status"]) == ("incomplete", "incomplete")
        assert item["content"][0]["text"] == "ab"
