"""`moerun MODEL`, and the cache of plans behind it."""

import json
import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from mock_hub import MockHub
from programs import BUILD, Plan, run
from servers import Server, wait_until

pytestmark = pytest.mark.slow

NORWAY = ("-p", "What is the capital of Norway?", "--temperature", 0, "--context", 256)
OSLO = "The capital of Norway is Oslo.\n"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Empty caches, no GPU and no network."""
    monkeypatch.chdir(tmp_path)
    for name, value in {
        "MOEC_CACHE": tmp_path / "my cache",
        "HF_HUB_CACHE": tmp_path / "downloads",
        "HF_HUB_OFFLINE": 1,
        "CUDA_VISIBLE_DEVICES": "",
    }.items():
        monkeypatch.setenv(name, str(value))
    return tmp_path


@pytest.fixture
def folder(machine, toy):
    return shutil.copytree(toy, machine / "my model", copy_function=shutil.copyfile)


@pytest.fixture
def hub(machine, toy, monkeypatch):
    server = MockHub("acme/toy")
    server.publish({path.name: path.read_bytes() for path in toy.iterdir() if path.is_file()})
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    monkeypatch.setenv("HF_TOKEN", "for the mock")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.close()


def ask(model):
    result = run("moerun", model, *NORWAY)
    assert result.stdout == OSLO
    return result.stderr


def cached():
    return json.loads(run("moec", "list", "--json").stdout)


def test_a_folder_is_compiled_once_and_again_only_when_its_files_change(folder):
    assert "Storing a plan of" in ask(folder)
    (folder / "notes.md").write_text("No part of a checkpoint.")
    assert "Compiling" not in ask("my model/")
    (folder / "config.json").write_text((folder / "config.json").read_text())
    assert "Compiling" in ask(folder)
    (entry,) = cached()
    assert (entry["model"], entry["target"]) == (str(folder), "cpu")
    assert entry["bytes"] < 1.1 * os.path.getsize(entry["plan"])


def test_a_hub_model_says_its_cost_first_and_then_needs_no_hub(hub, machine):
    said = ask("acme/toy")
    assert said.index("needs a download of") < said.index("Storing a plan")
    hub.tokens.clear()
    shutil.rmtree(machine / "downloads")
    assert "Compiling" not in ask("acme/toy@main")
    assert not hub.tokens


def test_another_build_of_moec_compiles_again(folder, machine):
    first = run("moec", "prepare", folder).stdout
    other = shutil.copy(BUILD / "bin/moec", machine)
    with open(other, "ab") as program:
        program.write(b"\0")
    second = subprocess.check_output([other, "prepare", folder], text=True)
    assert second != first
    assert [entry["plan"] + "\n" for entry in cached()] == [second]


def test_options_get_a_plan_of_their_own(folder):
    run("moec", "prepare", folder)
    run("moec", "prepare", "--layers", 1, "--", folder)
    assert sorted(entry["options"] for entry in cached()) == ["", "--layers 1"]
    assert f"{folder} --layers 1\n" in run("moec", "list").stdout


def test_starts_at_the_same_time_compile_once(folder):
    with ThreadPoolExecutor() as pool:
        assert sum("Compiling" in said for said in pool.map(ask, [folder] * 3)) == 1


@pytest.mark.parametrize("name", ["acme/toy.plan", "./acme/toy", "plans/toy", "gpt-oss-20b.plna"])
def test_a_mistyped_plan_file_asks_no_hub_and_stores_nothing(hub, machine, name):
    (machine / "plans").mkdir()
    result = run("moerun", name, *NORWAY, check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert name in result.stderr
    assert not hub.tokens
    assert not (machine / "my cache").exists()


def test_a_model_that_does_not_compile_leaves_nothing(folder, machine):
    (folder / "config.json").write_text("{")
    result = run("moerun", folder, *NORWAY, check=False)
    assert result.returncode == 1
    assert "config.json" in result.stderr
    assert not list((machine / "my cache/plans").iterdir())


def test_without_moec_the_message_says_how_to_compile(machine):
    alone = shutil.copy(BUILD / "bin/moerun", machine)
    result = subprocess.run(
        [alone, "gpt-oss-20b"], env={"PATH": machine}, capture_output=True, text=True, check=False
    )
    assert result.returncode == 1
    assert "moec compile gpt-oss-20b" in result.stderr


def test_remove_keeps_the_download_unless_told_and_never_touches_a_folder(hub, folder, machine):
    run("moec", "prepare", "acme/toy")
    run("moec", "prepare", folder)
    assert [entry["download_bytes"] > 0 for entry in cached()] == [False, True]
    assert "--download removes it" in run("moec", "remove", "acme/toy").stdout
    assert [entry["model"] for entry in cached()] == [str(folder)]
    assert run("moec", "remove", "acme/toy", check=False).returncode == 1
    run("moec", "remove", "acme/toy", "--download")
    assert not list((machine / "downloads").glob("models--*"))
    run("moec", "remove", folder, "--download")
    assert cached() == []
    assert (folder / "config.json").exists()


def test_the_plan_of_a_folder_that_is_gone_can_be_removed(folder):
    run("moec", "prepare", folder)
    shutil.rmtree(folder)
    run("moec", "remove", folder)
    assert cached() == []


def hold_up_the_weights(hub, toy):
    for path in toy.glob("*.safetensors"):
        hub.faults[path.name].append("stall")


def is_downloading_weights(hub):
    return any(name.endswith(".safetensors") for name, _ in hub.downloads)


def test_while_a_server_loads_health_says_so_and_other_requests_wait(hub, toy):
    hold_up_the_weights(hub, toy)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with Server(Plan("acme/toy", {}), "--context", 256, port=port) as server:
        wait_until(lambda: is_downloading_weights(hub))
        server.connect(b"GET /version HTTP/1.1\r\n\r\n").close()
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(server.post, "/tokenize", {"prompt": "Oslo"})
            for _ in range(20):
                status, body = server.get("/health")
                assert (status, b"loading" in body) == (503, True)
            assert not waiting.done()
            assert "http://" not in server.log().replace(hub.url, "")
            hub.resume.set()
            assert waiting.result()["count"] > 0
        assert server.get("/health")[0] == 200
        server.wait_for_log(f"moerun: serving acme/toy at {server.url} (a context")


def test_ending_moerun_ends_the_download(hub, toy):
    hold_up_the_weights(hub, toy)
    with subprocess.Popen([BUILD / "bin/moerun", "acme/toy"], stderr=subprocess.PIPE) as moerun:
        wait_until(lambda: is_downloading_weights(hub))
        moerun.kill()
        # The pipe ends when moec has.
        assert b"was not written" in moerun.stderr.read()
    assert cached() == []
