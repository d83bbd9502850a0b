"""A plan of every format version still opens, passes its own checks, and says what it said."""

import json

import pytest
from plan_file import PlanFile
from programs import BACKENDS, ROOT, Plan

FOLDER = ROOT / "tests" / "stored_plans"


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.plan")), ids=lambda path: path.stem)
def test_a_stored_plan_runs_as_it_did(path):
    plan = Plan(path, {})
    assert plan.inspect()["target"] == "cpu"
    assert "give the known answers" in plan.run(command="verify").stdout
    stored = json.loads(path.with_suffix(".json").read_text())
    reply = json.loads(plan.run("-p", "Café?", "-n", 24, "--json").stdout)
    assert len(stored["token_ids"]) > 8
    assert {key: reply[key] for key in stored} == stored


def test_a_plan_of_each_version_up_to_todays_is_stored(compile_plan):
    fresh = compile_plan(BACKENDS["cpu"], FOLDER / "model", "--weights", "random")
    stored = [PlanFile(Plan(path, {})).version for path in FOLDER.glob("*.plan")]
    assert sorted(stored) == list(range(1, PlanFile(fresh).version + 1))
