"""moec compile and moec inspect as a user meets them: failures, odd files and reports."""

import contextlib
import json
import os
import resource
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from mock_hub import MockHub
from programs import BACKENDS, run
from workshop import (
    GPT_OSS,
    LLAMA,
    NORM,
    OLDER_PLAN,
    SHARDS,
    TENSORS,
    WIDE,
    Workshop,
    llama_tensors,
    tensor,
)

FILES_READ = [
    SHARDS[0],
    "model.safetensors.index.json",
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
]


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path)


@pytest.fixture
def hub(shop):
    server = MockHub("acme/tiny")
    server.publish({path.name: path.read_bytes() for path in shop.model.iterdir()})
    shop.env |= {"HF_ENDPOINT": server.url, "HF_HUB_OFFLINE": "0", "HF_TOKEN": "for the mock"}
    shop.env |= {"no_proxy": "127.0.0.1"}
    yield server
    server.close()


def downloaded_shards(hub):
    return {name for name, _ in hub.downloads if name in SHARDS}


def test_a_missing_shard_is_named(shop):
    (shop.model / SHARDS[1]).unlink()
    assert SHARDS[1] in shop.only_line()


@pytest.mark.parametrize("kept", [0, 5, 100, -1])
def test_a_truncated_shard_is_named(shop, kept):
    shard = shop.model / SHARDS[0]
    shard.write_bytes(shard.read_bytes()[:kept])
    assert SHARDS[0] in shop.only_line()
    assert "truncated" in shop.messages


@pytest.mark.parametrize("name", FILES_READ)
def test_a_git_lfs_pointer_is_called_that(shop, name):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9000\n"
    (shop.model / name).write_text(pointer)
    assert f"{name}: a Git LFS pointer" in shop.only_line()


@pytest.mark.parametrize("name", FILES_READ)
def test_a_broken_link_is_not_taken_for_an_absent_file(shop, name):
    (shop.model / name).unlink(missing_ok=True)
    (shop.model / name).symlink_to("../blobs/gone")
    assert f"{name}: missing: it is a link" in shop.only_line()


def test_a_missing_tensor_is_named(shop):
    shop.write_weights({name: value for name, value in TENSORS.items() if name != NORM})
    assert f"{NORM} is missing" in shop.only_line()


def test_a_wrong_shape_is_named_with_the_right_one(shop):
    shop.write_weights(TENSORS | {NORM: tensor(NORM, 63)})
    assert all(words in shop.only_line() for words in [NORM, "[63]", "[64]"])


@pytest.mark.parametrize("name", ["model.layers.1.mlp.up_proj.bias", "lm_head.weight_scale"])
def test_a_tensor_that_would_change_the_result_is_refused(shop, name):
    shop.write_weights(TENSORS | {name: tensor(name, WIDE)})
    assert name in shop.only_line()


def test_stored_rope_frequencies_and_layers_left_out_are_no_concern(shop):
    extras = ["model.layers.0.self_attn.rotary_emb.inv_freq", "model.layers.1.mlp.up_proj.bias"]
    shop.write_weights(TENSORS | {name: tensor(name, 32) for name in extras})
    shop.compile("--layers", "1")
    assert "warning" not in shop.messages
    assert shop.inspect()["layers"] == 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model_type": "mamba"}, "mamba"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "bitsandbytes"),
        ({"hidden_act": "gelu\nnew"}, "hidden_act"),
    ],
)
def test_an_unsupported_config_is_refused_by_name(shop, change, words):
    shop.write_json("config.json", LLAMA | change)
    assert words in shop.only_line()


@pytest.mark.parametrize("text", ["", "[]", '{"model_type": "llama",', None])
def test_a_broken_or_missing_config_is_named(shop, text):
    (shop.model / "config.json").unlink()
    if text is not None:
        (shop.model / "config.json").write_text(text)
    assert "config.json" in shop.only_line()


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["--layers", "3"], "3 of the 2"), (["--tp", "2"], "need a CUDA target")],
)
def test_a_request_that_cannot_be_served_fails(shop, flags, words):
    assert words in shop.only_line(*flags)


def test_a_forced_backend_that_cannot_serve_fails(shop):
    shop.write_json("config.json", GPT_OSS)
    assert "grouped" in shop.only_line("--weights", "random", "--moe-backend", "grouped")


def test_an_unknown_hub_name_is_named(shop, hub):
    assert "acme/other" in shop.only_line(model="acme/other")


def test_a_gated_hub_name_is_called_that(shop, hub):
    hub.token = "another"
    assert "gated" in shop.only_line(model="acme/tiny")


