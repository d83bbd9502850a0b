"""What holding an answer to a JSON schema costs: the decode rate, and the time to the first token.

    python3 bench/constrained.py --build build

The model has random weights, and a generated tokenizer of its full size with tokens of the kinds
that make masks dear. Both figures are by the wall clock, over streamed HTTP, at temperature 1.
Only the standard library is needed.
"""

import argparse
import http.client
import itertools
import json
import random
import statistics
import string
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import serving

Schema = dict[str, Any]
PROMPT_TOKENS = 32
ROUNDS = 3


def invent_tokens(draws: random.Random) -> Iterator[bytes]:
    """The bytes, numbers, indentation, runs of punctuation, broken characters, and then words."""
    yield from (bytes([byte]) for byte in range(256))
    yield from (b"%0*d" % (size, number) for size in (2, 3) for number in range(10**size))
    yield from (start + b" " * size for start in (b"", b"\n") for size in range(1, 128))
    yield from (b"true", b"false", b"null", b" true", b" false", b" null")
    for size, space in itertools.product((1, 2, 3), ("", " ")):
        for run in itertools.product('"{}[],:', repeat=size):
            yield (space + "".join(run)).encode()
    for _ in range(12000):
        marks = "".join(draws.choices(string.punctuation + '""\'),;', k=draws.randint(1, 4)))
        yield (draws.choice(["", " "]) + marks + "\n" * draws.choice([0, 0, 1, 2])).encode()
    for _ in range(1500):
        yield chr(draws.randrange(0x800, 0xD000)).encode()[:2]
    while True:
        letters = draws.choice([string.ascii_lowercase] * 4 + ["абвгдежзиклмноп", "日本語中文字漢"])
        word = "".join(draws.choices(letters, k=draws.randint(2, 9)))
        yield (draws.choice([" ", " ", "", "_", "."]) + draws.choice([word, word.title()])).encode()


def write_tokenizer(folder: Path) -> None:
    """Its last token is the stop token."""
    config = json.loads((folder / "config.json").read_text())
    stop = config["vocab_size"] - 1
    moved = iter(range(256, 512))
    letters = [
        chr(byte if 32 < byte < 127 or (byte > 160 and byte != 173) else next(moved))
        for byte in range(256)
    ]
    vocabulary: dict[str, int] = {}
    tokens = invent_tokens(random.Random(0))
    while len(vocabulary) < stop:
        vocabulary.setdefault("".join(letters[byte] for byte in next(tokens)), len(vocabulary))
    byte_level = {"type": "ByteLevel", "add_prefix_space": False}
    tokenizer = {
        "added_tokens": [{"id": stop, "content": "<|stop|>", "special": True}],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(json.dumps(config | {"eos_token_id": stop}))


def record(**properties: Schema) -> Schema:
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties} | closed


def endless_list(item: Schema) -> Schema:
    return {"type": "array", "items": item, "minItems": 100000}


def orders(number: int) -> Schema:
    """An everyday schema, different for each number."""
    short = {"type": "string", "maxLength": 40}
    line = record(
        product=short,
        count={"type": "integer", "minimum": 1, "maximum": 500},
        price={"type": "number", "exclusiveMinimum": 0, "maximum": 10000},
    )
    order = record(
        customer=record(name=short, city=short, **{f"note_{number}": short}),
        day={"type": "string", "format": "date"},
        status={"enum": ["open", "paid", "sent", "returned"]},
        is_urgent={"type": "boolean"},
        coupon={"anyOf": [short, {"type": "null"}]},
        lines={"type": "array", "items": {"$ref": "#/$defs/line"}, "maxItems": 3},
    )
    return endless_list(order) | {"$defs": {"line": line}}


def texts(number: int) -> Schema:
    return endless_list(record(**{f"text_{number}": {"type": "string"}}))


@dataclass(frozen=True)
class Timing:
    first_token_seconds: float
    tokens_per_second: float


def measure(port: int, schema: Schema | None, sequences: int, output: int, seed: int) -> Timing:
    request = {
        "prompt": random.Random(seed).choices(range(256), k=PROMPT_TOKENS),
        "n": sequences,
        "max_tokens": output,
        "temperature": 1,
        "seed": seed,
        "ignore_eos": True,
        "stream": True,
        "response_format": schema and {"type": "json_schema", "json_schema": {"schema": schema}},
    }
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
    started = time.perf_counter()
    connection.request("POST", "/v1/completions", json.dumps(request))
    response = connection.getresponse()
    if response.status != 200:
        raise RuntimeError(f"the request failed: {response.read()!r}")
    times = [time.perf_counter() for line in response if line.startswith(b'data: {"id"')]
    connection.close()
    if len(times) != sequences * output:
        raise RuntimeError(f"{len(times)} chunks came for {sequences * output} tokens")
    seconds = times[-1] - times[sequences - 1]
    return Timing(times[0] - started, sequences * (output - 1) / seconds)


def compare(port: int, sequences: int, output: int) -> None:
    """The kinds take turns, and every request brings a schema that the server has not seen."""
    measure(port, None, sequences, min(output, 8), seed=ROUNDS)
    timings: dict[str, list[Timing]] = {"free": [], "orders": [], "texts": []}
    for seed in range(ROUNDS):
        for name, schema in zip(timings, (None, orders(seed), texts(seed)), strict=True):
            timings[name].append(measure(port, schema, sequences, output, seed))
    free_rate = statistics.median(each.tokens_per_second for each in timings["free"])
    free_wait = statistics.median(each.first_token_seconds for each in timings["free"])
    for name, results in timings.items():
        rate = statistics.median(each.tokens_per_second for each in results)
        wait = max(each.first_token_seconds for each in results)
        print(
            f"{sequences:3} sequences, {name:6}: {rate:8.1f} tokens/s ({rate / free_rate:.3f} of "
            f"free), slowest first token {1000 * wait:.1f} ms ({1000 * (wait - free_wait):+.1f})",
            flush=True,
        )


def parse_arguments() -> argparse.Namespace:
    parser = serving.plan_parser(__doc__)
    parser.add_argument("--sequences", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--output", type=int, default=256)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    with serving.prepared_plan(arguments, "constrained.plan", write_tokenizer) as plan:
        sizes = ["--context", str(PROMPT_TOKENS + arguments.output)]
        sizes += ["--max-sequences", str(max(arguments.sequences))]
        with serving.serve(arguments.build, plan, [*sizes, *arguments.run_options]) as port:
            for sequences in arguments.sequences:
                compare(port, sequences, arguments.output)


if __name__ == "__main__":
    main()
