#!/usr/bin/env python3
"""Times chaski beside llama.cpp and its forks, taking turns, and prints a Markdown table.

Rates on a shared machine drift, so each ratio is taken within one round and the median is shown.
A peer is a llama-bench or, with --sequences, a llama-batched-bench, and any flags of its own.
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
    sequences: int | None  # each decodes after its own prompt


def output_of(*command: object, with_log: bool = False) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{result.stderr}")
    return result.stdout + (result.stderr if with_log else "")


def time_chaski(program: str, flags: str, work: Work) -> dict[str, float]:
    def bench(prompt: int, reply: int) -> Any:
        lengths = ("--input-len", prompt, "--output-len", reply + 1)
        command = (program, "bench", "--json", "-m", work.model, "-t", work.threads, *lengths)
        return json.loads(
            output_of(*command, "--num-prompts", work.sequences or 1, *shlex.split(flags))
        )

    if work.sequences:
        prefill = decode = bench(work.prompt, work.reply)
    else:
        # llama-bench decodes from an empty context.
        prefill, decode = bench(work.prompt, 1), bench(1, work.reply)
    return {
        "prefill": prefill["prefill_tokens_per_s"],
        "prefill share": prefill["prefill_arithmetic_share"],
        "decode": decode["decode_tokens_per_s"],
        "decode share": max(decode["decode_bandwidth_share"], decode["decode_arithmetic_share"]),
    }


def time_peer(program: str, work: Work) -> dict[str, float]:
    command = (*shlex.split(program), "-m", work.model, "-t", work.threads)
    if not work.sequences:
        lengths = ("-p", work.prompt, "-n", work.reply)
        prefill, decode = json.loads(output_of(*command, "-o", "json", "-r", 1, "-fa", 1, *lengths))
        return {"prefill": prefill["avg_ts"], "decode": decode["avg_ts"]}
    table = output_of(
        *(*command, "-c", work.sequences * (work.prompt + work.reply + 256)),
        *("-npp", work.prompt, "-ntg", work.reply, "-npl", work.sequences),
        with_log=True,
    )
    heading, _, row = (line.split("|") for line in table.split("\n") if line.startswith("|"))
    cells = {name.strip(): cell for name, cell in zip(heading, row, strict=True)}
    return {"prefill": float(cells["S_PP t/s"]), "decode": float(cells["S_TG t/s"])}


def rows_for(
    work: Work, program: str, flags: str, peers: dict[str, str], rounds: int
) -> list[list[str]]:
    ours, theirs = [], []
    for number in range(rounds):
        print(f"{work.model.name}: round {number + 1} of {rounds}", file=sys.stderr)
        ours.append(time_chaski(program, flags, work))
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
    parser.add_argument("--flags", default="", help="for chaski, such as --flags='--isa avx2'")
    parser.add_argument("--sequences", type=int, help="decode this many, each after its prompt")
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
        work = Work(model, args.prompt, args.reply, args.threads, args.sequences)
        table += rows_for(work, args.chaski, args.flags, peers, args.rounds)
    print("\n".join(f"| {' | '.join(row)} |" for row in table))


if __name__ == "__main__":
    main()