def test_a_hub_name_gives_a_plan_after_saying_what_is_needed(shop, hub):
    shop.compile(model="acme/tiny")
    assert "acme/tiny needs a download of" in shop.messages
    assert shop.inspect()["name"] == "acme/tiny"
    shop.compile(model="acme/tiny")
    assert "download" not in shop.messages


def publish_in_a_shard_each(shop, hub, tensors):
    shop.write_weights(tensors, {name: f"{name}.safetensors" for name in tensors})
    hub.publish({path.name: path.read_bytes() for path in shop.model.iterdir()})


def downloaded_tensors(hub):
    return {name.removesuffix(".safetensors") for name, _ in hub.downloads if "weight" in name}


def test_only_shards_that_the_plan_needs_are_downloaded(shop, hub):
    others = ["vision_model.layers.0.fc.weight", "mtp.fc.weight", "model.layers.10.fc.weight"]
    # A tied head is read, since it may differ from the embedding.
    shop.write_json("config.json", LLAMA | {"tie_word_embeddings": True})
    publish_in_a_shard_each(shop, hub, TENSORS | {name: tensor(name, 2) for name in others})
    shop.compile("--layers", "1", model="acme/tiny")
    assert downloaded_tensors(hub) == {name for name in TENSORS if "layers.1." not in name}
    shop.compile(model="acme/tiny")
    assert downloaded_tensors(hub) == set(TENSORS)
    assert "are left out" in shop.messages
    assert "and 2 more" in shop.messages


def test_every_shard_is_downloaded_if_the_layers_have_unforeseen_names(shop, hub):
    renamed = {f"backbone.{name}": values for name, values in TENSORS.items()}
    publish_in_a_shard_each(shop, hub, renamed)
    assert "tensor model.embed_tokens.weight is missing" in shop.failure(model="acme/tiny")
    assert downloaded_tensors(hub) == set(renamed)


def test_a_tensor_without_a_place_is_refused_though_its_shard_is_not_downloaded(shop, hub):
    stray = "model.embed_positions.weight"
    publish_in_a_shard_each(shop, hub, TENSORS | {stray: tensor(stray, 2)})
    assert f"{stray}, which has no place" in shop.failure(model="acme/tiny")
    assert stray not in downloaded_tensors(hub)


def test_random_weights_download_none(shop, hub):
    shop.compile("--weights", "random", model="acme/tiny")
    assert downloaded_shards(hub) == set()


@pytest.mark.slow
def test_a_dry_run_downloads_no_weights_and_writes_no_plan(shop, hub):
    shop.finish(shop.start_compile("--dry-run", model="acme/tiny"))
    assert shop.messages.endswith("acme/tiny compiles for cpu; no plan was written\n")
    assert downloaded_shards(hub) == set()
    assert os.listdir(shop.plan.parent) == [shop.plan.name]
    assert shop.plan.read_bytes() == OLDER_PLAN


def test_too_small_a_disk_stops_before_the_download_and_names_a_smaller_model(shop, hub):
    hub.header_overrides[SHARDS[0]] = {"X-Linked-Size": 10**15}
    line = shop.failure(model="acme/tiny")
    assert "not enough disk space" in line
    assert "would fit" in line
    assert downloaded_shards(hub) == set()


def test_too_small_a_gpu_stops_before_the_download_and_names_a_smaller_model(shop, hub):
    shop.pretend_gpu(memory_mb=1024)
    large = json.dumps({"model_type": "llama", "num_hidden_layers": 4}).encode()
    hub.publish(hub.commits[hub.refs["main"]] | {"config.json": large})
    line = shop.failure(model="acme/tiny", target="auto")
    assert "of GPU memory" in line
    assert "smollm2-360m" in line
    assert downloaded_shards(hub) == set()


def test_too_old_a_driver_stops_before_the_download(shop, hub):
    shop.pretend_gpu(driver=11040)
    line = shop.failure(model="acme/tiny", target="auto")
    if "driver" not in line and "NVRTC" in line:
        pytest.skip(line)
    assert "the driver is too old: it runs CUDA 11.4" in line
    assert downloaded_shards(hub) == set()


@pytest.mark.parametrize(
    ("settings", "words"), [({"capability": 75}, "sm_80 or newer"), ({"devices": 0}, "no GPU")]
)
def test_auto_says_why_it_takes_the_cpu(shop, settings, words):
    shop.pretend_gpu(**settings)
    shop.compile(target="auto")
    assert words in shop.messages
    assert shop.inspect()["target"] == "cpu"


