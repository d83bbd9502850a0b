"""Mixed requests against a small server, with disconnects, bad bodies and overload.

    python tests/e2e/support/soak.py [REQUESTS]

It fails unless every accepted request is accounted for, every page is free and memory stays flat.
Then come heavy requests, and it reports how long small ones waited beside them.
The tests run a short one, where the sanitizers look for leaks.
"""

import json
import random
import re
import socket
import statistics
import struct
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from servers import (
    CHAT,
    COMPLETIONS,
    RESPONSES,
    Puppet,
    Server,
    events_of,
    read_response,
    request_bytes,
    wait_until,
)

CLIENTS = 24
# A line for each request would bury the report.
COMMON_OPTIONS = ("--context", 256, "--log", "off")
# Fewer places than clients, and a cache in which sequences have to pause.
OPTIONS = (*COMMON_OPTIONS, "--max-sequences", 4, "--max-queue", 12, "--cache-tokens", 256)
ROUNDS = 10
MOST_GROWTH_KIB = 1024  # Over the second half of 20,000 requests: 100 bytes for each.
MOST_KEPT_KIB = 50_000  # Once all is over, beyond what the server began with.
HEAVY_OPTIONS = (*COMMON_OPTIONS, "--max-sequences", 8)
SMALL = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4}
ODD_VALUES = [None, True, -1, 0, 0.5, 1e300, "", "é\0", [], [[]], [None], {}, {"type": 1}, [{}]]
TOOL = {"name": "look", "parameters": {"type": "object"}}


def sound_request(draws):
    text = "".join(draws.choices("abc é\n", k=draws.randrange(1, 50)))
    limit = draws.randrange(1, 30)
    common = {
        "stream": draws.random() < 0.5,
        "stream_options": {"include_usage": True},
        "temperature": draws.choice([0, 1, 5]),
        "stop": draws.choice([None, "a", ["bc", "\n"]]),
        "min_tokens": draws.choice([0, 3]),
    }
    several = common | {"max_tokens": limit, "n": draws.choice([1, 1, 2])}
    chat = {"messages": [{"role": "user", "content": text}], "tools": [{"function": TOOL}]}
    call = {"type": "custom_tool_call", "call_id": "1", "name": "look", "input": "it"}
    items = [
        {"role": "user", "content": text},
        {"type": "reasoning", "content": [{"text": "a"}]},
        call,
    ]
    tools = [{"type": "namespace", "name": "a", "tools": [{"type": "function", "name": "b"}]}]
    return draws.choice(
        [
            (CHAT, several | chat | {"logprobs": True, "top_logprobs": 2}),
            (COMPLETIONS, several | {"prompt": text}),
            (COMPLETIONS, several | {"prompt": [[1, 2], text], "echo": True, "logprobs": 1}),
            (RESPONSES, common | {"input": items, "tools": tools, "max_output_tokens": limit}),
            ("/tokenize", chat),
        ]
    )


def spoil(value, draws):
    """The same JSON, with one value somewhere replaced."""
    if not isinstance(value, dict | list) or not value or draws.random() < 0.2:
        return draws.choice(ODD_VALUES)
    spoiled = value.copy()
    key = draws.choice(list(value) if isinstance(value, dict) else range(len(value)))
    spoiled[key] = spoil(value[key], draws)
    return spoiled


def leave(server, data, draws):
    """In the middle of the request, right after it, or after the first bytes of the answer."""
    moment = draws.randrange(3)
    with server.connect(data[: draws.randrange(len(data))] if moment == 0 else data) as connection:
        if moment == 2:
            connection.recv(1)
        if draws.random() < 0.5:  # Closing then resets the connection.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def check_answer(path, body):
    if body.startswith(b"{"):
        assert ("tokens" if path == "/tokenize" else "usage") in json.loads(body)
        return
    events = events_of(body)
    if path == RESPONSES:
        assert events[-1]["type"] in ("response.completed", "response.incomplete")
    else:
        assert body.endswith(b"data: [DONE]\n\n")
        assert "choices" in events[-1]


def act(server, seed):
    """One client's request. Gives what came of it."""
    draws = random.Random(seed)
    path, request = sound_request(draws)
    kind = draws.choices(["sound", "leaves", "spoiled", "garbled"], [11, 3, 4, 2])[0]
    if kind == "leaves":
        leave(server, request_bytes(path, request), draws)
        return "left"
    body = bytearray(json.dumps(spoil(request, draws) if kind == "spoiled" else request).encode())
    if kind == "garbled":
        body[draws.randrange(len(body))] = draws.randrange(256)
    with server.connect(request_bytes(path, bytes(body))) as connection:
        status, answer = read_response(connection)
    assert status in ((200, 429) if kind == "sound" else (200, 400, 429)), (seed, answer)
    if status != 200:
        assert json.loads(answer)["error"]["message"]
        return status
    check_answer(path, answer)
    return "tokenized" if path == "/tokenize" else "answered"


