#!/usr/bin/env python3
"""Rounds a model in each way that chaski can, and prints a Markdown table of what each costs."""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

Flags = tuple[object, ...]


def output_of(*command: object) -> str:
    words = list(map(str, command))
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True).stdout


def forms_of(options: argparse.Namespace, folder: Path) -> Iterator[tuple[str, Flags]]:
    def converted(name: str, *recipe: object) -> tuple[str, Flags]:
        source = ("-m", options.model, "--quantization", *recipe)
        path = output_of(options.program, "convert", *source, "-o", folder / name)
        return name, ("-m", path.strip())

    for kind in ("int8", "fp8"):
        yield f"`--kv-cache-dtype {kind}`", ("-m", options.model, "--kv-cache-dtype", kind)
    for kind in ("w8a16", "fp8", "w4a16"):
        yield f"`--quantization {kind}`", ("-m", options.model, "--quantization", kind)
    for recipe in ("FP8", "Q8_0", "Q4_K_M", "Q4_0"):
        yield converted(recipe, recipe)
    for bits in (4, 8):
        yield converted(f"GPTQ, {bits} bits", "gptq", "--bits", bits, "-f", options.calibration)
    for path in options.others:
        yield path.name, ("-m", path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hugging Face model of floats")
    parser.add_argument("others", nargs="*", type=Path, help="other tools' forms of it")
    parser.add_argument("--text", required=True, type=Path)
    parser.add_argument("--calibration", required=True, type=Path)
    parser.add_argument("--chunks", default=32, type=int)
    parser.add_argument("--program", default=Path(__file__).parents[1] / "build/release/chaski")
    options = parser.parse_args()
    scored = ("-f", options.text, "--chunks", options.chunks, "--reference", options.model)

    print("| Form | Weights, MiB | Perplexity | Change | KL | Top-1 |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, flags in forms_of(options, Path(folder)):
            facts = json.loads(output_of(options.program, "inspect", "--json", *flags))
            result = json.loads(output_of(options.program, "eval", "kl", "--json", *flags, *scored))
            change = result["perplexity"] / result["reference_perplexity"] - 1
            print(
                f"| {name} | {facts['weight_bytes'] / 2**20:.0f} | {result['perplexity']:.2f} "
                f"| {change:+.2%} | {result['kl']:.4f} | {result['top1_agreement']:.1%} |",
                flush=True,
            )
    print(f"\nThe model itself has the perplexity {result['reference_perplexity']:.2f}.")


if __name__ == "__main__":
    main()