@pytest.mark.parametrize("room", [1000, -100])
def test_a_limit_on_file_size_fails_cleanly(shop, room):
    limit = room % len(shop.compile())
    shop.plan.write_bytes(OLDER_PLAN)
    line = shop.only_line(
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    )
    assert "File too large" in line


def test_a_plan_larger_than_the_disk_is_not_begun(shop):
    huge = {"hidden_size": 1 << 16, "intermediate_size": 1 << 16, "num_local_experts": 4096}
    shop.write_json("config.json", GPT_OSS | huge | {"num_hidden_layers": 100})
    assert "not enough disk space" in shop.only_line("--weights", "random")


def test_a_disk_that_fills_up_while_writing_keeps_the_older_plan(shop):
    """The disk has room for the weights, which is all that is checked beforehand."""
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = 'mount -t tmpfs -o "size=$1" none "$2"'
    folder = shop.plan.parent
    probe = [*private, mount, "sh", "1m", folder]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("cannot mount a small file system")
    (shop.model / "chat_template.jinja").write_text("long " * 50_000)
    shop.compile()
    room = str(shop.inspect()["weight_bytes"] + 200_000)
    script = f"""{mount} && cd "$2" && echo older > plan || exit
        "$3" compile "$4" --target cpu -o plan; echo $?; ls -A; cat plan"""
    command = [*private, script, "sh", room, folder, shop.build / "bin/moec", shop.model]
    result = subprocess.run(command, env=shop.env, capture_output=True, text=True, timeout=300)
    assert result.stdout.split() == ["1", "plan", "older"]
    assert result.stderr == "moec: plan: No space left on device\n"


def bytes_written(process, folder):
    """The plan has no name yet, so it is found among the open files."""
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(link).startswith(str(folder)):
                return link.stat().st_blocks * 512
    return 0


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_writing_leaves_only_the_older_plan(shop, stop):
    if shutil.disk_usage(shop.root).free < 3 << 30:
        pytest.skip("needs 3 GiB of free disk")
    shop.write_json("config.json", {"model_type": "llama", "num_hidden_layers": 4})
    process = shop.start_compile("--weights", "random")
    while process.poll() is None and bytes_written(process, shop.plan.parent) < 1 << 20:
        time.sleep(0.002)
    process.send_signal(stop)
    assert "interrupted" in shop.failure_of(process)


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("out", "is a folder"),
        ("nowhere/model.plan", "folder does not exist"),
        ("out/model.plan/inside", "Not a directory"),
        ("x" * 300, "too long"),
        ("pipe", "not a regular file"),
        ("tiny/" + SHARDS[0], "checkpoint's file"),
    ],
)
def test_a_bad_output_path_is_found_before_the_model_is_read(shop, output, words):
    os.mkfifo(shop.root / "pipe")
    assert words in shop.only_line("-o", shop.root / output, model=shop.root / "no such model")


def test_an_output_that_is_a_link_stays_one(shop):
    link = shop.root / "link.plan"
    link.symlink_to(shop.plan)
    assert shop.compile("-o", link).startswith(b"MOECPLAN")
    assert link.is_symlink()


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "translate",
        "compile",
        "compile m",
        "compile m -o",
        "compile m n -o p",
        "compile m -o p --fast",
        "compile m -o p --target sm_75",
        "compile m -o p --moe-backend magic",
        "compile m -o p --weights zero",
        "compile m -o p --layers 0",
        "compile m -o p --layers 99999999999999999999",
        "compile m -o p --decode-buckets 1,,2",
        "compile m -o p --decode-buckets 257",
        "compile m -o p --prefill-buckets 64,",
        "compile m -o p --activations 8",
        "inspect",
        "inspect p --yaml",
    ],
)
def test_wrong_usage_gives_one_line_and_status_2(shop, arguments):
    assert shop.run(*arguments.split(), status=2, cwd=shop.root) == ""
    assert len(shop.messages.splitlines()) == 1


def test_help_and_version_go_to_standard_output(shop):
    assert "--prefill-buckets" in shop.run("compile", "--help")
    assert shop.run("--version").startswith("moec ")


def test_the_same_inputs_give_the_same_bytes_on_any_number_of_cores(shop):
    shop.write_json("config.json", GPT_OSS | {"vocab_size": 70_000})
    one_core = {min(os.sched_getaffinity(0))}
    alone = shop.compile(
        "--weights", "random", preexec_fn=lambda: os.sched_setaffinity(0, one_core)
    )
    shop.env["MALLOC_PERTURB_"] = "165"
    assert shop.compile("--weights", "random") == alone


