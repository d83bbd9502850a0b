"""Starts `moerun serve` on a loopback port, and makes tiny models that say what a test wants."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from programs import BACKENDS, BUILD

TOY_CLOCK = {"SOURCE_DATE_EPOCH": "1798200000"}  # 2026-12-25, the date in the toy's prompts.
CHAT, COMPLETIONS, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
MESSAGES = "/v1/messages"
PATIENCE = 120  # Seconds. Only a fault waits that long.


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def request_bytes(path, request, *headers):
    body = request if isinstance(request, bytes) else json.dumps(request).encode()
    lines = [f"POST {path} HTTP/1.1", "Host: test", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", ""]).encode() + body


def read_response(connection):
    """The status and body of the next response on a socket."""
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


def events_of(stream):
    """The JSON of each server-sent event."""
    return [json.loads(data) for data in re.findall(rb"^data: (\{.*)$", stream, re.MULTILINE)]


class Server:
    """Leaving the `with` block checks the exit status, which a sanitizer's finding changes."""

    def __init__(self, plan, *options, env=None, status=0, program="moerun", port=0):
        """With a port of the caller's choice, it does not wait until the model is loaded."""
        self.status = status
        self.errors = tempfile.NamedTemporaryFile()  # noqa: SIM115
        command = [BUILD / "bin" / program, "serve", plan.path, "--port", port, "--threads", 1]
        inherited = {key: value for key, value in os.environ.items() if key != "MOERUN_API_KEY"}
        self.process = subprocess.Popen(
            [*map(str, command), *map(str, [*options, *plan.options])],
            stderr=self.errors,
            env=inherited | plan.env | TOY_CLOCK | (env or {}),
        )
        if not port:
            wait_until(lambda: " at a time)" in self.log() or self.process.poll() is not None)
            found = re.search(r"http://[\d.]+:(\d+)", self.log())
            assert found, self.log()
            port = int(found[1])
        self.url, self.port = f"http://127.0.0.1:{port}", port

    def __enter__(self):
        return self

    def __exit__(self, fault, *_):
        try:
            self.process.send_signal(signal.SIGKILL if fault else signal.SIGTERM)
            assert self.process.wait(PATIENCE) == self.status or fault, self.log()
        finally:
            self.process.kill()
            print(self.log())
            self.errors.close()

    def log(self):
        return Path(self.errors.name).read_text(errors="replace")

    def wait_for_log(self, text):
        """A line may follow the response that it is about, since another thread writes the log."""
        wait_until(lambda: text in self.log())

    def client(self):
        """The official client."""
        import openai

        return openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key="unused",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )

    def connect(self, data=b""):
        connection = socket.create_connection(("127.0.0.1", self.port), PATIENCE)
        connection.sendall(data)
        return connection

    def exchange(self, data):
        with self.connect(data) as connection:
            return read_response(connection)

    def get(self, path, *headers):
        return self.exchange("\r\n".join([f"GET {path} HTTP/1.1", *headers, "", ""]).encode())

    def post(self, path, request, status=200):
        got, body = self.exchange(request_bytes(path, request))
        assert got == status, body
        return json.loads(body)

    def stream(self, path, request):
        status, body = self.exchange(request_bytes(path, request | {"stream": True}))
        assert status == 200, body
        assert body.endswith(b"\n\n" if path in (RESPONSES, MESSAGES) else b"data: [DONE]\n\n")
        return events_of(body)

    def metrics(self):
        lines = self.get("/metrics")[1].decode().splitlines()
        pairs = (line.removeprefix("moerun_").split() for line in lines if line[0] != "#")
        return {name: float(value) for name, value in pairs}

    def wait_for(self, **wanted):
        wait_until(lambda: self.metrics().items() >= wanted.items())


CONFIG = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "max_position_embeddings": 1 << 20,
    "rms_norm_eps": 1e-5,
}
END = 256
MARKERS = ["<|im_end|>", "<|im_start|>", "<think>", "</think>", "<tool_call>", "</tool_call>"]
# In the manner of Qwen's.
TEMPLATE = """\
{%- for tool in tools or [] %}{{ tool.function | tojson }}{% endfor %}
{%- for message in messages %}<|im_start|>{{ message.role }}:
{%- if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
{{- message.content }}
{%- for call in message.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>
{%- endfor %}<|im_end|>
{%- endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant:{{ '<think>' if must_think }}{% endif %}"""


def byte_tokenizer(added):
    """A token for each byte, and from END on one for each of `added`."""
    visible = [byte for byte in range(256) if 32 < byte < 127 or (byte > 160 and byte != 173)]
    moved = iter(range(256, 512))
    byte_level = {"type": "ByteLevel", "add_prefix_space": False}
    vocabulary = {chr(byte if byte in visible else next(moved)): byte for byte in range(256)}
    return {
        "added_tokens": [
            {"id": END + index, "content": text, "special": text.startswith("<|")}
            for index, text in enumerate(added)
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }


# A recurrent model with an MTP head, for a Puppet.
DRAFTING_CONFIG = CONFIG | {
    "model_type": "qwen3_5_text",
    "architectures": None,
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 16,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "mtp_num_hidden_layers": 1,
}


class Puppet:
    """A random model with a token for each byte, each marker and each of `pieces`."""

    def __init__(
        self, folder, pieces=(), *options, template=TEMPLATE, backend="cpu", config=CONFIG
    ):
        self.added = [*MARKERS, *pieces]
        config = config | {"vocab_size": 320, "eos_token_id": END}
        (folder / "config.json").write_text(json.dumps(config))
        (folder / "tokenizer.json").write_text(json.dumps(byte_tokenizer(self.added)))
        (folder / "chat_template.jinja").write_text(template)
        self.plan = BACKENDS[backend].compile(folder, folder, "--weights", "random", *options)

    def id_of(self, piece):
        return END + self.added.index(piece) if piece in self.added else ord(piece)

    def says(self, *pieces):
        """Settings under which it says these different tokens and stops: the highest bias comes
        first, and the penalty then keeps it from coming again."""
        ids = [*map(self.id_of, pieces), END]
        assert len(set(ids)) == len(ids)
        biases = {str(token): 100 * (len(ids) - place) for place, token in enumerate(ids)}
        return {"logit_bias": biases, "presence_penalty": 10_000, "temperature": 0}
