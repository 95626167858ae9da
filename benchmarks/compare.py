#!/usr/bin/env python3
"""Times chaski beside llama.cpp and its forks, taking turns, and prints a Markdown table.

Rates on a shared machine drift, so each ratio is taken within one round and the median is shown.
"""

import argparse
import json
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

PHASES = ("prefill", "decode")


@dataclass
class Work:
    model: Path
    prompt: int
    reply: int
    threads: int


def output_of(*command: object) -> Any:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{result.stderr}")
    return json.loads(result.stdout)


def time_chaski(program: str, work: Work) -> dict[str, float]:
    def bench(prompt: int, reply: int) -> Any:
        return output_of(
            *(*shlex.split(program), "bench", "--json", "-m", work.model, "-t", work.threads),
            *("--input-len", prompt, "--output-len", reply + 1, "--num-prompts", 1),
        )

    # llama-bench decodes from an empty context.
    prefill, decode = bench(work.prompt, 1), bench(1, work.reply)
    return {
        "prefill": prefill["prefill_tokens_per_s"],
        "prefill share": prefill["prefill_arithmetic_share"],
        "decode": decode["decode_tokens_per_s"],
        "decode share": decode["decode_bandwidth_share"],
    }


def time_peer(llama_bench: str, work: Work) -> dict[str, float]:
    prefill, decode = output_of(
        *(*shlex.split(llama_bench), "-o", "json", "-r", 1, "-fa", 1, "-m", work.model),
        *("-t", work.threads, "-p", work.prompt, "-n", work.reply),
    )
    return {"prefill": prefill["avg_ts"], "decode": decode["avg_ts"]}


def rows_for(work: Work, program: str, peers: dict[str, str], rounds: int) -> list[list[str]]:
    ours, theirs = [], []
    for number in range(rounds):
        print(f"{work.model.name}: round {number + 1} of {rounds}", file=sys.stderr)
        ours.append(time_chaski(program, work))
        theirs.append([time_peer(command, work) for command in peers.values()])
    rows = []
    for phase in PHASES:
        ratios = [
            own[phase] / max(peer[phase] for peer in others)
            for own, others in zip(ours, theirs, strict=True)
        ]
        rates = [median(run[phase] for run in runs) for runs in (ours, *zip(*theirs, strict=True))]
        rows.append(
            [work.model.stem, phase, *(f"{rate:.1f}" for rate in rates), f"{median(ratios):.2f}"]
            + [f"{median(run[phase + ' share'] for run in ours):.0%}"]
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="GGUF files")
    parser.add_argument("--peer", action="append", required=True, metavar="NAME=LLAMA_BENCH")
    parser.add_argument("--chaski", default="build/release/chaski")
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--reply", type=int, default=64)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if not all("=" in peer for peer in args.peer):
        parser.error("--peer takes NAME=LLAMA_BENCH, such as llama.cpp=build/bin/llama-bench")
    peers = dict(peer.split("=", 1) for peer in args.peer)

    heading = ["Model", "Phase", "chaski", *peers, "Ratio", "Share of the limit"]
    table = [heading, ["---"] * len(heading)]
    for model in args.models:
        work = Work(model, args.prompt, args.reply, args.threads)
        table += rows_for(work, args.chaski, peers, args.rounds)
    print("\n".join(f"| {' | '.join(row)} |" for row in table))


if __name__ == "__main__":
    main()