def test_a_plan_in_memory_has_the_same_bytes_as_one_on_disk(shop):
    if not os.access("/dev/shm", os.W_OK):
        pytest.skip("there is no /dev/shm")
    expected = shop.compile()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        shop.plan = Path(folder) / "model.plan"
        assert shop.compile() == expected


@pytest.mark.parametrize("tied", [False, True])
def test_random_weights_keep_routing_and_logits_spread_over_36_layers(shop, tied):
    layers, experts, top_k, vocabulary, sequences, length = 36, 128, 4, 4096, 24, 8
    sizes = {"hidden_size": 256, "intermediate_size": 32, "vocab_size": vocabulary}
    depth = {"num_hidden_layers": layers, "num_local_experts": experts}
    shop.write_json("config.json", GPT_OSS | sizes | depth | {"tie_word_embeddings": tied})
    shop.compile("--weights", "random", "--decode-buckets", "1", "--prefill-buckets", "8")
    tokens = np.random.default_rng(1).choice(vocabulary, (sequences, length), replace=False)
    files = ["--logits", shop.root / "logits", "--routing", shop.root / "routing"]
    routing = []
    for row in tokens:
        listed = ",".join(map(str, row))
        shop.run("score", shop.plan, "--tokens", listed, "--context=64", *files, program="moerun")
        routing.append(np.fromfile(files[3], np.int32).reshape(length, layers, top_k))
        logits = np.fromfile(files[1], np.float32).reshape(length, vocabulary)
        assert 2 < logits.std() < 3
        assert (logits.argmax(axis=1) == row).sum() <= 1
    uniform = experts * (1 - (1 - top_k / experts) ** sequences)
    for layer in range(layers):
        steps = np.array(routing)[:, :, layer].swapaxes(0, 1)
        assert np.mean([len(np.unique(step)) for step in steps]) >= 0.9 * uniform


def test_a_bom_crlf_links_and_odd_paths_change_nothing(shop):
    shop.compile()
    expected = shop.inspect(), shop.chat_ids()
    blobs = shop.root / "blobs"
    snapshot = shop.root / "zoë's 模型 files/tiny"
    snapshot.mkdir(parents=True)
    shop.model.rename(blobs)
    for path in blobs.iterdir():
        if path.name not in SHARDS:
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
        (snapshot / path.name).symlink_to(f"../../blobs/{path.name}")
    shop.plan = snapshot.parent / "à part/my model.plan"
    shop.plan.parent.mkdir()
    shop.compile(model=f"{snapshot}/")
    assert (shop.inspect(), shop.chat_ids()) == expected


def test_configs_of_transformers_4_and_5_give_the_same_plan(shop):
    scaling = {"type": "linear", "factor": 2.0}
    shop.write_json("config.json", LLAMA | {"rope_theta": 5e5, "rope_scaling": scaling})
    older = shop.compile()
    parameters = {"rope_type": "linear", "factor": 2, "rope_theta": 500000}
    shop.write_json("config.json", LLAMA | {"rope_parameters": parameters, "head_dim": None})
    assert shop.compile() == older
    shop.write_json("config.json", LLAMA)
    assert shop.compile() != older


def test_f32_matrices_are_rounded_with_a_notice(shop):
    expected = shop.compile()
    shop.write_weights(llama_tensors("F32"))
    assert shop.compile() == expected
    assert "rounded to BF16" in shop.messages


def test_a_tied_table_is_stored_once_however_the_checkpoint_keeps_it(shop):
    untied = shop.compile()
    shop.write_json("config.json", LLAMA | {"tie_word_embeddings": True})
    assert shop.compile() == untied
    assert "differs" in shop.messages
    names = ["model.embed_tokens.weight", "lm_head.weight"]
    rest = {name: value for name, value in TENSORS.items() if name not in names}
    plans = set()
    for kept in [names, names[:1], names[1:]]:
        shop.write_weights(rest | dict.fromkeys(kept, TENSORS[names[0]]))
        plans.add(shop.compile())
    assert len(plans) == 1
    assert len(plans.pop()) < len(untied)


@pytest.mark.parametrize(
    ("template", "word"), [("{% include 'other' %}", "include"), ("", "empty"), (" \r\n", "empty")]
)
def test_a_template_that_is_empty_or_cannot_be_parsed_is_only_a_warning(shop, template, word):
    (shop.model / "chat_template.jinja").write_text(template)
    shop.compile()
    (warning,) = [line for line in shop.messages.splitlines() if "chat_template.jinja" in line]
    assert "warning" in warning
    assert word in warning.split("chat_template.jinja")[1]
    assert not shop.inspect()["chat_template"]


