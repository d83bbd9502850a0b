"""The plans of every format version still open, pass their own checks, and say what they said."""

import json
import re
import shutil

import pytest
from logits_driver import engine
from plan_file import PlanFile
from programs import BACKENDS, ROOT, Plan
from ranks import on_ranks

FOLDER = ROOT / "tests" / "stored_plans"
CPU_PLANS = sorted(FOLDER.glob("*.plan"))


def each_stored(pattern):
    return pytest.mark.parametrize("path", sorted(FOLDER.glob(pattern)), ids=lambda path: path.name)


@each_stored("*.plan")
def test_a_stored_cpu_plan_gives_its_known_answers_closely(path):
    """More closely than verify demands, since random layers add little to the logits."""
    table = Plan(path, {}).run(command="verify").stdout
    worst_errors = [float(error) for error in re.findall(r"(\S+) +ok$", table, re.MULTILINE)]
    assert len(worst_errors) == 2
    assert max(worst_errors) <= 1e-4


@each_stored("*.json")
def test_a_stored_plan_chats_as_it_did(path):
    plan = Plan(path.with_suffix(".plan"), {})
    stored = json.loads(path.read_text())
    reply = json.loads(plan.run("-p", "Café?", "-n", 24, "--json").stdout)
    assert len(stored["token_ids"]) > 8
    assert {key: reply[key] for key in stored} == stored


@each_stored("*-drafts.plan")
def test_a_stored_plan_still_verifies_drafts(path, tmp_path):
    with engine(Plan(path, {}), tmp_path) as ask:
        plain = ask([1, 2, 3], 12)
    with engine(Plan(path, {}), tmp_path, drafts=True) as ask:
        guided = ask([1, 2, 3], 12, guesses=plain.tokens[3:])
    assert guided.logits.equal(plain.logits)
    assert len(guided.draft_runs) < 12


def contents_and_logprobs(responses):
    choices = [json.loads(line)["choices"][0] for line in responses.splitlines()]
    tokens = choices[0]["logprobs"]["content"]
    logprobs = [each["logprob"] for token in tokens for each in (token, *token["top_logprobs"])]
    return [choice["message"]["content"] for choice in choices], logprobs


@each_stored("*-cuda.tar.xz")
@pytest.mark.backends("sim_90", "gpu")
def test_the_kernels_of_a_stored_cuda_plan_still_understand_the_host(backend, path, tmp_path):
    """CPU kernels are rebuilt with the runtime, so only these notice a change to step.h."""
    shutil.unpack_archive(path, tmp_path)
    plan = backend.plan_in(tmp_path)
    verified = plan.run(command="verify", check=False)
    if not backend.simulated and re.search("is for sm_90|needs a driver", verified.stderr):
        pytest.skip(verified.stderr)
    assert "All 2 buckets give the known answers" in verified.stdout, verified.stderr

    check_responses(plan, tmp_path)


@each_stored("*-ranks.tar.xz")
@pytest.mark.backends("sim_90")
def test_a_stored_plan_for_eight_ranks_still_opens_and_runs(backend, path, tmp_path, sweep):
    shutil.unpack_archive(path, tmp_path)
    plan = on_ranks(backend, backend.plan_in(tmp_path))
    shares = [(rank["first_layer"], rank["first_expert"]) for rank in plan.inspect()["ranks"]]
    assert shares == [(layer, expert) for layer in range(2) for expert in range(4)]
    if sweep:
        check_responses(plan, tmp_path)


def check_responses(plan, folder):
    responses = plan.run(command="batch", stdin=(folder / "requests.jsonl").read_text()).stdout
    contents, logprobs = contents_and_logprobs(responses)
    stored_contents, stored_logprobs = contents_and_logprobs(
        (folder / "responses.jsonl").read_text()
    )
    assert contents == stored_contents
    assert logprobs == pytest.approx(stored_logprobs, abs=0.1)


def test_every_cpu_kernel_is_in_a_stored_plan():
    folder = ROOT / "runtime/cpu/kernels"
    tables = "".join(path.read_text() for path in folder.iterdir())
    kernels = [kernel for path in CPU_PLANS for kernel in Plan(path, {}).inspect()["kernels"]]
    listed = re.findall(r"(?<!define )\b(?:ROW|CPU_ROW_KERNEL)\((\w+)\)", tables)
    renamed = re.findall(r"(?<!define )INT8_ENTRY\((\w+)\)", (folder / "table.c").read_text())
    listed += [f"{name}_int8" for name in renamed]
    assert {kernel["name"] for kernel in kernels} == set(listed)


def test_plans_of_each_version_up_to_todays_are_stored(compile_plan):
    fresh = compile_plan(BACKENDS["cpu"], FOLDER / "model", "--weights", "random")
    for version in range(1, PlanFile(fresh).version + 1):
        assert PlanFile(Plan(FOLDER / f"version-{version}.plan", {})).version == version
        assert (FOLDER / f"version-{version}.json").exists()
        assert (FOLDER / f"version-{version}-cuda.tar.xz").exists()
        assert (FOLDER / f"version-{version}-ranks.tar.xz").exists()
