"""What moec and moerun say about drafts, and what they refuse."""

import contextlib
import json
import re
import shutil

import checkpoints
import pytest
from draft_models import EAGLE_TARGET, EAGLE_VARIANTS, IDS, MTP_VARIANTS, Eagle, Mtp
from mock_hub import MockHub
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
        ({"eagle_config": {IDS: [1, 2, 3]}}, "the usual choice for 6 layers, and target0 has 8"),
        ({"architectures": ["DFlashDraftModel"]}, "a draft must be EAGLE-3"),
    ],
    ids=["width", "tokens", "layers", "verifier", "sibling", "kind"],
)
def test_a_draft_for_another_model_is_refused_by_name(changes, words, target, tmp_path):
    result = compile_with_eagle(target, tmp_path, **changes)
    assert result.returncode == 1
    assert words in result.stderr
    assert tmp_path.name in result.stderr
    assert not (tmp_path / "model.plan").exists()


def test_a_verifier_that_is_called_a_llama_may_be_any_model(target, tmp_path):
    verifier = {"name_or_path": "acme/other", "architectures": ["LlamaForCausalLM"]}
    result = compile_with_eagle(target, tmp_path, speculators_config={"verifier": verifier})
    assert result.returncode == 0
    assert "the draft was trained for acme/other" in result.stderr


def test_a_key_of_a_draft_that_is_not_followed_is_named(target, tmp_path):
    quiet = {"layer_types": ["full_attention"], "use_sliding_window": False, "sliding_window": None}
    assert "is not followed" not in compile_with_eagle(target, tmp_path, **quiet).stderr
    said = compile_with_eagle(target, tmp_path, sliding_window=16, parallel_drafting=True).stderr
    assert re.findall(r"the draft's (\w+) is not followed", said) == [
        "sliding_window",
        "parallel_drafting",
    ]


def test_a_draft_in_the_place_of_the_model_is_told_its_place(target, tmp_path):
    compile_with_eagle(target, tmp_path)
    assert (
        "give it to --draft" in run("moec", "fit", tmp_path, "--memory", "1G", check=False).stderr
    )


def test_fit_counts_a_draft_unless_it_is_off(target, tmp_path):
    compile_with_eagle(target, tmp_path)
    arguments = (
        "fit",
        target.folder,
        "--target",
        "cpu",
        "--memory",
        "1G",
        "--json",
        "--draft",
        tmp_path,
    )
    drafting, plain = (
        json.loads(run("moec", *arguments, *more).stdout) for more in ((), ("--draft", "off"))
    )
    assert (drafting["draft_tokens"], plain["draft_tokens"]) == (4, 0)
    assert drafting["kv_bytes_per_token"] > plain["kv_bytes_per_token"]


def test_a_prepared_plan_follows_changes_to_the_drafts_folder(target, tmp_path):
    draft = tmp_path / "draft"
    draft.mkdir()

    def prepare():
        arguments = ("prepare", target.folder, "--target", "cpu", "--draft", draft)
        return run("moec", *arguments, env={"MOEC_CACHE": str(tmp_path / "cache")}).stdout

    compile_with_eagle(target, draft)
    first = prepare()
    assert prepare() == first
    compile_with_eagle(target, draft, eagle_config={IDS: [0, 4, 6]})
    assert prepare() != first


def test_a_draft_is_fetched_by_its_name_on_the_hub(target, tmp_path):
    Eagle(EAGLE_VARIANTS["specforge"], target, tmp_path, CPU)
    hub = MockHub("acme/draft")
    hub.publish({path.name: path.read_bytes() for path in tmp_path.iterdir()})
    env = {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": "0", "HF_TOKEN": "for the mock"}
    env |= {"HF_HUB_CACHE": str(tmp_path / "downloads"), "no_proxy": "127.0.0.1"}
    options = ("-o", tmp_path / "model.plan", "--target", "cpu", "--draft", "acme/draft")
    with contextlib.closing(hub):
        run("moec", "compile", target.folder, *options, env=env)
    assert CPU.plan_in(tmp_path).inspect()["draft"] == "acme/draft"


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