def test_a_template_for_tools_is_found_where_transformers_saves_it(shop, hub):
    files = {path.name: path.read_bytes() for path in shop.model.iterdir()}
    hub.publish(
        files | {"additional_chat_templates/tool_use.jinja": b"{{ tools[0].function.name }}"}
    )
    shop.compile(model=hub.model)
    tool = {"type": "function", "function": {"name": "abc", "parameters": {}}}
    assert json.loads(shop.chat_ids(tools=[tool])) == [ord(letter) - ord("!") for letter in "abc"]
    assert json.loads(shop.chat_ids())[:2] == [ord(letter) - ord("!") for letter in "Hi"]


def test_harmony_and_the_tokenizer_add_their_stop_tokens(shop):
    shop.compile()
    assert shop.inspect()["stop_tokens"] == [5, 257, 258, 259]


def test_inspect_gives_each_layer_and_bucket_a_backend_and_each_other_one_a_reason(shop):
    shop.write_json("config.json", GPT_OSS)
    buckets = ["--decode-buckets", "4,1,4", "--prefill-buckets=64"]
    plan = shop.compile("--weights", "random", "--activations", "16", "--tp", "1", *buckets)
    report = shop.inspect()
    assert (report["decode_buckets"], report["prefill_buckets"]) == ([1, 4], [64])
    assert 0 < report["weight_bytes"] < len(plan)
    assert {"name", "registers", "spill_bytes", "shared_bytes"} <= set(report["kernels"][0])
    steps = [("decode", 1), ("decode", 4), ("prefill", 64)]
    chosen = sorted((entry["layer"], entry["phase"], entry["tokens"]) for entry in report["moe"])
    assert chosen == [(layer, *step) for layer in range(2) for step in steps]
    backends = set(shop.run("--help").split("MoE backends: ")[1].strip().split(", "))
    for entry in report["moe"]:
        assert set(entry["rejected"]) == backends - {entry["backend"]}
    assert "decode 4, layers 0-1: cpu" in shop.run("inspect", shop.plan)


@pytest.mark.slow
def test_inspect_counts_a_steps_launches_and_names_what_stayed_unfused(shop):
    shop.pretend_gpu()
    shop.write_json("config.json", GPT_OSS)
    options = ("--weights", "random", "--decode-buckets", "1", "--prefill-buckets", "1")
    shop.compile(*options, target="sm_80")
    fused = shop.inspect()
    # The embedding and the angles, five for each of two layers, the logits and two for sampling.
    assert (fused["launches_per_decode_step"], fused["unfused"]) == (2 + 2 * 5 + 3, [])
    assert "   2 x matvec_qkv\n" in shop.run("inspect", shop.plan)

    shop.compile(*options, "--no-fuse", target="sm_80")
    plain = shop.inspect()
    assert plain["unfused"] == ["norm", "rotate", "append", "add", "select"]
    assert plain["launches_per_decode_step"] == 2 + 2 * 15 + 5
    words = "Unfused   5 x norm, 4 x rotate, 2 x append, 4 x add, 1 x select\n"
    assert words in shop.run("inspect", shop.plan)


def test_inspect_refuses_a_file_that_is_no_plan(shop):
    assert shop.run("inspect", shop.plan, status=1) == ""
    assert len(shop.messages.splitlines()) == 1


def test_dump_makes_its_folder_and_writes_the_ir_after_each_pass(shop):
    shop.compile("--dump", shop.root / "a/dump")
    dumps = [path.read_text() for path in (shop.root / "a/dump").iterdir() if path.is_file()]
    assert len(dumps) > 3
    assert all("model.layers.1.mlp.down_proj" in text for text in dumps)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tuning", "message"),
    [
        ("gemm_qkv.SPLITS=2", "gemm_qkv cannot be split"),
        ("gemm_experts_down.SPLITS=2,gemm_experts_down.STAGE_TILES=1", "splits can be added"),
    ],
)
def test_tuning_cannot_split_a_product_whose_splits_nothing_adds(tuning, message, small_checkpoint):
    if reason := BACKENDS["sim_90"].why_not():
        pytest.skip(reason)
    options = ("--target", "sm_80", "--decode-buckets", 8, "--prefill-buckets", 64)
    options += ("--moe-backend", "grouped", "--dry-run", "--tune", tuning)
    result = run("moec", "compile", small_checkpoint("mixtral").folder, *options, check=False)
    assert result.returncode != 0
    assert message in result.stderr
