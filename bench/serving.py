"""Output tokens/s over streamed HTTP, beside those of `moerun bench` on the same work.

    python3 bench/serving.py --build build

The model has random weights and a generated tokenizer of its full vocabulary, so that every token
is turned into text. Only the standard library is needed. The client is one thread on raw sockets,
and it checks the streams after the clock has stopped, so that it is not what is measured.
"""

import argparse
import itertools
import json
import random
import re
import selectors
import socket
import string
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import harness

END_OF_STREAM = b"\r\n0\r\n\r\n"
WARM_UP_OUTPUT = 4


@dataclass(frozen=True)
class Work:
    input: int
    output: int
    connections: int
    requests: int


def write_tokenizer(folder: Path) -> None:
    """Byte-level BPE: the 256 bytes, then ever longer runs of letters after a space."""
    size = json.loads((folder / "config.json").read_text())["vocab_size"]
    visible = [byte for byte in range(256) if 32 < byte < 127 or (byte > 160 and byte != 173)]
    spellings = [*map(chr, visible), *map(chr, range(256, 512 - len(visible)))]
    words = (
        "\u0120" + "".join(letters)
        for length in itertools.count(1)
        for letters in itertools.product(string.ascii_lowercase, repeat=length)
    )
    spellings += itertools.islice(words, size - len(spellings))
    byte_level = {"type": "ByteLevel", "add_prefix_space": False}
    model = {
        "type": "BPE",
        "vocab": {spelling: index for index, spelling in enumerate(spellings)},
        "merges": [[word[:-1], word[-1]] for word in spellings[256:]],
    }
    tokenizer = {"pre_tokenizer": byte_level, "decoder": byte_level, "model": model}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


@contextmanager
def prepared_plan(
    arguments: argparse.Namespace, name: str, add_tokenizer: Callable[[Path], None]
) -> Iterator[Path]:
    """The plan that the options of plan_parser ask for."""
    with harness.plan_folder() as folder:
        plan = arguments.plan or Path(folder) / name
        if not plan.exists():
            options = arguments.compile_options
            command = harness.compile_command(arguments.build, arguments.shape, plan, options)
            add_tokenizer(Path(command[2]))
            harness.run(command)
        yield plan