def overload(server, seeds):
    """One request for more than the whole queue, and others that come while it runs."""
    server.wait_for(connections=1, sequences_running=0, sequences_waiting=0)
    pauses = server.metrics()["pauses_total"]
    hog = request_bytes(
        COMPLETIONS, {"prompt": "a", "n": 256, "max_tokens": 255, "ignore_eos": True}
    )
    with server.connect(hog):
        wait_until(lambda: server.metrics()["pauses_total"] > pauses)
        return [act(server, seed) for seed in seeds] + ["left"]


def resident_kib(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1])


def is_settled(metrics):
    ended = sum(metrics[f"requests_{end}_total"] for end in ("answered", "failed", "abandoned"))
    return ended == metrics["requests_accepted_total"]


def run(puppet, count, *options):
    """Gives the clients' outcomes, the server's metrics, and its memory after each round."""
    outcomes, memory = Counter(), []
    with Server(puppet.plan, *OPTIONS, *options) as server, ThreadPoolExecutor(CLIENTS) as pool:
        for first in range(ROUNDS):
            seeds = range(first, count, ROUNDS)
            outcomes.update(overload(server, seeds[:10]))
            outcomes.update(pool.map(lambda seed: act(server, seed), seeds[10:]))
            memory.append(resident_kib(server))
        # With the clients gone, nothing more can reach the engine.
        server.wait_for(connections=1)
        server.wait_for(sequences_running=0, sequences_waiting=0)
        wait_until(lambda: is_settled(server.metrics()))
        metrics = server.metrics()
        assert server.get("/health")[0] == 200
    accepted, answered, failed, abandoned = (
        metrics[f"requests_{name}_total"]
        for name in ("accepted", "answered", "failed", "abandoned")
    )
    assert (failed, metrics["cache_pages_used"]) == (0, 0)
    assert outcomes["answered"] <= answered <= accepted <= outcomes["answered"] + outcomes["left"]
    assert min(outcomes[400], outcomes[429], abandoned, metrics["pauses_total"]) > 0
    return outcomes, metrics, memory


def intricate_request(number, scale):
    """The automaton of each pattern has two to the power of its gap in states."""
    gap = min(scale, 13)
    strings = {f"p{at}": {"pattern": f"^[ab]*a[ab]{{{gap}}}{number}-{at}$"} for at in range(4)}
    schema = {"name": "form", "schema": {"type": "object", "properties": strings}}
    return CHAT, SMALL | {"response_format": {"type": "json_schema", "json_schema": schema}}


def heavy_requests(scale):
    """By kind, the requests that are sent at once. A scale of 100 gives the full sizes."""
    call = {"id": "1", "function": {"name": "look", "arguments": "{}"}}
    turn = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "it " * 50}]
    long = SMALL | {"max_tokens": 100, "ignore_eos": True}
    return {
        "long histories": [("/tokenize", {"messages": SMALL["messages"] + turn * 100 * scale})] * 6,
        "intricate schemas": [intricate_request(number, scale) for number in range(8)],
        "a large n": [(CHAT, long | {"n": 10 * scale})],
        "log-probabilities": [(CHAT, long | {"n": 2 * scale, "logprobs": True, "top_logprobs": 20})]
        * 2,
    }


def time_small_request(server):
    started = time.monotonic()
    server.post(CHAT, SMALL)
    return time.monotonic() - started


def time_small_requests_beside(server, requests):
    """The answers are not parsed, which would hold up this process's own clock."""
    with ThreadPoolExecutor(len(requests)) as pool:
        heavy = [pool.submit(server.exchange, request_bytes(*request)) for request in requests]
        waits = [time_small_request(server)]
        while not all(each.done() for each in heavy):
            time.sleep(0.01)
            waits.append(time_small_request(server))
    assert {each.result()[0] for each in heavy} == {200}
    return waits


def run_heavy(puppet, rounds=3, scale=100):
    """Gives the small requests' seconds by what ran beside them, and the first and last memory."""
    with Server(puppet.plan, *HEAVY_OPTIONS) as server:
        before = resident_kib(server)
        waits = {"nothing": [time_small_request(server) for _ in range(20)]}
        for kind, requests in [*heavy_requests(scale).items()] * rounds:
            waits.setdefault(kind, []).extend(time_small_requests_beside(server, requests))
        time.sleep(1)  # The server gives memory back within half a second.
        return waits, (before, resident_kib(server))


def report_heavy(puppet):
    waits, (before, after) = run_heavy(puppet)
    for kind, seconds in waits.items():
        median, longest = statistics.median(seconds) * 1000, max(seconds) * 1000
        print(
            f"{len(seconds)} small requests beside {kind}: {median:.0f} ms, at most {longest:.0f}"
        )
    print(f"resident KiB before and after the heavy requests: {before}, {after}")
    assert after - before <= MOST_KEPT_KIB, "memory is kept"


def main():
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
    with tempfile.TemporaryDirectory() as folder:
        puppet = Puppet(Path(folder))
        outcomes, metrics, memory = run(puppet, count)
        report_heavy(puppet)
    print("clients:", dict(outcomes))
    wanted = ("requests_", "cache_", "pauses")
    print("server:", {key: int(value) for key, value in metrics.items() if key.startswith(wanted)})
    print("resident KiB after each tenth:", memory)
    assert memory[-1] - memory[ROUNDS // 2 - 1] <= MOST_GROWTH_KIB, "memory grows"


if __name__ == "__main__":
    main()
