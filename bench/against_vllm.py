#!/usr/bin/env python3
"""Gives moec and vLLM the same work, on gpt-oss-120b with random weights, and draws the README's
chart. It needs a card of 80 GB, and vLLM and matplotlib in this Python's environment.
"""

import argparse
import statistics
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import harness
import matplotlib.pyplot as plt
import vllm_engine

SHAPE = "gpt-oss-120b"
PREFILL_REQUESTS = 4
COLOURS = ["#1f6feb", "#9aa4af"]


@dataclass(frozen=True)
class Work:
    input_tokens: int
    sequences: int = 0  # So many decode together. With none, the prefill is timed.

    def title(self) -> str:
        if self.sequences == 0:
            return f"Prefill, {self.input_tokens:,} tokens"
        return f"Decode, {self.sequences} sequence{'s' * (self.sequences > 1)}"

    def output_tokens(self) -> int:
        return 256 if self.sequences else 2


WORKS = [Work(1024, 1), Work(1024, 8), Work(1024, 64), Work(1024), Work(8192)]


def moec_rate(build: Path, plan: Path, work: Work) -> float:
    options = f"--input {work.input_tokens} --output {work.output_tokens()}".split()
    if work.sequences:
        report = harness.bench(build, plan, [*options, "--concurrency", str(work.sequences)])
        return float(report["decode_tokens_per_s"])
    report = harness.bench(build, plan, [*options, "--requests", str(PREFILL_REQUESTS)])
    return work.input_tokens * 1000 / float(report["ttft_ms"]["median"])


def vllm_rate(engine: vllm_engine.Engine, work: Work) -> float:
    """The first batch is left out, since Triton compiles kernels in the middle of it."""
    _, *batches = [
        engine.run(max(work.sequences, 1), work.input_tokens, work.output_tokens())
        for _ in range(2 if work.sequences else 1 + PREFILL_REQUESTS)
    ]
    if work.sequences:
        return float(batches[0].decode_tokens_per_s)
    return work.input_tokens / float(statistics.median(batch.first_token_s for batch in batches))


def moec_rates(build: Path) -> list[float]:
    with harness.plan_folder() as folder:
        plan = Path(folder) / "model.plan"
        harness.run(harness.compile_command(build, SHAPE, plan, []))
        return [moec_rate(build, plan, work) for work in WORKS]


def vllm_rates() -> list[float]:
    config = harness.SHAPES[SHAPE] | {"architectures": ["GptOssForCausalLM"], "dtype": "bfloat16"}
    with tempfile.TemporaryDirectory() as folder:
        engine = vllm_engine.Engine(
            config, Path(folder), max_model_len=16384, max_num_seqs=64, gpu_memory_utilization=0.95
        )
        try:
            return [vllm_rate(engine, work) for work in WORKS]
        finally:
            engine.close()


def draw(rates: dict[str, list[float]], path: Path) -> None:
    """Each work has its own scale, since their rates differ a hundredfold."""
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": SHAPE, "font.size": 9})
    figure, panels = plt.subplots(1, len(WORKS), figsize=(8, 2.2), layout="constrained")
    figure.suptitle(f"{SHAPE}, tokens/s")
    for panel, work, pair in zip(panels, WORKS, zip(*rates.values(), strict=True), strict=True):
        panel.bar_label(panel.bar(list(rates), pair, color=COLOURS), fmt="{:,.0f}")
        panel.set_title(work.title(), fontsize="medium")
        panel.set_yticks([])
        panel.margins(y=0.15)
        panel.spines[["left", "top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--chart", type=Path, default=Path("docs/against-vllm.svg"))
    arguments = parser.parse_args()
    rates = {"moec": moec_rates(arguments.build), f"vLLM {version('vllm')}": vllm_rates()}
    print(*harness.table_head(["Tokens/s", *rates]), sep="\n")
    for work, *pair in zip(WORKS, *rates.values(), strict=True):
        print(harness.table_row([work.title(), *(f"{rate:,.0f}" for rate in pair)]))
    draw(rates, arguments.chart)


if __name__ == "__main__":
    main()
