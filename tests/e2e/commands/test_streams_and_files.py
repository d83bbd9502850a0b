"""Piped input, closed streams, and outputs that would overwrite an input."""

import json
import os
import subprocess

import pytest
from programs import BACKENDS, BUILD
from servers import COMPLETIONS, END, Puppet, Server

SMALL = ("--context", 256, "--temperature", 0, "--threads", 1)
WARNING = "standard input was not read"


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    return Puppet(tmp_path_factory.mktemp("puppet")).plan


def command(program, *arguments):
    return [str(each) for each in (BUILD / "bin" / program, *arguments)]


def answer(plan, *options, stdin=""):
    result = plan.run(*SMALL, "-n", 8, "--json", *options, stdin=stdin)
    return json.loads(result.stdout)["token_ids"], result.stderr


def file_holding(text, folder):
    (folder / "input").write_text(text)
    return (folder / "input").open()


def pipe_holding(text, _folder):
    """Filled before moerun starts, which waits for no input and could end before a later write."""
    reading_end, writing_end = os.pipe()
    with os.fdopen(writing_end, "w") as writer:
        writer.write(text)
    return os.fdopen(reading_end)


@pytest.mark.parametrize("holding", [file_holding, pipe_holding])
def test_input_beside_a_prompt_is_left_alone_with_a_warning(plan, tmp_path, holding):
    arguments = command("moerun", plan.path, "-p", "Hi", "-n", 8, "--json", *SMALL)
    with holding("for the next command", tmp_path) as rest:
        result = subprocess.run(arguments, stdin=rest, capture_output=True, text=True, check=True)
        assert (WARNING in result.stderr, rest.read()) == (True, "for the next command")
    assert answer(plan, "-p", "Hi") == (json.loads(result.stdout)["token_ids"], "")


@pytest.mark.parametrize(("options", "whole"), [((), "Hi\n\nthere"), (("--raw",), "Hithere\n")])
def test_append_stdin_adds_the_input_to_the_prompt(plan, options, whole):
    appended = answer(plan, "-p", "Hi", "--append-stdin", *options, stdin="there\n")
    assert appended == answer(plan, "-p", whole, *options) != answer(plan, "-p", "Hi", *options)


@pytest.mark.parametrize("words", [(), ("batch",), ("tokenize",)])
def test_a_closed_standard_input_is_not_the_plan(plan, words):
    result = subprocess.run(
        command("moerun", *words, plan.path),
        preexec_fn=lambda: os.close(0),
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, result.stderr) == (
        1,
        "moerun: standard input: Bad file descriptor\n",
    )


@pytest.mark.parametrize("flag", ["--logits", "--routing"])
@pytest.mark.parametrize("victim", ["plan", "text", "tokens"])
def test_score_overwrites_none_of_its_inputs(plan, tmp_path, flag, victim):
    text, link = tmp_path / "text", tmp_path / "link"
    text.write_text("1 2 3")
    link.symlink_to(plan.path if victim == "plan" else text)
    before = link.read_bytes()
    source = ("--tokens", f"@{text}") if victim == "tokens" else ("--text", text)
    result = plan.run(*source, flag, link, command="score", check=False)
    assert (result.returncode, f"overwrite the {victim}" in result.stderr) == (1, True)
    assert link.read_bytes() == before


def test_score_writes_no_two_outputs_into_one_file(plan, tmp_path):
    both = ("--logits", tmp_path / "rows", "--routing", f"{tmp_path}/./rows")
    result = plan.run("--tokens", "1,2", *both, command="score", check=False)
    assert (result.returncode, "the same file" in result.stderr) == (1, True)


def test_batch_keeps_the_order_of_more_lines_than_it_holds(plan, tmp_path):
    lengths = [200 if number % 50 == 0 else 1 + number % 3 for number in range(120)]
    lines = [json.dumps({"prompt": "a", "max_tokens": n, "ignore_eos": True}) for n in lengths]
    lines[70] = lines[30] = "{}"
    path = tmp_path / "requests"
    path.write_text("\ufeff" + "\n \n".join(lines))
    arguments = command("moerun", "batch", plan.path, *SMALL, "--max-sequences", 2)
    with path.open() as file:
        results = [
            subprocess.run(arguments, capture_output=True, text=True, check=False, **source)
            for source in ({"stdin": file}, {"input": path.read_text()})
        ]
    lengths[70] = lengths[30] = None
    for result in results:
        usages = [json.loads(line).get("usage", {}) for line in result.stdout.splitlines()]
        assert [usage.get("completion_tokens") for usage in usages] == lengths
        assert "2 of 120 requests failed, first line 61" in result.stderr


def test_batch_takes_all_of_a_pipe_before_its_answers_are_read(plan):
    line = json.dumps({"prompt": "a", "max_tokens": 1, "user": "x" * 300}) + "\n"
    arguments = command("moerun", "batch", plan.path, *SMALL, "--max-sequences", 8)
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(line.encode() * 1000)
        process.stdin.close()
        assert len(process.stdout.readlines()) == 1000


def test_a_text_that_starts_with_bos_gets_no_second_one(tmp_path):
    bos, start = END + 1, "<|im_start|>"
    plain = Puppet(tmp_path).plan
    tokenizer = json.loads((tmp_path / "tokenizer.json").read_text())
    tokenizer["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": start}}, {"Sequence": {"id": "A"}}],
        "special_tokens": {start: {"id": start, "ids": [bos], "tokens": [start]}},
    }
    with Server(plain, "--context", 64) as server:
        assert server.post("/tokenize", {"prompt": start * 2})["tokens"] == [bos, bos]
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    framing = BACKENDS["cpu"].compile(tmp_path, tmp_path, "--weights", "random")
    with Server(framing, "--context", 64) as server:
        for request, ids in [
            ({"prompt": "a"}, [bos, 97]),
            ({"prompt": start + "a"}, [bos, 97]),
            ({"prompt": start * 2}, [bos, bos]),
            ({"prompt": start + "a", "add_special_tokens": True}, [bos, bos, 97]),
        ]:
            assert server.post("/tokenize", request)["tokens"] == ids
            assert server.post(COMPLETIONS, request)["usage"]["prompt_tokens"] == len(ids)
    assert answer(framing, "--raw", "-p", start + "a") == answer(framing, "--raw", "-p", "a")
