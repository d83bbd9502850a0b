"""What moerun does when the CUDA driver or the device lets it down.

The stand-in turns a handle or allocation that is never released into exit status 70, and under
the sanitizers a leak on the host shows too.
"""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from programs import BACKENDS, has_gpu, run
from tiny_cuda_model import COMPILE, CONFIG
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

GENERATE = ("-p", "abc", "--raw", "-n", "3", "--temperature", "0", "--json")


def write_byte_tokenizer(folder):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))


def compile_tiny(name, tmp_path_factory):
    backend = BACKENDS[name]
    if reason := backend.why_not():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp(name)
    (folder / "config.json").write_text(json.dumps(CONFIG))
    write_byte_tokenizer(folder)
    return backend.compile(folder, folder, *COMPILE)


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    return compile_tiny("sim_90", tmp_path_factory)


@pytest.fixture(scope="module")
def plan_80(tmp_path_factory):
    return compile_tiny("sim_80", tmp_path_factory)


def generate(plan, *options, **settings):
    env = {f"MOEC_STANDIN_{name.upper()}": str(value) for name, value in settings.items()}
    return plan.run(*GENERATE, *options, env=env, check=False)


@pytest.fixture(scope="module")
def calls(plan, tmp_path_factory):
    """The driver calls of a load and a generation that can fail, up to the last result."""
    trace = tmp_path_factory.mktemp("trace") / "calls"
    result = generate(plan, trace=trace)
    assert result.returncode == 0, result.stderr
    assert len(json.loads(result.stdout)["token_ids"]) == 3
    names = trace.read_text().split()
    return names[: len(names) - names[::-1].index("cuEventSynchronize")]


def error_line(result):
    assert result.returncode == 1, result.stderr
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    return line


def for_each_call(calls, fail):
    """Gives the name of each call, and the line that moerun printed when it went wrong there."""
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(fail, range(1, len(calls) + 1))
        return [(name, error_line(result)) for name, result in zip(calls, results, strict=True)]


@pytest.mark.slow
def test_each_failing_call_gives_one_line_that_names_it_and_leaks_nothing(plan, calls):
    assert {"cuInit", "cuMemAlloc_v2", "cuLaunchKernelEx", "cuGraphLaunch"} <= set(calls)
    for name, line in for_each_call(calls, lambda number: generate(plan, fail=number)):
        assert f"{name} failed" in line


@pytest.mark.slow
def test_losing_the_device_at_any_call_gives_one_line_and_leaks_nothing(plan, calls):
    for _, line in for_each_call(calls, lambda number: generate(plan, lose=number)):
        assert "the device was lost" in line


def test_nothing_is_allocated_or_drained_once_steps_run(calls):
    running = set(calls[calls.index("cuGraphLaunch") :])
    assert running == {
        "cuCtxPushCurrent_v2",
        "cuMemcpyHtoDAsync_v2",
        "cuMemcpyDtoDAsync_v2",
        "cuStreamWaitEvent",
        "cuMemcpyDtoHAsync_v2",
        "cuGraphLaunch",
        "cuEventRecord",
        "cuEventSynchronize",
    }


def test_memory_that_runs_out_during_the_load_says_how_much_is_needed(plan, calls):
    line = error_line(generate(plan, fail=calls.index("cuMemAlloc_v2") + 2))
    assert "too little memory on the GPU" in line
    assert "is needed" in line


def test_a_failure_in_the_middle_of_a_generation_gives_one_line(plan, calls):
    assert "cuEventSynchronize failed" in error_line(generate(plan, fail=len(calls)))


@pytest.mark.parametrize(
    ("settings", "phrase"),
    [
        ({"devices": 0}, "sees no GPU"),
        ({"capability": 80}, "compile with --target sm_80"),
        ({"capability": 100}, "compile with --target sm_100"),
        ({"capability": 75}, "compile with --target cpu"),
        ({"driver": 11080}, "this one is for CUDA 11.8"),
        ({"memory_mb": 1}, "memory"),
    ],
)
def test_a_device_that_cannot_run_the_plan_is_refused_with_the_reason(plan, settings, phrase):
    assert phrase in error_line(generate(plan, **settings))


def test_a_device_number_past_the_last_is_refused(plan):
    assert generate(plan, "--device", "1", devices=2).returncode == 0
    assert "there is no GPU 2" in error_line(generate(plan, "--device", "2", devices=2))


def test_without_a_driver_the_error_says_so(plan):
    if has_gpu():
        pytest.skip("this machine has a driver")
    line = error_line(run("moerun", plan.path, *GENERATE, check=False))
    assert "needs an sm_90 GPU" in line
    assert "NVIDIA driver" in line


@pytest.mark.slow
def test_an_sm_80_plan_runs_on_sm_87_and_not_on_sm_90(plan_80):
    assert generate(plan_80, capability=87).returncode == 0
    assert "compile with --target sm_90" in error_line(generate(plan_80, capability=90))
