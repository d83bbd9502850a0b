"""The module moerun."""

import asyncio
import gc
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import pytest
from programs import BACKENDS
from pydantic import BaseModel, ConfigDict
from servers import TOY_CLOCK, Puppet

pytestmark = pytest.mark.slow

NORWAY = "What is the capital of Norway?"
OSLO = "The capital of Norway is Oslo."
ENDLESS = {"ignore_eos": True}


@pytest.fixture(scope="module")
def toy_plan(compile_plan, toy):
    return compile_plan(BACKENDS["cpu"], toy)


@pytest.fixture(scope="module")
def model(moerun, toy_plan):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(*next(iter(TOY_CLOCK.items())))
        sizes = {"context": 640, "max_sequences": 4, "threads": 1}
        with moerun.Model(toy_plan.path, literal_template=True, **sizes) as loaded:
            yield loaded


@pytest.fixture(scope="module")
def puppet(tmp_path_factory):
    return Puppet(tmp_path_factory.mktemp("puppet"), ["\u2028"])


@pytest.fixture
def one_slot(moerun, puppet):
    """A request that is left running keeps every later one from being answered."""
    with moerun.Model(puppet.plan.path, max_sequences=1, threads=1) as loaded:
        yield loaded


def test_a_template_of_the_callers_takes_the_place_of_the_checkpoints(moerun, puppet):
    with moerun.Model(puppet.plan.path, context=64, chat_template="Hey") as model:
        assert model.chat("Hello", max_tokens=1).usage.prompt_tokens == 3
    with pytest.raises(moerun.Error, match="the chat template: line 1"):
        moerun.Model(puppet.plan.path, chat_template="{% if")


def test_a_batch_gives_the_replies_that_transformers_gives(model, toy):
    cases = [json.loads(line) for line in (toy / "cases.jsonl").read_text().splitlines()]
    cases = [case for case in cases if not case["tools"] and case["reasoning_effort"] == "low"]
    assert len(cases) > 4
    replies = model.batch(
        (case["messages"] for case in cases), reasoning_effort="low", temperature=0
    )
    for case, reply in zip(cases, replies, strict=True):
        assert (reply.text, reply.reasoning) == (case["answer"], case["reasoning"])
        assert reply.usage.prompt_tokens == len(case["prompt_ids"])
        assert reply.usage.output_tokens == len(case["reply_ids"])


def test_a_stream_adds_up_to_the_reply(model):
    whole = model.chat(NORWAY, temperature=0, top_logprobs=3)
    *pieces, last = model.stream(NORWAY, temperature=0, top_logprobs=3)
    assert "".join(piece.text for piece in pieces) == last.reply.text == whole.text == OSLO
    assert (last.reply.reasoning, last.reply.finish_reason) == (whole.reasoning, "stop")
    assert last.reply.logprobs == whole.logprobs
    assert len(pieces) == len(whole.logprobs) == whole.usage.output_tokens
    assert all(score.top[0] == (score.token, score.logprob) for score in whole.logprobs)
    assert {len(score.top) for score in whole.logprobs} == {3}


def test_a_stream_keeps_characters_that_look_like_line_ends(one_slot, puppet):
    pieces = one_slot.stream("Hi", **puppet.says("a", "\u2028", "\r", "\n", "\0"))
    assert "".join(piece.text for piece in pieces) == "a\u2028\r\n\0"


def test_a_completion_is_as_long_as_moerun_s_and_has_no_limit_of_16(model, toy_plan):
    options = ("--raw", "-p", "The", "-n", 20, "--temperature", 0, "--json")
    reply = model.complete("The", max_tokens=20, temperature=0, logprobs=True)
    expected = json.loads(toy_plan.run(*options).stdout)
    assert len(reply.logprobs) == reply.usage.output_tokens == len(expected["token_ids"])
    assert model.complete("The", **ENDLESS).usage.output_tokens > 600


def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return "It is 18 degrees" if city == "Paris" else "unknown"


@pytest.mark.parametrize("streams", [False, True])
def test_a_function_is_a_tool_and_its_result_goes_back(model, streams):
    def chat(messages):
        if streams:
            return list(model.stream(messages, tools=[get_weather], temperature=0))[-1].reply
        return model.chat(messages, tools=[get_weather], temperature=0)

    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    reply = chat(messages)
    (call,) = reply.tool_calls
    assert (call.name, call.arguments) == ("get_weather", {"city": "Paris"})
    assert reply.finish_reason == "tool_calls"
    messages += [reply.message, call.result(get_weather(**call.arguments))]
    assert chat(messages).text == "It is 18 degrees in Paris."


class Side(BaseModel):
    model_config = ConfigDict(extra="forbid")
    name: Literal["left", "right"]


class Choice(BaseModel):
    model_config = ConfigDict(extra="forbid")
    side: Side
    sure: bool


