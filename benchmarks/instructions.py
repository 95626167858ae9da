#!/usr/bin/env python3
"""Counts the instructions that a token takes on each kernel path of a cross build, under qemu."""

import argparse
import json
import re
import subprocess
from pathlib import Path

BUILD = Path(__file__).resolve().parents[1] / "build"
CPUS = {"riscv64": "rv64,v=true,vext_spec=v1.0,elen=64,vlen=256", "aarch64": "max"}
PROMPT = 16


def emulate(arch: str, *args: object, stdin: str = "") -> subprocess.CompletedProcess[str]:
    plugin = BUILD / "release/benchmarks/libcount_instructions.so"
    command = (
        f"qemu-{arch}",
        "-cpu",
        CPUS[arch],
        "-plugin",
        plugin,
        BUILD / arch / "chaski",
        *args,
    )
    return subprocess.run(
        list(map(str, command)), input=stdin, capture_output=True, text=True, check=True
    )


def count(arch: str, model: str, isa: str, prompt: int, reply: int) -> int:
    result = emulate(
        *(arch, "generate", "-m", model, "--isa", isa, "-t", 1, "-c", 64, "-n", reply, "--json"),
        *("--ignore-eos", "--input-file", "/dev/stdin"),
        stdin=json.dumps({"prompt_token_ids": list(range(prompt))}),
    )
    return int(re.findall(r"instructions: (\d+)", result.stderr)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arch", choices=CPUS)
    parser.add_argument("model")
    options = parser.parse_args()
    machine = json.loads(emulate(options.arch, "inspect", "--json").stdout)
    print("| Path | Decoding, millions | Prompt, millions |\n|---|---|---|")
    for isa in machine["devices"]["cpu"]["usable_isas"]:
        # Differences between runs leave out the loading.
        sizes = ((1, 1), (1, 3), (1 + PROMPT, 1))
        base, decoding, prompt = (count(options.arch, options.model, isa, *size) for size in sizes)
        each = ((decoding - base) / 2e6, (prompt - base) / PROMPT / 1e6)
        print(f"| `{isa}` | {each[0]:.1f} | {each[1]:.1f} |", flush=True)


if __name__ == "__main__":
    main()
