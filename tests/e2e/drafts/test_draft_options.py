"""What moec and moerun say about drafts, and what they refuse."""

import json
import shutil

import checkpoints
import pytest
from draft_models import EAGLE_TARGET, EAGLE_VARIANTS, IDS, MTP_VARIANTS, Eagle, Mtp
from programs import BACKENDS, ROOT, run
from tensor_edits import changed_copy, remove

CPU = BACKENDS["cpu"]
BENCH = ("--input", 8, "--output", 400, "--requests", 1, "--json")


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return checkpoints.make(EAGLE_TARGET, tmp_path_factory.mktemp("target"))


@pytest.fixture(scope="module")
def with_mtp(tmp_path_factory):
    return Mtp(MTP_VARIANTS["qwen3_5"], tmp_path_factory.mktemp("mtp"), CPU).target


def compile_with_eagle(target, folder, *options, **changes):
    Eagle(EAGLE_VARIANTS["nvidia"], target, folder, CPU)
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    arguments = ("-o", folder / "model.plan", "--target", "cpu", "--draft", folder, *options)
    return run("moec", "compile", target.folder, *arguments, check=False)


def test_moec_says_which_layers_feed_a_draft(target, tmp_path):
    assert "the residual after 1, 4 and 7 layers" in compile_with_eagle(target, tmp_path).stderr
    assert CPU.plan_in(tmp_path).inspect()["draft"] == tmp_path.name


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"hidden_size": 256}, "is 128, so the draft was made for another model"),
        ({"vocab_size": 140}, "is 131, so the draft was made for another model"),
        ({"eagle_config": {IDS: [1, 17, 32]}}, "has 8 layers, so the draft was made for another"),
        (
            {
                "speculators_config": {
                    "verifier": {"name_or_path": "a/b", "architectures": ["GptOssForCausalLM"]}
                }
            },
            "the draft was made for another model, a/b",
        ),
        ({"architectures": ["DFlashDraftModel"]}, "a draft must be EAGLE-3"),
    ],
    ids=["width", "tokens", "layers", "verifier", "kind"],
)
def test_a_draft_for_another_model_is_refused_by_name(changes, words, target, tmp_path):
    result = compile_with_eagle(target, tmp_path, **changes)
    assert result.returncode == 1
    assert words in result.stderr
    assert tmp_path.name in result.stderr
    assert not (tmp_path / "model.plan").exists()


def test_an_mtp_head_drafts_unless_it_is_turned_off(with_mtp, tmp_path):
    assert CPU.compile(with_mtp.folder, tmp_path).inspect()["draft"] == "mtp"
    assert CPU.compile(with_mtp.folder, tmp_path, "--draft", "none").inspect()["draft"] is None


def test_an_incomplete_mtp_head_is_left_out_with_a_warning(with_mtp, tmp_path):
    missing = "mtp.layers.0.mlp.up_proj.weight"
    model = changed_copy(with_mtp, tmp_path, remove(missing))
    arguments = ("compile", model, "-o", tmp_path / "model.plan", "--target", "cpu")
    said = run("moec", *arguments).stderr
    assert "MTP head is left out" in said
    assert missing in said
    assert CPU.plan_in(tmp_path).inspect()["draft"] is None
    assert missing in run("moec", *arguments, "--draft", "mtp", check=False).stderr


@pytest.mark.backends("sim_90")
def test_stages_leave_out_a_default_draft_and_refuse_a_named_one(backend, with_mtp):
    split = ("--pp", 2, "--decode-buckets", 2, "--prefill-buckets", 8, "--dry-run")
    arguments = ("compile", with_mtp.folder, "--target", backend.target, *split)
    assert "MTP head is left out" in run("moec", *arguments).stderr
    assert "this plan cannot draft" in run("moec", *arguments, "--draft", "mtp", check=False).stderr


@pytest.mark.backends("sim_90")
@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--draft", "lookup"), "an older moec wrote it, so compile it again"),
        (("--draft-tokens", 2), "the plan has no draft model"),
    ],
    ids=["lookup", "model"],
)
def test_a_released_plan_says_that_it_cannot_draft(backend, options, words, tmp_path):
    shutil.unpack_archive(ROOT / "tests/stored_plans/version-1-cuda.tar.xz", tmp_path)
    result = backend.plan_in(tmp_path).run("-p", "Hello", *options, check=False)
    assert result.returncode != 0
    assert words in result.stderr


def test_a_benchmark_gains_what_the_forced_chance_gives_and_says_that_it_is_forced(
    with_mtp, compile_plan
):
    plan = compile_plan(CPU, with_mtp.folder, "--weights", "random")
    forcing = ("--accept", 0.8, "--draft-tokens", 2, "--routing", "text")
    report = json.loads(plan.run(*BENCH, *forcing, command="bench").stdout)
    assert report["tokens_per_step"] == pytest.approx(1 + 0.8 + 0.64, rel=0.08)
    assert (report["draft"], report["forced_acceptance"], report["forced_text_routing"]) == (
        "mtp",
        0.8,
        True,
    )
