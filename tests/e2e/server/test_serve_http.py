"""The server's limits, its key, and its life: clients that leave or lag, signals and faults."""

import json
import os
import resource
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import soak
from programs import BACKENDS, BUILD
from servers import (
    CHAT,
    COMPLETIONS,
    DRAFTING_CONFIG,
    END,
    RESPONSES,
    Puppet,
    Server,
    events_of,
    read_response,
    request_bytes,
    wait_until,
)

SHORT = {"prompt": "Hi", "max_tokens": 1}
ENDLESS = {"prompt": "Hi", "max_tokens": None, "ignore_eos": True}
MANY_LOGPROBS = {"prompt": "Hi", "n": 4096, "logprobs": 20}
ONE_SLOT = ("--context", 200_000, "--max-sequences", 1)


@pytest.fixture(scope="module")
def puppet(tmp_path_factory):
    return Puppet(tmp_path_factory.mktemp("puppet"))


@pytest.fixture(scope="module")
def server(puppet):
    with Server(puppet.plan, *ONE_SLOT) as running:
        yield running


def refusal(response):
    status, body = response
    error = json.loads(body)["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return status, error["message"]


def hold_the_slot(server):
    connection = server.connect(request_bytes(COMPLETIONS, ENDLESS))
    server.wait_for(sequences_running=1)
    return connection


@pytest.mark.parametrize(
    ("data", "status", "phrase"),
    [
        (request_bytes(CHAT, b"{"), 400, "invalid JSON"),
        (request_bytes(CHAT, b""), 400, "invalid JSON"),
        (request_bytes(CHAT, b"[]"), 400, "JSON object"),
        (request_bytes(CHAT, b'{"a": "\xff"}'), 400, "UTF-8"),
        (request_bytes(CHAT, b"[" * 100_000), 400, "128 levels"),
        (request_bytes(CHAT, dict.fromkeys(range(8193))), 400, "8192 keys"),
        (request_bytes(COMPLETIONS, {"prompt": "a" * 5000, "n": 4096}), 400, "prompts' tokens"),
        (request_bytes(COMPLETIONS, MANY_LOGPROBS | {"max_tokens": 200}), 400, "16777216"),
        (request_bytes(COMPLETIONS, MANY_LOGPROBS | ENDLESS), 400, "16777216"),
        (request_bytes(COMPLETIONS, {"prompt": [[1], [999]], "stream": True}), 400, "id 999"),
        (request_bytes(CHAT, b"[" + b"0," * (4 << 20)), 400, "values"),
        (request_bytes(CHAT, b" " * ((32 << 20) + 1)), 413, "32 MiB"),
        (b"POST /tokenize HTTP/1.1\r\nContent-Length: 99999999999999999999\r\n\r\n", 413, "32 MiB"),
        (request_bytes(CHAT, {}, "Long: " + "x" * 70_000), 400, "64 KiB"),
        (b"Hello\r\n", 400, "HTTP/1.1"),
        (b"GET /\xff HTTP/1.1\r\n\r\n", 404, "nothing at /?"),
        (b"GET /tokenize HTTP/1.1\r\n\r\n", 405, "takes POST"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_request_past_a_limit_is_refused_in_openais_shape(server, data, status, phrase):
    got, message = refusal(server.exchange(data))
    assert got == status
    assert phrase in message


def test_a_connection_carries_chunked_and_pipelined_requests(server):
    head = b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\nExpect: 100-continue\r\n\r\n"
    with server.connect(head) as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b'a\r\n{"prompt":\r\n4\r\n"a"}\r\n0\r\n\r\n')
        assert json.loads(read_response(connection)[1])["tokens"] == [97]
        last = request_bytes("/detokenize", {"tokens": [98]}, "Connection: close")
        connection.sendall(request_bytes(COMPLETIONS, SHORT | {"stream": True}) + last)
        rest = connection.makefile("rb").read()
    assert rest.count(b"HTTP/1.1 200") == 2
    assert rest.index(b"[DONE]") < rest.index(b'{"prompt":"b"}')


def test_http_1_0_gets_a_stream_without_chunks(server):
    data = request_bytes(COMPLETIONS, SHORT | {"stream": True}).replace(b"HTTP/1.1", b"HTTP/1.0")
    with server.connect(data) as connection:
        stream = connection.makefile("rb").read().partition(b"\r\n\r\n")[2]
    assert stream.startswith(b"data: {")
    assert stream.endswith(b"data: [DONE]\n\n")


def test_a_head_that_trickles_in_and_a_body_that_stops_get_408(puppet):
    with Server(puppet.plan, "--context", 64, "--header-timeout", 0.2) as server:
        with server.connect(b"GET /health HTTP/1.1\r\n") as trickling:
            for _ in range(12):
                time.sleep(0.05)
                trickling.sendall(b"A: b\r\n")
            trickling.sendall(b"\r\n")
            assert refusal(read_response(trickling))[0] == 408
        status, message = refusal(server.exchange(request_bytes(CHAT, b"12345")[:-1]))
        assert (status, "body" in message) == (408, True)


@pytest.mark.parametrize("source", ["option", "variable"])
def test_the_key_guards_all_but_health(puppet, source):
    options = ("--api-key", "secret") if source == "option" else ()
    env = {"MOERUN_API_KEY": "other" if options else "secret"}
    with Server(puppet.plan, "--context", 64, *options, env=env) as server:
        assert server.get("/health")[0] == 200
        for path in ("/v1/models", "/metrics", "/health/../metrics"):
            assert refusal(server.get(path))[0] == 401
        for path in (CHAT, COMPLETIONS, RESPONSES, "/tokenize", "/detokenize"):
            assert server.post(path, SHORT, 401)["error"]["code"] == "invalid_api_key"
        for wrong in ("", "secre", "secretsecret", "Secret", "other"):
            assert server.get("/v1/models", f"Authorization: Bearer {wrong}")[0] == 401
        assert server.get("/v1/models", "authorization: bearer secret")[0] == 200


def test_a_port_that_is_taken_is_named(server, puppet):
    result = puppet.plan.run("--port", server.port, command="serve", check=False)
    assert result.returncode == 1
    assert f"port {server.port}: Address already in use" in result.stderr


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_sequences_running_or_queued(server, stream):
    abandoned = server.metrics()["requests_abandoned_total"]
    with server.connect(request_bytes(COMPLETIONS, ENDLESS | {"stream": stream})):
        server.wait_for(sequences_running=1)
        with server.connect(request_bytes(COMPLETIONS, ENDLESS | {"stream": stream, "n": 3})):
            server.wait_for(sequences_waiting=3)
        server.wait_for(sequences_waiting=0, sequences_running=1)
    server.wait_for(sequences_running=0, cache_pages_used=0, requests_abandoned_total=abandoned + 2)


def test_a_client_that_does_not_read_delays_nobody_and_loses_nothing(server):
    # Some 8 MB, which is more than the kernel's buffers take.
    request = ENDLESS | {"max_tokens": 125, "n": 64, "logprobs": 20, "stream": True}
    with socket.socket() as lagging:
        lagging.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        lagging.connect(("127.0.0.1", server.port))
        lagging.sendall(request_bytes(COMPLETIONS, request))
        lagging.recv(1, socket.MSG_PEEK)
        assert server.post(COMPLETIONS, SHORT)["usage"]["completion_tokens"] == 1
        assert len(events_of(read_response(lagging)[1])) == 125 * 64


def test_a_small_request_passes_one_with_more_choices_than_slots(puppet):
    with Server(puppet.plan, "--context", 200_000, "--max-sequences", 4) as server:
        with server.connect(request_bytes(COMPLETIONS, ENDLESS | {"n": 50})):
            server.wait_for(sequences_running=3, sequences_waiting=47)
            assert server.post(COMPLETIONS, SHORT)["usage"]["completion_tokens"] == 1
            server.wait_for(sequences_running=3, sequences_waiting=47)
        server.wait_for(sequences_running=0, sequences_waiting=0)


def test_choices_that_were_held_back_are_those_that_run_together(server, puppet):
    request = {"prompt": ["a", "b"], "n": 3, "seed": 7, "temperature": 1, "return_token_ids": True}
    with Server(puppet.plan, "--context", 64, "--max-sequences", 8) as roomy:
        together = roomy.post(COMPLETIONS, request)["choices"]
    assert server.post(COMPLETIONS, request)["choices"] == together
    assert len({str(choice["token_ids"]) for choice in together}) > 2


def test_idle_connections_make_room_when_descriptors_run_out(puppet):
    with Server(puppet.plan, *ONE_SLOT) as server, ExitStack() as stack:
        busy = stack.enter_context(hold_the_slot(server))
        idle = [stack.enter_context(server.connect()) for _ in range(4)]
        server.wait_for(connections=6)
        descriptors = Path(f"/proc/{server.process.pid}/fd")
        limit = max(int(path.name) for path in descriptors.iterdir()) + 1
        usual = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (limit, usual[1]))
        idle += [stack.enter_context(server.connect()) for _ in range(3)]
        assert server.get("/health")[0] == 200
        assert idle[0].recv(1) == b""
        assert server.metrics()["sequences_running"] == 1
        busy.close()
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, usual)


def test_a_body_that_trickles_in_does_not_hold_off_sigterm(puppet):
    with Server(puppet.plan, "--context", 64, "--header-timeout", 0.3) as server:
        head = b"POST /tokenize HTTP/1.1\r\nContent-Length: 10000000\r\n\r\n"
        with server.connect(head) as trickling:
            server.wait_for(connections=2)
            server.process.send_signal(signal.SIGTERM)

            def has_ended():
                with suppress(ConnectionError):
                    trickling.sendall(b" ")
                return server.process.poll() is not None

            wait_until(has_ended)


@pytest.mark.slow
def test_a_standard_error_that_nobody_reads_holds_up_nothing(puppet):
    command = [
        BUILD / "bin" / "moerun",
        "serve",
        puppet.plan.path,
        "--port",
        "0",
        "--context",
        "64",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            address = process.stderr.readline().partition(b"127.0.0.1:")[2]
            filler = os.open(f"/proc/{process.pid}/fd/2", os.O_WRONLY | os.O_NONBLOCK)
            with suppress(BlockingIOError):
                while True:
                    os.write(filler, b"\n")
            os.close(filler)
            request = {"input": "Hi", "max_output_tokens": 1, "tools": [{"type": "web_search"}]}
            with socket.create_connection(("127.0.0.1", int(address.split()[0])), 60) as connection:
                connection.sendall(request_bytes(RESPONSES, request))
                assert read_response(connection)[0] == 200
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_a_full_queue_gives_429_until_there_is_room(puppet):
    with Server(puppet.plan, *ONE_SLOT, "--max-queue", 2) as server:
        with hold_the_slot(server):
            assert (
                "queue is full"
                in server.post(COMPLETIONS, SHORT | {"n": 3}, 429)["error"]["message"]
            )
            waiting = server.connect(request_bytes(COMPLETIONS, SHORT | {"n": 2}))
            server.wait_for(sequences_waiting=2)
            assert server.post(COMPLETIONS, SHORT, 429)["error"]["type"] == "rate_limit_error"
            assert server.get("/health")[0] == 200
        with waiting:
            assert read_response(waiting)[0] == 200
        assert len(server.post(COMPLETIONS, SHORT | {"n": 9})["choices"]) == 9


@pytest.mark.slow
def test_4096_requests_wait_at_once_even_under_the_usual_limit_on_files(puppet):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 4300:
        pytest.skip(f"this process may open only {hard} files")
    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
        server = stack.enter_context(Server(puppet.plan, *ONE_SLOT))
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        with hold_the_slot(server):
            data = request_bytes(COMPLETIONS, SHORT)
            waiting = [stack.enter_context(server.connect(data)) for _ in range(4096)]
            server.wait_for(sequences_waiting=4096)
        assert {read_response(connection)[0] for connection in waiting} == {200}


def test_sigterm_finishes_what_is_under_way_and_takes_nothing_new(puppet):
    with Server(puppet.plan, *ONE_SLOT) as server:
        data = request_bytes(COMPLETIONS, ENDLESS | {"max_tokens": 50, "stream": True})
        with server.connect() as idle, server.connect(data[:-1]) as unfinished:
            with hold_the_slot(server):
                queued = server.connect(data)
                server.wait_for(sequences_waiting=1)
                server.process.send_signal(signal.SIGTERM)
                assert idle.recv(1) == b""
                with pytest.raises(ConnectionRefusedError):
                    server.connect()
                unfinished.sendall(data[-1:])
            with queued:
                for connection in (queued, unfinished):
                    assert len(events_of(read_response(connection)[1])) == 50
                assert server.process.wait(60) == 0


def test_a_second_signal_drops_what_is_under_way(puppet):
    with Server(puppet.plan, *ONE_SLOT) as server, hold_the_slot(server) as connection:
        server.process.send_signal(signal.SIGINT)
        server.wait_for_log("second signal")
        server.process.send_signal(signal.SIGINT)
        assert connection.recv(1) == b""
        assert server.process.wait(60) == 0


def test_an_idle_server_is_never_woken(server):
    def activity():
        """Each thread's processor time, and how often it has left the processor."""
        tasks = sorted(Path(f"/proc/{server.process.pid}/task").iterdir())
        times = [(task / "stat").read_text().split()[13:15] for task in tasks]
        lines = [line for task in tasks for line in (task / "status").read_text().splitlines()]
        return times, [line for line in lines if "ctxt_switches" in line]

    def sleeps_through():
        before = activity()
        time.sleep(0.5)
        return activity() == before

    server.post(COMPLETIONS, SHORT)
    wait_until(sleeps_through)


def test_health_fails_while_a_step_takes_too_long(puppet):
    with Server(puppet.plan, *ONE_SLOT, "--stall-timeout", 1e-6) as server:
        assert server.get("/health")[0] == 200
        with hold_the_slot(server):
            wait_until(lambda: b"the engine has stalled" in server.get("/health")[1])
        wait_until(lambda: server.get("/health")[0] == 200)


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    if reason := BACKENDS["sim_90"].why_not():
        pytest.skip(reason)
    buckets = ("--decode-buckets", 1, "--prefill-buckets", 8)
    return Puppet(tmp_path_factory.mktemp("simulated"), (), *buckets, backend="sim_90")


@pytest.mark.slow
def test_stops_are_exact_when_steps_are_queued_ahead(simulated):
    request = {"prompt": "Hi", "temperature": 0, "return_token_ids": True}
    eager = request | {"logit_bias": {str(END): 100, "97": 50}, "min_tokens": 2}
    stopped = request | simulated.says("a", "b", "c") | {"stop": "b"}
    with Server(simulated.plan, "--context", 64) as server:
        assert server.post(COMPLETIONS, eager)["choices"][0]["token_ids"] == [97, 97, END]
        assert server.post(COMPLETIONS, stopped)["choices"][0]["token_ids"] == [97, 98]


@pytest.mark.slow
def test_a_lost_device_ends_each_request_with_an_error_and_fails_health(simulated, tmp_path):
    trace = tmp_path / "calls"
    with Server(simulated.plan, "--context", 64, env={"MOEC_STANDIN_TRACE": str(trace)}) as server:
        server.post(COMPLETIONS, SHORT)
    calls = trace.read_text().split()
    last_wait = len(calls) - calls[::-1].index("cuEventSynchronize")
    env = {"MOEC_STANDIN_LOSE": str(last_wait)}
    for path, request in ((COMPLETIONS, SHORT), (RESPONSES, {"input": "Hi"})):
        with Server(simulated.plan, "--context", 64, env=env, status=1) as server:
            last = server.stream(path, request)[-1]
            assert "the device was lost" in last.get("response", last)["error"]["message"]
            assert server.post(path, request, 500)["error"]["type"] == "server_error"
            status, message = refusal(server.get("/health"))
            assert (status, "the device was lost" in message) == (503, True)


def test_a_short_soak_answers_every_request_and_frees_every_page(puppet):
    soak.run(puppet, 1500)


@pytest.mark.parametrize("source", ["lookup", "auto"])
def test_a_short_soak_passes_with_drafts(source, tmp_path):
    puppet = Puppet(tmp_path, config=DRAFTING_CONFIG)
    _, metrics, _ = soak.run(puppet, 700, "--draft", source, "--draft-tokens", 3)
    assert 0 < metrics["accepted_tokens_total"] < metrics["drafted_tokens_total"]


@pytest.mark.slow
def test_a_short_soak_with_heavy_requests_answers_the_small_ones_beside_them(puppet):
    waits, _ = soak.run_heavy(puppet, rounds=1, scale=4)
    assert waits.keys() == {"nothing", *soak.heavy_requests(1)}
