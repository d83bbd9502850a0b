"""moerun verify passes a sound plan in every bucket, and tells damage from wrong arithmetic."""

import json
import math
import re

import pytest
import torch
from checkpoints import FAMILIES, SMALL
from logit_rule import errors, reference_logits
from plan_file import ANSWERS, CHECKS, HEADER_BYTES, LAUNCHES, PROGRAMS, PlanFile
from programs import BACKENDS, run
from quantised_models import QUANTISED
from workshop import NORM, TENSORS, Workshop

MODEL = "gpt_oss_bf16"  # Three layers, so the checks stop before the last.
BUCKETS = ("--decode-buckets", "1,4", "--prefill-buckets", "64,512")
SIMULATED_BUCKETS = ("--decode-buckets", "4", "--prefill-buckets", "64")
ROW = re.compile(r"^(prefill|decode) +(\d+) +(\S+) .*?  (ok|FAILED: .*)$", re.M)


def verdicts(result):
    return {(phase, int(rows)): verdict for phase, rows, _, verdict in ROW.findall(result.stdout)}


def verify(plan, *options):
    return plan.run(*options, command="verify", check=False)


@pytest.fixture
def plan(small_checkpoint, compile_plan):
    return compile_plan(BACKENDS["cpu"], small_checkpoint(MODEL).folder, *BUCKETS)


def failures_after_edit(file, folder):
    file.seal()
    result = verify(file.save(folder))
    assert result.returncode == 1
    assert "is undamaged, but" in result.stderr
    return {bucket: verdict for bucket, verdict in verdicts(result).items() if verdict != "ok"}


@pytest.mark.parametrize("name", SMALL | FAMILIES | QUANTISED)
@pytest.mark.simulated_in_sweep(
    unless=lambda backend, name: (backend.name, name) == ("sim_80", MODEL)
)
def test_a_sound_plan_passes_in_every_bucket_and_backend(
    backend, name, small_checkpoint, compile_plan
):
    options = {"cpu": BUCKETS, "gpu": ()}.get(backend.name, SIMULATED_BUCKETS)
    plan = compile_plan(backend, small_checkpoint(name).folder, *options)
    result = plan.run(command="verify")
    facts = plan.inspect()
    phases = ("prefill", "decode")
    buckets = [(phase, rows) for phase in phases for rows in facts[f"{phase}_buckets"]]
    assert verdicts(result) == dict.fromkeys(buckets, "ok")
    named = {backend for _, _, backend, _ in ROW.findall(result.stdout)}
    assert named == ({choice["backend"] for choice in facts["moe"]} or {"-"})


def test_the_answers_of_a_two_layer_model_are_the_logits_of_transformers(
    small_checkpoint, compile_plan
):
    checkpoint = small_checkpoint("gpt_oss_mxfp4")
    file = PlanFile(compile_plan(BACKENDS["cpu"], checkpoint.folder, *BUCKETS))
    start = file.records(ANSWERS).start
    count, layers, moe_layers, width = file.read("4I", start)
    assert (layers, moe_layers) == (2, 2)
    choices = count * moe_layers * checkpoint.model.config.num_experts_per_tok
    numbers = file.read(f"{count}i{choices}i{count * width}f", start + 16)
    routing = torch.tensor(numbers[count : count + choices]).reshape(count, -1)
    logits = torch.tensor(numbers[count + choices :]).reshape(count, width)
    reference = reference_logits(checkpoint.model, numbers[:count], routing)[:, :width]
    assert errors(logits, reference).max() < 0.02


@pytest.mark.parametrize(
    ("name", "key", "kinds", "checked"),
    [
        ("qwen3_5", "layer_types", ["linear_attention"] * 3 + ["full_attention"] * 2, 4),
        ("gemma4", "layer_types", ["sliding_attention"] * 3 + ["full_attention"] * 2, 4),
        ("nemotron_h", "layers_block_type", ["attention", "moe", "mamba", "mamba"], 3),
        ("nemotron_h", "layers_block_type", ["mamba", "attention", "mamba", "moe", "moe"], 4),
    ],
)
def test_the_answers_reach_the_first_layer_of_each_kind(name, key, kinds, checked, tmp_path):
    config = FAMILIES[name] | {key: kinds, "num_hidden_layers": len(kinds)}
    (tmp_path / "config.json").write_text(json.dumps(config))
    file = PlanFile(BACKENDS["cpu"].compile(tmp_path, tmp_path, *BUCKETS, "--weights", "random"))
    _, layers = file.read("2I", file.records(ANSWERS).start)
    assert layers == checked


