#!/usr/bin/env python3
"""Measures --draft lookup on a real model, which edits a file and chats. Nothing is forced."""

import argparse
import json
import re
from pathlib import Path
from urllib.request import Request, urlopen

import harness
import serving

SOURCE = """def read_orders(path):
    orders = []
    with open(path) as file:
        for line in file:
            name, count, price = line.strip().split(",")
            orders.append({"name": name, "count": int(count), "price": float(price)})
    return orders


def total_price(orders):
    return sum(order["count"] * order["price"] for order in orders)


def largest_order(orders):
    return max(orders, key=lambda order: order["count"])
"""
EDIT = "Here is a file:\n```python\n{}```\n{} Write out the whole file."
CHANGES = ["Rename read_orders to load_orders.", "Add docstrings.", "Split at semicolons."]
TASKS = {
    "Editing a file": [EDIT.format(SOURCE, change) for change in CHANGES],
    "Chatting": [
        "Why is the sky blue?",
        "Suggest a plan for a rainy weekend in Lisbon.",
        "What should I know before I adopt a cat?",
    ],
}
COLUMNS = ["Task", "Tokens", "Plain, tokens/s", "With lookup", "Tokens a step", "Drafts that stood"]
LOAD = ["--context", "1024", "--max-sequences", "1", "--log", "off"]
JSON = {"Content-Type": "application/json"}
ROUNDS = 3


def ask_all(port: int, prompts: list[str]) -> dict[str, float]:
    """Gives the server's metrics afterwards."""
    address = f"http://127.0.0.1:{port}"
    for prompt in prompts * ROUNDS:
        messages = [{"role": "user", "content": prompt}]
        body = json.dumps({"messages": messages, "temperature": 0, "max_tokens": 256}).encode()
        with urlopen(Request(f"{address}/v1/chat/completions", body, JSON)) as response:
            response.read()
    with urlopen(f"{address}/metrics") as response:
        found = re.findall(r"^moerun_(\w+)_total (\S+)$", response.read().decode(), re.MULTILINE)
    return {name: float(value) for name, value in found}


def measure(build: Path, plan: Path, prompts: list[str], draft: str) -> dict[str, float]:
    with serving.serve(build, plan, [*LOAD, "--draft", draft]) as port:
        totals = ask_all(port, prompts)
    decoded = totals["output_tokens"] - ROUNDS * len(prompts)
    return totals | {"decoded": decoded, "rate": decoded / totals["decode_seconds"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plan", type=Path)
    parser.add_argument("--build", type=Path, default=Path("build"))
    arguments = parser.parse_args()
    print(*harness.table_head(COLUMNS), sep="\n")
    for task, prompts in TASKS.items():
        plain, drafted = (
            measure(arguments.build, arguments.plan, prompts, draft) for draft in ("off", "lookup")
        )
        figures = [
            f"{drafted['decoded'] / ROUNDS:.0f}",
            f"{plain['rate']:,.0f}",
            f"{drafted['rate']:,.0f}",
            f"{drafted['decoded'] / (drafted['decoded'] - drafted['accepted_tokens']):.2f}",
            f"{drafted['accepted_tokens'] / max(drafted['drafted_tokens'], 1):.0%}",
        ]
        print(harness.table_row([task, *figures]), flush=True)


if __name__ == "__main__":
    main()
