"""What a load with --host-memory takes, what it says, and how it fails."""

import json
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from logits_driver import engine
from programs import BACKENDS, BUILD, ROOT, run
from tiny_cuda_model import CONFIG

pytestmark = pytest.mark.backends("sim_90")

MIB = 1 << 20
MOE = {"model_type": "mixtral", "architectures": ["MixtralForCausalLM"], "num_experts_per_tok": 2}
TINY = CONFIG | MOE | {"num_hidden_layers": 2, "num_local_experts": 2}
# Its 512 experts take 192 MiB, and a step reads two of them.
WIDE = CONFIG | MOE | {"num_local_experts": 512, "intermediate_size": 1024}
WIDE |= {"max_position_embeddings": 256}
COMPILE = ("--weights", "random", "--decode-buckets", 1, "--prefill-buckets", 32)
SCORE = ("--tokens", "1,2", "--prefill", 0)
BENCH = ("--input", 2, "--output", 6, "--json")
HOSTED = ("--host-memory", "auto")


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    made = {name: tmp_path_factory.mktemp(name) for name in ("tiny", "wide")}
    for name, config in (("tiny", TINY), ("wide", WIDE)):
        (made[name] / "config.json").write_text(json.dumps(config))
    return made


@pytest.fixture
def tiny(backend, folders, compile_plan):
    return compile_plan(backend, folders["tiny"], *COMPILE)


@pytest.fixture
def wide(backend, folders, compile_plan):
    return compile_plan(backend, folders["wide"], *COMPILE)


def fit(model, *options, target="sm_90"):
    return json.loads(
        run("moec", "fit", model, "--target", target, *COMPILE[2:], "--json", *options).stdout
    )


def bench(plan, *options, **env):
    return json.loads(plan.run(*BENCH, *options, command="bench", env=env).stdout)


def refusal(plan, *options, **env):
    result = plan.run(*SCORE, *options, command="score", check=False, env=env)
    assert result.returncode == 1, result.stderr
    return result.stderr.splitlines()[-1]


def test_a_load_keeps_to_both_budgets_and_takes_what_moec_fit_said(wide, folders, tmp_path):
    whole = fit(folders["wide"], "--memory", "200M", *HOSTED)["host_bytes"]
    budgets = ("--memory", "200M", "--host-memory", whole - 50 * MIB, "--context", 64)
    sizes = ("--max-sequences", 1, "--no-prefix-cache")
    said = fit(folders["wide"], *budgets, *sizes)
    loaded = bench(wide, *budgets, MOEC_STANDIN_PEAK=str(tmp_path / "peak"))
    for key in ("memory_bytes", "host_bytes", "expert_slots"):
        assert loaded[key] == said[key]
    assert whole - 51 * MIB < said["host_bytes"] <= whole - 50 * MIB
    assert 195 * MIB < said["memory_bytes"] <= 200 * MIB
    assert said["weight_bytes"] < int((tmp_path / "peak").read_text()) < said["memory_bytes"]
    assert 0 < loaded["expert_hit_rate"] < 1


def held_memory(plan, folder):
    """A loaded engine's own bytes, and the plan's in the file cache."""
    with engine(plan, folder, slots=2) as ask:
        ask([1], 1)
        status = Path(f"/proc/{ask.pid}/status").read_text()
        fincore = ["fincore", "--bytes", "--noheadings", "--output", "RES", plan.path]
        cached = int(subprocess.check_output(fincore))
    return int(re.search(r"RssAnon:\s*(\d+)", status)[1]) << 10, cached


