#!/usr/bin/env python3
"""Holds the automatic choice of MoE backend against every forced one, in each bucket.

Prints microseconds a step, for a few layers with a small vocabulary, where a wrong choice weighs
more than in the whole model. Exits with 1 if the automatic plan is ever more than 3% behind.
"""

import argparse
import json
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
from stepping import VOCABULARY, Stepper

MODELS = ["gpt-oss-20b", "qwen3-30b-a3b-fp8", "qwen3-30b-a3b-nvfp4"]
AUTOMATIC = "automatic"
LIMIT = 1.03
ROUNDS = 6
HOPELESS = 1.2  # A backend this far behind is not timed again.


def compile_plan(build: Path, shape: str, plan: Path, layers: int) -> Path:
    """The plan's name says which backend to force."""
    options = ["--layers", str(layers)]
    options += [] if plan.stem == AUTOMATIC else ["--moe-backend", plan.stem]
    harness.run(harness.compile_command(build, f"{shape},vocab_size={VOCABULARY}", plan, options))
    return plan


def read_choices(build: Path, plan: Path) -> list[harness.Report]:
    output = harness.run([str(build / "bin" / "moec"), "inspect", str(plan), "--json"]).stdout
    return [choice for choice in json.loads(output)["moe"] if choice["layer"] == 0]


def able_backends(choice: harness.Report) -> set[str]:
    slower = [name for name, reason in choice["rejected"].items() if reason.startswith("slower")]
    return {choice["backend"], *slower}


def time_step(stepper: Stepper, choice: harness.Report) -> float:
    if choice["phase"] == "decode":
        return sum(stepper.time_decode(choice["tokens"], inputs=1, steps=24).values())
    return sum(stepper.time_prefill(choice["tokens"], steps=2).values())


def time_bucket(steppers: dict[str, Stepper], choice: harness.Report) -> dict[str, float]:
    """The plans take turns in a changing order, so that the card's clock treats them alike."""

    def time_round(names: list[str], number: int) -> dict[str, float]:
        for name in names:
            steppers[name].draws.seed(f"{choice['phase']} {choice['tokens']} {number}")
        return {name: time_step(steppers[name], choice) for name in names}

    times = time_round(list(steppers), 0)
    close = [name for name in steppers if times[name] <= HOPELESS * times[AUTOMATIC]]
    rounds = [time_round(close[::step], 1 + i) for i, step in enumerate([1, -1] * (ROUNDS // 2))]
    return times | {name: statistics.median(each[name] for each in rounds) for name in close}


def compare(build: Path, shape: str, folder: Path, layers: int) -> float:
    """Gives the automatic plan's worst time over the best forced one's."""
    plans = [compile_plan(build, shape, folder / f"{AUTOMATIC}.plan", layers)]
    choices = read_choices(build, plans[0])
    names = sorted(set.intersection(*map(able_backends, choices)))
    with ThreadPoolExecutor() as pool:
        plans += pool.map(
            lambda name: compile_plan(build, shape, folder / f"{name}.plan", layers), names
        )
    steppers = {plan.stem: Stepper(build, plan, context=8256, cache_tokens=32768) for plan in plans}
    print(f"\n{shape}\n", *harness.table_head(["Bucket", "Chosen", *steppers, "Behind"]), sep="\n")
    ratios = []
    for choice in choices:
        times = time_bucket(steppers, choice)
        ratios.append(times[AUTOMATIC] / min(times[name] for name in names))
        cells = [f"{choice['phase']} {choice['tokens']}", choice["backend"]]
        cells += [f"{time:.1f}" for time in times.values()]
        print(harness.table_row([*cells, f"{ratios[-1] - 1:+.1%}"]), flush=True)
    for stepper in steppers.values():
        stepper.close()
    return max(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--layers", type=int, default=2)
    arguments = parser.parse_args()
    worst = 0.0
    for shape in arguments.models:
        with harness.plan_folder() as folder:
            worst = max(worst, compare(arguments.build, shape, Path(folder), arguments.layers))
    print(f"\nAt worst, the automatic choice is {worst - 1:.1%} behind.")
    sys.exit(worst > LIMIT)


if __name__ == "__main__":
    main()
