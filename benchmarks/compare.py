#!/usr/bin/env python3
"""Times chaski beside llama.cpp and its forks, taking turns, and prints a Markdown table.

Rates on a shared machine drift, so each ratio is taken within one round and the median is shown.
It is over the peer with the best median: each round's best would be the luckiest of several.
A peer is a llama-bench or, with --sequences, a llama-batched-bench, and any flags of its own.
The last column is how many of a layer's experts chaski read in a step.
"""

import argparse
import json
import shlex
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median


@dataclass
class Work:
    model: Path
    prompt: int
    reply: int
    threads: int
    sequences: int | None  # each decodes after its own prompt

    def phases(self) -> list[str]:
        return [name for name, size in (("prefill", self.prompt), ("decode", self.reply)) if size]

    def parts(self) -> list["Work"]:
        """llama-bench decodes from an empty context, so there each phase is a run of its own."""
        parts = [self] if self.sequences else [replace(self, reply=0), replace(self, prompt=0)]
        return [part for part in parts if part.phases()]


def output_of(*command: object, with_log: bool = False) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{result.stderr}")
    return result.stdout + (result.stderr if with_log else "")


def time_chaski(program: str, flags: str, work: Work) -> dict[str, float]:
    lengths = (
        "--input-len",
        max(work.prompt, 1),
        "--output-len",
        work.reply + 1 if work.reply else 2,
    )
    command = (program, "bench", "--json", "-m", work.model, "-t", work.threads, *lengths)
    # One repeated word would touch few experts.
    prompts = ("--random-prompt", "--num-prompts", work.sequences or 1)
    run = json.loads(output_of(*command, *prompts, *shlex.split(flags)))
    return {
        "prefill": run["prefill_tokens_per_s"],
        "prefill share": run["prefill_arithmetic_share"],
        "decode": run["decode_tokens_per_s"],
        "decode share": max(run["decode_bandwidth_share"], run["decode_arithmetic_share"]),
        "prefill experts": run.get("prefill_experts_per_layer", 0),
        "decode experts": run.get("decode_experts_per_layer", 0),
    }


def time_peer(program: str, work: Work) -> dict[str, float]:
    command = (*shlex.split(program), "-m", work.model, "-t", work.threads)
    if not work.sequences:
        lengths = ("-p", work.prompt, "-n", work.reply)
        (run,) = json.loads(output_of(*command, "-o", "json", "-r", 1, "-fa", 1, *lengths))
        return dict.fromkeys(work.phases(), run["avg_ts"])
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
    for phase in work.phases():
        own, *others = ([run[phase] for run in runs] for runs in (ours, *zip(*theirs, strict=True)))
        ratio = median(a / b for a, b in zip(own, max(others, key=median), strict=True))
        experts = median(run[phase + " experts"] for run in ours)
        rows.append(
            [work.model.stem, phase, *(f"{median(rates):.1f}" for rates in (own, *others))]
            + [f"{ratio:.2f}", f"{median(run[phase + ' share'] for run in ours):.0%}"]
            + [f"{experts:.1f}" if experts else ""]
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="GGUF files")
    parser.add_argument("--peer", action="append", required=True, metavar="NAME=LLAMA_BENCH")
    parser.add_argument("--chaski", default="build/release/chaski")
    parser.add_argument("--flags", default="", help="for chaski, such as --flags='--isa avx2'")
    parser.add_argument("--sequences", type=int, help="decode this many, each after its prompt")
    parser.add_argument("--prompt", type=int, default=512, help="0 only decodes")
    parser.add_argument("--reply", type=int, default=64, help="0 only reads the prompt")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if not all("=" in peer for peer in args.peer):
        parser.error("--peer takes NAME=LLAMA_BENCH, such as llama.cpp=build/bin/llama-bench")
    peers = dict(peer.split("=", 1) for peer in args.peer)

    heading = ["Model", "Phase", "chaski", *peers, "Ratio", "Share of the limit", "Experts"]
    table = [heading, ["---"] * len(heading)]
    for model in args.models:
        for work in Work(model, args.prompt, args.reply, args.threads, args.sequences).parts():
            table += rows_for(work, args.chaski, args.flags, peers, args.rounds)
    print("\n".join(f"| {' | '.join(row)} |" for row in table))


if __name__ == "__main__":
    main()