def test_the_host_holds_the_experts_once(wide, tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        moved = replace(wide, path=Path(shutil.copy(wide.path, folder)))
        own_beside_tmpfs, _ = held_memory(moved, tmp_path)
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        moved = replace(wide, path=Path(shutil.copy(wide.path, folder)))
        subprocess.run(["sync", moved.path], check=True)
        own, cached = held_memory(moved, tmp_path)
    assert own - own_beside_tmpfs > 150 * MIB
    assert cached < 20 * MIB


def test_verify_passes_with_experts_on_the_host(tiny):
    result = tiny.run(*HOSTED, "--expert-slots", 3, command="verify", check=False)
    assert result.returncode == 0, result.stdout


def test_a_plan_that_fits_stays_on_the_card_and_runs_no_further_kernel(tiny):
    resident = bench(tiny, *HOSTED, "--profile")
    cached = bench(tiny, *HOSTED, "--expert-slots", 9, "--profile")
    assert (resident["host_bytes"], resident["expert_hit_rate"]) == (0, None)
    assert (cached["expert_slots"], cached["expert_hit_rate"]) == (4, 1)
    own, more = (
        {kernel["name"] for kernel in report["profile"]["decode"]["kernels"]}
        for report in (resident, cached)
    )
    assert more - own == {"assign_slots", "fetch_experts"}


def test_a_refusal_names_the_host_memory_that_would_work(wide):
    for options in ((), ("--host-memory", "400M")):
        line = refusal(wide, "--memory", "200M", *options)
        needed = re.search(r"--host-memory auto would work, with at least (\S+) MiB", line)[1]
        wide.run(*SCORE, "--memory", "200M", "--host-memory", f"{needed}M", command="score")
    assert "--host-memory" not in refusal(wide, "--memory", "20M")


def test_slots_need_host_memory(tiny):
    assert "--expert-slots needs --host-memory" in refusal(tiny, "--expert-slots", 2)


def test_a_card_that_shares_the_hosts_memory_gains_nothing(folders, backend):
    assert not fit(folders["wide"], "--memory", "300M", *HOSTED, target="sm_121")["fits"]
    assert (
        fit(folders["wide"], "--memory", "8G", *HOSTED, "--expert-slots", 4, target="sm_121")[
            "host_bytes"
        ]
        == 0
    )


def test_a_cpu_plan_takes_the_options_and_stays_as_it_is(folders, compile_plan, backend):
    plan = compile_plan(BACKENDS["cpu"], folders["tiny"], *COMPILE)
    assert bench(plan, *HOSTED, "--expert-slots", 1)["host_bytes"] == 0


@pytest.mark.parametrize(
    "options", [("--memory", "10M"), ("--expert-slots", 2)], ids=["small", "slots"]
)
def test_a_released_plan_is_to_be_compiled_again(backend, options, tmp_path):
    shutil.unpack_archive(ROOT / "tests/stored_plans/version-1-cuda.tar.xz", tmp_path)
    assert "so compile it again" in refusal(backend.plan_in(tmp_path), *HOSTED, *options)


def test_moec_goes_on_for_a_model_that_would_run_this_way(backend, folders, tmp_path):
    def compile_for_card(megabytes):
        env = backend.plan_in(tmp_path).env | {"MOEC_STANDIN_MEMORY_MB": str(megabytes)}
        arguments = (folders["wide"], *COMPILE, "-o", tmp_path / "model.plan")
        return run("moec", "compile", *arguments, env=env, check=False)

    assert "needs at least" in compile_for_card(20).stderr
    result = compile_for_card(270)
    assert result.returncode == 0
    assert "With --host-memory auto" in result.stderr


def test_a_named_model_that_is_too_large_for_the_card_uses_the_host_by_itself(
    wide, folders, tmp_path
):
    """The stand-in needs the kernels' sources, so this moec hands out a plan that has them."""
    moerun = shutil.copy(BUILD / "bin/moerun", tmp_path)
    (tmp_path / "moec").write_text(f"#!/bin/sh\necho '{wide.path}'\n")
    (tmp_path / "moec").chmod(0o755)
    arguments = ("bench", folders["wide"], *BENCH)
    env = wide.env | {"MOEC_STANDIN_MEMORY_MB": "270"}
    assert json.loads(run(moerun, *arguments, env=env).stdout)["expert_slots"] > 0
    assert (
        "too little memory"
        in run(moerun, *arguments, "--host-memory", 0, env=env, check=False).stderr
    )


@pytest.mark.slow
def test_each_failing_driver_call_gives_one_line_and_leaks_nothing(tiny, tmp_path):
    """The stand-in ends with status 70 if anything was not released."""
    options = (*HOSTED, "--expert-slots", 3, "--context", 64)
    tiny.run(*SCORE, *options, command="score", env={"MOEC_STANDIN_TRACE": str(tmp_path / "calls")})
    calls = (tmp_path / "calls").read_text().split()
    first = calls.index("cuMemHostRegister_v2")
    # The others are those of any load.
    chosen = [
        (number, name)
        for number, name in enumerate(calls[: calls.index("cuGraphLaunch")], 1)
        if number > first and not re.match("cuModule|cuFunc|cuCtx", name)
    ]
    assert {"cuMemHostGetDevicePointer_v2", "cuStreamWaitEvent", "cuStreamCreate"} <= {
        name for _, name in chosen
    }
    with ThreadPoolExecutor(2) as pool:
        lines = pool.map(
            lambda call: refusal(tiny, *options, MOEC_STANDIN_FAIL=str(call[0])), chosen
        )
        for (_, name), line in zip(chosen, lines, strict=True):
            assert f"{name} failed" in line
            assert ("cannot pin" in line) == name.startswith("cuMemHost")