@contextmanager
def serve(build: Path, plan: Path, options: list[str]) -> Iterator[int]:
    """Gives the port."""
    command = [str(build / "bin" / "moerun"), "serve", str(plan), "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = ""
            for line in process.stderr or ():
                if found := re.search(r"http://127\.0\.0\.1:(\d+)", line):
                    yield int(found[1])
                    return
            raise RuntimeError(f"the server did not start: {line.strip()}")
        finally:
            process.terminate()


def make_request(work: Work, vocabulary: int, draws: random.Random) -> bytes:
    request = {
        "prompt": draws.choices(range(vocabulary), k=work.input),
        "max_tokens": work.output,
        "temperature": 0,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    body = json.dumps(request)
    head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
    return f"{head}\r\nContent-Type: application/json\r\n\r\n{body}".encode()


def receive(connection: socket.socket, stream: bytearray) -> bool:
    """Whether the stream has ended."""
    block = connection.recv(1 << 16)
    stream += block
    if not block or not stream.startswith(b"HTTP/1.1 200"[: len(stream)]):
        raise RuntimeError(f"the request failed: {bytes(stream[-500:])!r}")
    return stream.endswith(END_OF_STREAM)


def exchange(port: int, requests: list[bytes], connections: int) -> list[bytearray]:
    """Each connection sends its next request when the last has ended."""
    unsent = list(requests)
    streams: list[bytearray] = []
    with selectors.DefaultSelector() as selector:

        def send_next(connection: socket.socket) -> None:
            if not unsent:
                connection.close()
                return
            streams.append(bytearray())
            connection.sendall(unsent.pop())
            selector.register(connection, selectors.EVENT_READ, (connection, streams[-1]))

        for _ in range(connections):
            send_next(socket.create_connection(("127.0.0.1", port)))
        while selector.get_map():
            ready = selector.select(timeout=300)
            if not ready:
                raise RuntimeError("the server has gone silent")
            for key, _ in ready:
                if receive(*key.data):
                    selector.unregister(key.fileobj)
                    send_next(key.data[0])
    return streams


def count_characters(stream: bytearray, work: Work) -> int:
    """Checks that each token came in a chunk of its own."""
    *chunks, last = map(json.loads, re.findall(rb"^data: (\{.*)$", bytes(stream), re.MULTILINE))
    counted = last.get("usage", {}).get("completion_tokens")
    if not len(chunks) == counted == work.output:
        raise RuntimeError(f"{len(chunks)} chunks for {work.output} tokens, and then {last}")
    return sum(len(chunk["choices"][0]["text"]) for chunk in chunks)


def measure(port: int, work: Work, vocabulary: int, draws: random.Random) -> harness.Report:
    requests = [make_request(work, vocabulary, draws) for _ in range(work.requests)]
    started, busy = time.perf_counter(), time.process_time()
    streams = exchange(port, requests, work.connections)
    seconds, busy = time.perf_counter() - started, time.process_time() - busy
    tokens = work.requests * work.output
    characters = sum(count_characters(stream, work) for stream in streams)
    return {"rate": tokens / seconds, "busy": busy / seconds, "characters": characters / tokens}


def measure_over_http(
    build: Path, plan: Path, works: list[Work], options: list[str]
) -> list[harness.Report]:
    inspected = harness.run([str(build / "bin" / "moec"), "inspect", str(plan), "--json"])
    vocabulary = json.loads(inspected.stdout)["vocab_size"]
    first, most = works[0], max(work.connections for work in works)
    sizes = ["--context", str(first.input + first.output), "--max-sequences", str(most)]
    draws = random.Random(0)
    with serve(build, plan, [*sizes, *options]) as port:
        # The same warm-up as that of moerun bench.
        output = min(first.output, WARM_UP_OUTPUT)
        for work in (Work(first.input, output, 1, 1), Work(1, output, most, most)):
            measure(port, work, vocabulary, draws)
        return [measure(port, work, vocabulary, draws) for work in works]


def measure_directly(build: Path, plan: Path, work: Work, options: list[str]) -> harness.Report:
    sizes = ["--input", str(work.input), "--output", str(work.output)]
    load = ["--concurrency", str(work.connections), "--requests", str(work.requests)]
    return harness.bench(build, plan, [*sizes, *load, *options])


def plan_parser(manual: str) -> argparse.ArgumentParser:
    """The options that say which plan to serve, and how."""
    parser = argparse.ArgumentParser(description=manual.splitlines()[0])
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--shape", default="gpt-oss-20b", help="a name, then any ,key=number")
    parser.add_argument("--plan", type=Path, help="used if it exists, otherwise compiled and kept")
    parser.add_argument("--compile-options", type=str.split, default=[], help="for moec compile")
    parser.add_argument("--run-options", type=str.split, default=[], help="for moerun")
    return parser


def parse_arguments() -> argparse.Namespace:
    parser = plan_parser(__doc__)
    parser.add_argument("--connections", type=int, nargs="+", default=[1, 64])
    parser.add_argument("--input", type=int, default=1024)
    parser.add_argument("--output", type=int, default=256)
    parser.add_argument("--requests", type=int, default=4, help="at least one for each connection")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    build, options = arguments.build, arguments.run_options
    works = [
        Work(arguments.input, arguments.output, count, max(count, arguments.requests))
        for count in arguments.connections
    ]
    with prepared_plan(arguments, "serving.plan", write_tokenizer) as plan:
        for work, http in zip(works, measure_over_http(build, plan, works, options), strict=True):
            direct = measure_directly(build, plan, work, options)
            rate = direct["output_tokens_per_s"]
            print(
                f"{work.connections:3} connections: {http['rate']:8.1f} tokens/s over HTTP, "
                f"{rate:8.1f} in moerun bench, ratio {http['rate'] / rate:.3f} "
                f"({http['characters']:.1f} characters a token, client {http['busy']:.0%} busy, "
                f"{direct['device']})",
                flush=True,
            )


if __name__ == "__main__":
    main()
