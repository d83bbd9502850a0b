#!/usr/bin/env python3
"""Measures decoding with draft models, at full size and with forced acceptance and routing."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

import harness

USUAL = "--input 1024 --output 1024 --context 4096"
TEXT = "--routing text"
# The sizes of the EAGLE-3 drafts that SpecForge has for gpt-oss.
GPT_OSS_EAGLE = {
    "architectures": ["LlamaForCausalLMEagle3"],
    "hidden_size": 2880,
    "intermediate_size": 17280,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "head_dim": 64,
    "vocab_size": 201088,
    "draft_vocab_size": 32000,
}
COLUMNS = ["Model", "`moerun bench` options", "Tokens/s", "Drafted", "Gained", "Experts a layer"]


@dataclass(frozen=True)
class Subject:
    shape: str
    acceptance: float
    eagle: dict[str, object] | None = None
    concurrency: int = 1

    def runs(self) -> list[str]:
        forced = f"--accept {self.acceptance}"
        alone = [f"--draft off {TEXT}", f"{forced} {TEXT}", forced, f"--accept 0.1 {TEXT}"]
        together = f"{forced} {TEXT} --concurrency {self.concurrency} --output 256"
        return alone + [together] * (self.concurrency > 1)


SUBJECTS = {
    "gpt-oss-120b": Subject("gpt-oss-120b", 0.74, GPT_OSS_EAGLE, concurrency=32),
    "gpt-oss-20b": Subject("gpt-oss-20b", 0.74, GPT_OSS_EAGLE),
    "qwen3.6-35b-a3b-fp8": Subject("qwen3.6-35b-a3b-fp8,mtp_num_hidden_layers=1", 0.8),
}


def compile_plan(build: Path, subject: Subject, plan: Path) -> None:
    options = []
    if subject.eagle:
        draft = plan.with_name("eagle3")
        draft.mkdir(exist_ok=True)
        (draft / "config.json").write_text(json.dumps(subject.eagle))
        options = ["--draft", str(draft)]
    harness.run(harness.compile_command(build, subject.shape, plan, options))


def measure(build: Path, name: str, plan: Path) -> None:
    for options in SUBJECTS[name].runs():
        report = harness.bench(build, plan, f"{USUAL} {options}".split())
        figures = [
            f"{report['decode_tokens_per_s']:,.0f}",
            *(f"{report[key]:.2f}" for key in ("draft_tokens", "tokens_per_step")),
            f"{report['experts_per_layer']:.1f}",
        ]
        print(harness.table_row([name, f"`{options}`", *figures]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(SUBJECTS))
    parser.add_argument("--build", type=Path, default=Path("build"))
    arguments = parser.parse_args()
    print(*harness.table_head(COLUMNS), sep="\n")
    for name in arguments.models:
        with harness.plan_folder() as folder:
            plan = Path(folder) / "model.plan"
            compile_plan(arguments.build, SUBJECTS[name], plan)
            measure(arguments.build, name, plan)


if __name__ == "__main__":
    main()