def test_a_pydantic_model_holds_the_answer_and_parses_it(moerun, one_slot):
    assert isinstance(one_slot.chat("Which?", schema=Choice, temperature=0).parsed.side, Side)
    assert one_slot.complete("x", schema={"const": [1, 2]}).parsed == [1, 2]
    with pytest.raises(moerun.Error, match="cut after 3 tokens"):
        _ = one_slot.complete("x", schema=Choice, max_tokens=3).parsed


def test_a_failed_prompt_costs_a_batch_none_of_the_others(moerun, model):
    with pytest.raises(moerun.BatchError, match="1 of 3 prompts failed, first number 1") as failure:
        model.batch([NORWAY, "word " * 1000, NORWAY], temperature=0)
    first, error, last = failure.value.results
    assert (first.text, error.status, last.text) == (OSLO, "too_long", OSLO)


def test_slips_are_named(moerun, model):
    with pytest.raises(TypeError, match="temprature"):
        model.chat("Hi", temprature=0)
    with pytest.raises(TypeError, match="list of prompts"):
        model.batch("Hi")
    with pytest.raises(moerun.Error, match="top_p"):
        next(model.stream("Hi", top_p=7))
    with pytest.raises(moerun.Error, match=r"absent\.plan") as failure:
        moerun.Model("acme/absent.plan")
    assert failure.value.status == "not_found"
    with pytest.raises(moerun.Error, match="short name"):
        moerun.Model("gpt-oss-21b")


def test_an_argument_of_the_wrong_kind_is_named(moerun, puppet, one_slot):
    for name, value in [("context", "2k"), ("context", -1), ("memory", 0.9)]:
        with pytest.raises(TypeError, match=f"^{name} cannot be {value!r}"):
            moerun.Model(puppet.plan.path, **{name: value})
    with pytest.raises(TypeError, match="a text or a list of messages"):
        one_slot.chat({"role": "user", "content": "Hi"})


def test_the_options_of_drafts_reach_the_engine(moerun, toy_plan):
    with moerun.Model(toy_plan.path, context=640, draft="lookup", draft_tokens=2) as model:
        assert model.chat(NORWAY, temperature=0).text == OSLO
    with pytest.raises(moerun.Error, match="the plan has no draft model"):
        moerun.Model(toy_plan.path, draft_tokens=2)
    with pytest.raises(ValueError, match="draft must be one of auto, lookup, off"):
        moerun.Model(toy_plan.path, draft="eagle")


def test_threads_and_tasks_share_a_model(model):
    async def ask_both_ways():
        pieces = [piece.text async for piece in model.astream(NORWAY, temperature=0)]
        replies = await asyncio.gather(*(model.achat(NORWAY, temperature=0) for _ in range(10)))
        return {"".join(pieces), *(reply.text for reply in replies)}

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda _: asyncio.run(ask_both_ways()), range(3))) == [{OSLO}] * 3


def test_leaving_a_stream_or_cancelling_a_task_frees_the_slot(one_slot):
    for _ in one_slot.stream("Hi", logprobs=True, **ENDLESS):
        break
    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(one_slot.achat("Hi", **ENDLESS), 0.05))
    assert one_slot.chat("Hi", max_tokens=1).usage.output_tokens == 1


def test_ctrl_c_stops_a_batch_and_the_model_goes_on(one_slot):
    interrupt = threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    interrupt.start()
    with pytest.raises(KeyboardInterrupt):
        one_slot.batch(["Hi"] * 5, **ENDLESS)
    assert one_slot.chat("Hi", max_tokens=1).usage.output_tokens == 1


def test_closing_ends_what_runs_and_refuses_what_comes(moerun, one_slot):
    stream = one_slot.stream("Hi", logprobs=True, **ENDLESS)
    next(stream)
    one_slot.close()
    with pytest.raises(moerun.Error) as failure:
        list(stream)
    assert failure.value.status == "interrupted"
    with pytest.raises(moerun.Error, match="closed"):
        one_slot.chat("Hi")


def test_a_model_that_is_dropped_is_unloaded(moerun, puppet):
    before = threading.active_count()
    dropped = moerun.Model(puppet.plan.path, context=64)
    assert threading.active_count() == before + 1
    del dropped
    gc.collect()
    assert threading.active_count() == before


def python(site, script, *arguments, **variables):
    paths = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": paths} | variables
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120, check=True)


def test_a_folder_shares_its_plan_with_the_program_and_python_may_end_at_any_time(
    site, toy, tmp_path
):
    machine = {"MOEC_CACHE": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    script = f"""import moerun, sys
model = moerun.Model(sys.argv[1], max_sequences=1)
print(model.chat({NORWAY!r}, temperature=0).text)
unfinished = model.stream("Hi", ignore_eos=True)
next(unfinished)"""
    first = python(site, script, toy, **machine)
    program = "from moerun._programs import moerun; moerun()"
    second = python(site, program, toy, "-p", NORWAY, "--temperature", "0", **machine)
    assert first.stdout == second.stdout == OSLO + "\n"
    assert ("Compiling" in first.stderr, "Compiling" in second.stderr) == (True, False)
    assert "Traceback" not in first.stderr
