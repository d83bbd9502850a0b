"""What whoever runs the server sees: the log, request ids, metrics, warnings and CORS."""

import http.client
import json
import re
import subprocess

import pytest
from programs import run
from servers import CHAT, COMPLETIONS, Puppet, Server, request_bytes, wait_until

SECRET = "my secret"
ENDLESS = {"prompt": "a", "max_tokens": None, "ignore_eos": True}
PAGE = "http://localhost:3000"


@pytest.fixture(scope="module")
def puppet(tmp_path_factory):
    return Puppet(tmp_path_factory.mktemp("puppet"))


def serve(puppet, *options, **more):
    return Server(puppet.plan, "--context", 65536, "--max-sequences", 1, *options, **more)


def send(server, method, path, body=None, **headers):
    """Gives the status, the headers and the body."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request(method, path, body and json.dumps(body), headers)
    with connection.getresponse() as response:
        answer = response.status, response.headers, response.read()
    connection.close()
    return answer


def log_entry(server, request_id):
    server.wait_for_log(f'"id":"{request_id}"')
    (line,) = [line for line in server.log().splitlines() if f'"id":"{request_id}"' in line]
    return json.loads(line)


def test_the_log_has_each_request_s_figures_and_none_of_its_text(puppet):
    request = {"prompt": SECRET * 10} | puppet.says("x", "y")
    with serve(puppet, "--log", "json") as server:
        send(server, "POST", COMPLETIONS, request, X_Request_Id="cold")
        send(
            server,
            "POST",
            COMPLETIONS + f"?q={SECRET[3:]}",
            request | {"stream": True},
            X_Request_Id="warm",
        )
        refusal = send(
            server, "POST", CHAT, {"messages": [{"role": f"'{SECRET}"}]}, X_Request_Id="bad"
        )
        cold, warm, bad = (log_entry(server, name) for name in ("cold", "warm", "bad"))
        assert "secret" not in server.log()
    keys = ("route", "status", "prompt_tokens", "cached_tokens", "output_tokens")
    assert [cold[key] for key in keys] == [COMPLETIONS, 200, 90, 0, 3]
    assert [warm[key] for key in keys] == [COMPLETIONS, 200, 90, 64, 3]
    assert 0 < warm["queue_seconds"] < warm["first_token_seconds"] < warm["seconds"]
    assert SECRET.encode() in refusal[2]
    assert (bad["status"], "role" in bad["error"], "prompt_tokens" in bad) == (400, True, False)


def test_a_client_that_leaves_is_logged_with_the_tokens_that_it_cost(puppet):
    with serve(puppet, "--log", "json") as server:
        request = request_bytes(COMPLETIONS, ENDLESS | {"stream": True}, "X-Request-Id: gone")
        with server.connect(request) as connection, connection.makefile("rb") as lines:
            next(line for line in lines if line.startswith(b"data:"))
        entry = log_entry(server, "gone")
        assert (entry["status"], entry["output_tokens"] > 0) == (499, True)
        server.wait_for(**{'sequences_finished_total{reason="cancelled"}': 1})


def test_the_log_in_words_has_a_line_for_all_but_probes_that_pass(puppet):
    with serve(puppet, "--api-key", "key") as server:
        server.get("/health")
        server.get("/metrics", "Authorization: Bearer key")
        server.get("/metrics")
        server.exchange(b"nonsense\r\n\r\n")
        server.exchange(b"GET /\x1b[2J HTTP/1.1\r\nAuthorization: Bearer key\r\n\r\n")
        server.wait_for_log(" 404 ")
        lines = re.findall(
            r"^\d{4}-\S+Z req-\w{16} (\S+ \S+ \d+) in [\d.]+ s: .+$", server.log(), re.M
        )
        assert lines == ["GET /metrics 401", "- - 400", "GET /?[2J 404"]
        assert len(server.log().splitlines()) == 1 + len(lines)


def test_the_log_can_be_turned_off(puppet):
    with serve(puppet, "--log", "off") as server:
        server.get("/nothing")
        server.process.terminate()
        server.process.wait()
        assert "nothing" not in server.log()


def test_a_request_id_is_echoed_or_made(puppet):
    with serve(puppet) as server:

        def id_for(**headers):
            return send(server, "GET", "/nothing", **headers)[1]["x-request-id"]

        assert id_for(X_Request_Id="a-1 b") == "a-1 b"
        made = [id_for(), id_for(), id_for(X_Request_Id="x" * 129), id_for(X_Request_Id="\x1b")]
        assert len({each for each in made if re.fullmatch(r"req-\w{16}", each)}) == 4


def test_the_page_needs_no_key_and_the_version_is_the_program_s(puppet):
    with serve(puppet, "--api-key", "key") as server:
        status, headers, page = send(server, "GET", "/")
        assert (status, headers.get_content_type()) == (200, "text/html")
        assert page.endswith(b"</html>\n")
        assert b"://" not in page
        assert send(server, "GET", "/version")[0] == send(server, "GET", "/other")[0] == 401
        version = json.loads(send(server, "GET", "/version", Authorization="Bearer key")[2])
        assert f"moerun {version['version']}\n" == run("moerun", "--version").stdout


def cors_headers(answer):
    return {name: value for name, value in answer[1].items() if name.startswith("Access-Control")}


def test_other_pages_are_let_in_only_by_name(puppet):
    asks = {"Access_Control_Request_Headers": "authorization,x-stainless-os"}
    with serve(puppet) as server:
        refusal = send(server, "OPTIONS", CHAT, Origin=PAGE, **asks)
        assert (cors_headers(refusal), b"--cors" in refusal[2]) == ({}, True)
        assert not cors_headers(send(server, "GET", "/v1/models", Origin=PAGE))
    with serve(puppet, "--cors", f"https://a.test,{PAGE}/", "--api-key", "key") as server:
        preflight = send(server, "OPTIONS", CHAT, Origin=PAGE, **asks)
        assert preflight[0] == 200
        assert preflight[1]["Access-Control-Allow-Headers"] == "authorization,x-stainless-os"
        refusal = send(server, "POST", CHAT, Origin=PAGE)
        assert (refusal[0], refusal[1]["Access-Control-Allow-Origin"]) == (401, PAGE)
        for stranger in (PAGE + "0", PAGE[:-1], "https://a.test.example", "null"):
            assert not cors_headers(send(server, "OPTIONS", CHAT, Origin=stranger, **asks))
    with serve(puppet, "--cors", "*") as server:
        stream = send(server, "POST", COMPLETIONS, {"prompt": "a", "stream": True}, Origin=PAGE)
        assert stream[1]["Access-Control-Allow-Origin"] == PAGE


@pytest.mark.parametrize(
    "origin", ["", "localhost:3000", "http://a/chat", "https://*.a", "http://"]
)
def test_an_origin_that_no_browser_sends_is_wrong_usage(origin):
    result = run("moerun", "serve", "x.plan", "--cors", origin, check=False)
    assert (result.returncode, "--cors takes" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("options", "variables", "warnings"),
    [
        ((), {}, []),
        ((), {"MOERUN_API_KEY": ""}, ["MOERUN_API_KEY is empty"]),
        (("--host", "0.0.0.0"), {}, ["other machines can"]),
        (("--host", "0.0.0.0"), {"MOERUN_API_KEY": "key"}, []),
    ],
)
def test_a_server_that_may_be_unguarded_by_mistake_warns(puppet, options, variables, warnings):
    with serve(puppet, *options, env=variables) as server:
        assert re.findall(r"warning: (\w+ \w+ \w+)", server.log()) == warnings


def test_the_metrics_count_each_sequence_s_tokens_waits_and_end(puppet):
    with serve(puppet, "--vllm-metrics", "--model-name", 'a"b\\c') as server:
        server.post(COMPLETIONS, {"prompt": "abc", "n": 2} | puppet.says("x", "y"))
        server.post(COMPLETIONS, ENDLESS | {"max_tokens": 12})
        metrics = server.metrics()
    assert metrics['sequences_finished_total{reason="stop"}'] == 2
    assert metrics['sequences_finished_total{reason="length"}'] == 1
    assert (metrics["prompt_length_tokens_sum"], metrics["output_length_tokens_sum"]) == (7, 18)
    assert [metrics[f'output_length_tokens_bucket{{le="{bound}"}}'] for bound in (5, 10, 20)] == [
        2,
        2,
        3,
    ]
    assert (metrics["token_gap_seconds_count"], metrics["queue_seconds_count"]) == (18 - 3, 3)
    assert metrics["token_gap_seconds_sum"] == pytest.approx(metrics["output_seconds_sum"])
    labels = r'engine="0",model_name="a\"b\\c"'
    for theirs, ours in [
        ("generation_tokens_total", "output_tokens_total"),
        ("inter_token_latency_seconds_sum", "token_gap_seconds_sum"),
        ("request_queue_time_seconds_sum", "queue_seconds_sum"),
        ("time_to_first_token_seconds_sum", "first_token_seconds_sum"),
    ]:
        assert metrics[f"vllm:{theirs}{{{labels}}}"] == metrics[ours] > 0
    assert metrics[f'vllm:request_success_total{{{labels},finished_reason="stop"}}'] == 2


def promtool_findings(server):
    server.post(COMPLETIONS, ENDLESS | {"max_tokens": 3})
    command = ["promtool", "check", "metrics"]
    metrics = server.get("/metrics")[1]
    result = subprocess.run(command, input=metrics, capture_output=True, check=False)
    return result.returncode, result.stderr.decode().splitlines()


@pytest.mark.needs_program("promtool")
def test_promtool_accepts_the_metrics(puppet):
    with serve(puppet) as server:
        assert promtool_findings(server) == (0, [])


@pytest.mark.needs_program("promtool")
def test_promtool_dislikes_only_the_colon_in_vllm_s_names(puppet):
    with serve(puppet, "--vllm-metrics", "--model-name", 'a"b\\c\n') as server:
        _, findings = promtool_findings(server)
    reasons = {re.sub(r"^vllm:\w+ ", "", finding) for finding in findings}
    assert reasons == {"metric names should not contain ':'"}


def test_the_time_in_the_queue_is_the_wait_for_a_slot(puppet):
    with serve(puppet, "--log", "json") as server:
        with server.connect(request_bytes(COMPLETIONS, ENDLESS)):
            server.wait_for(sequences_running=1)
            second = server.connect(request_bytes(COMPLETIONS, {"prompt": "b"}, "X-Request-Id: 2"))
            server.wait_for(sequences_waiting=1)
            before = server.metrics()["decode_seconds_total"]
            wait_until(lambda: server.metrics()["decode_seconds_total"] > before + 0.05)
        with second:
            assert log_entry(server, "2")["queue_seconds"] > 0.04
        assert not any(name.startswith("vllm:") for name in server.metrics())
