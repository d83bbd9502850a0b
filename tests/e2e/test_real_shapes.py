"""Every usual bucket of the real models compiles, within its target's limits and without spills."""

import json

import pytest
from programs import BACKENDS, run

MODELS = ["gpt-oss-20b", "gpt-oss-120b", "llama-3.1-8b"]
TARGETS = [f"sm_{number}" for number in (80, 86, 87, 89, 90, 100, 103, 110, 120, 121)]


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("model", MODELS)
def test_no_kernel_spills(model, target, shared_models, tmp_path, sweep):
    if not sweep and (model, target) != ("gpt-oss-20b", "sm_90"):
        pytest.skip("compiled only with --sweep")
    if reason := BACKENDS["sim_90"].why_not():
        pytest.skip(reason)
    config = json.loads((shared_models / model / "config.json").read_text())
    # The real vocabulary would only add gigabytes to write.
    (tmp_path / "config.json").write_text(json.dumps(config | {"vocab_size": 20000}))
    plan = tmp_path / "model.plan"
    options = ("--weights", "random", "--layers", 2, "--target", target)
    run("moec", "compile", tmp_path, "-o", plan, *options)
    kernels = json.loads(run("moec", "inspect", plan, "--json").stdout)["kernels"]
    plan.unlink()
    assert kernels
    assert [kernel["name"] for kernel in kernels if kernel["spill_bytes"]] == []