def test_the_answers_reach_the_first_fp8_cache(tmp_path):
    config = FAMILIES["llama4_scout"] | {"no_rope_layer_interval": 4, "num_hidden_layers": 5}
    (tmp_path / "config.json").write_text(json.dumps(config))
    options = (*BUCKETS, "--weights", "random", "--kv", "fp8")
    file = PlanFile(BACKENDS["cpu"].compile(tmp_path, tmp_path, *options))
    assert file.read("2I", file.records(ANSWERS).start)[1] == 4


def test_options_leave_out_the_buckets_that_a_load_would(plan):
    result = verify(plan, "--max-sequences", 1, "--max-step-tokens", 64)
    assert verdicts(result) == {("prefill", 64): "ok", ("decode", 1): "ok"}


def test_a_recurrent_model_passes_with_fewer_sequences_than_a_prompt_has_room_for(
    small_checkpoint, compile_plan
):
    plan = compile_plan(BACKENDS["cpu"], small_checkpoint("qwen3_5_moe").folder, *BUCKETS)
    assert verdicts(verify(plan, "--max-sequences", 1))["prefill", 512] == "ok"


def test_damage_in_the_last_weights_is_found_though_no_check_reads_them(plan, tmp_path):
    file = PlanFile(plan)
    file.data[file.metadata - 1] ^= 1
    result = verify(file.save(tmp_path))
    assert (result.returncode, result.stdout) == (1, "")
    assert "damaged plan: the checksum of the weights" in result.stderr


def test_weights_that_were_packed_wrongly_fail_every_bucket(plan, tmp_path):
    file = PlanFile(plan)
    start = HEADER_BYTES + file.weight_bytes // 2
    size = file.weight_bytes // 20
    file.data[start : start + size] = bytes(size)
    assert len(failures_after_edit(file, tmp_path)) == 4


@pytest.mark.parametrize(("check", "bucket"), [(1, ("decode", 4)), (2, ("prefill", 64))])
def test_a_launch_that_is_left_out_fails_its_own_bucket_alone(plan, tmp_path, check, bucket):
    file = PlanFile(plan)
    launch_count = file.records(CHECKS)[check] + 12
    file.write("I", launch_count, file.read("I", launch_count)[0] - 1)
    assert failures_after_edit(file, tmp_path) == {bucket: "FAILED: the logits are wrong"}


def test_a_sampler_that_does_not_run_fails_the_buckets_that_use_it(plan, tmp_path):
    file = PlanFile(plan)
    head_of_one = file.records(PROGRAMS)[4]
    assert file.read("II", head_of_one) == (2, 1)
    file.write("I", head_of_one + 12, file.read("I", head_of_one + 12)[0] - 1)
    assert "greedy sampling" in failures_after_edit(file, tmp_path)["decode", 1]


def test_other_experts_than_the_known_ones_are_named(plan, tmp_path):
    file = PlanFile(plan)
    start = file.records(ANSWERS).start
    (count,) = file.read("I", start)
    file.write(f"{count * 4}i", start + 16 + 4 * count, *[-1] * (count * 4))
    failures = failures_after_edit(file, tmp_path)
    assert list(failures.values()) == ["FAILED: most rows went to other experts"] * 4


def test_a_check_launches_the_kernels_of_its_body(plan):
    file = PlanFile(plan)

    def kernels(program):
        first, count = file.read("II", program + 8)
        return [file.read("I", at + 12) for at in file.records(LAUNCHES)[first : first + count]]

    for check, body in zip(file.records(CHECKS), file.records(PROGRAMS), strict=False):
        assert 0 < len(kernels(check)) < len(kernels(body))
        assert kernels(check) == kernels(body)[: len(kernels(check))]


def test_a_model_that_overflows_gets_a_warning_and_does_not_pass(tmp_path):
    shop = Workshop(tmp_path)
    dtype, shape, _ = TENSORS[NORM]
    shop.write_weights(TENSORS | {NORM: (dtype, shape, b"\x80\x7f" * math.prod(shape))})
    shop.compile()
    assert "no known answers" in shop.messages
    result = run("moerun", "verify", shop.plan, check=False)
    assert result.returncode == 1
    assert result.stdout.startswith("Checksums: right")
    assert "no kernel was checked" in result.stderr
