"""Talks to tests/engine/logits_driver.c."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

import numpy
import torch
from programs import BUILD

PAGE = 64
CONTEXT = 4 * PAGE


@dataclass(frozen=True)
class DraftRun:
    number: int  # In its step, from 0. The first one's token may not be filled in.
    token: int
    position: int
    logits: torch.Tensor


@dataclass(frozen=True)
class Answer:
    tokens: list  # The prompt, then the output.
    cached_tokens: int
    logits: torch.Tensor  # A row for each token of the output.
    draft_runs: list
    missed_experts: int  # Since the load.


def read_draft_runs(path, vocabulary):
    layout = [("heading", "<i4", 3), ("logits", "<f4", vocabulary)]
    return [
        DraftRun(*heading.tolist(), torch.tensor(logits))
        for heading, logits in numpy.fromfile(path, layout)
    ]


@contextmanager
def engine(plan, folder, *, drafts=False, slots=0):
    """Gives a function that sends one request to an engine that lives on."""
    logits_path, drafts_path = folder / "logits", folder / "drafts"
    command = [BUILD / "bin" / "logits_driver", plan.path, str(CONTEXT), logits_path, str(slots)]
    command += [drafts_path] * drafts
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | plan.env, text=True, **pipes) as process:

        def ask(prompt, max_tokens=3, cancel_after=0, guesses=()):
            numbers = (max_tokens, cancel_after, len(prompt), *prompt, *guesses)
            print(*numbers, file=process.stdin, flush=True)
            *output, cached_tokens, missed_experts = map(int, process.stdout.readline().split())
            assert len(output) == (cancel_after or max_tokens)
            logits = torch.from_numpy(numpy.fromfile(logits_path, "<f4")).reshape(len(output), -1)
            runs = read_draft_runs(drafts_path, logits.shape[1]) if drafts else []
            return Answer(prompt + output, cached_tokens, logits, runs, missed_experts)

        ask.pid = process.pid
        yield ask
    assert process.returncode == 0
