#!/usr/bin/env python3
"""Checks and times the CUDA back end on this machine's card.

The parts that compare with transformers need it and PyTorch. No part needs a network.
"""

import argparse
import importlib
import subprocess
import sys
import time
import traceback
from pathlib import Path

from harness import Harness

HERE = Path(__file__).resolve().parent
SANITIZERS = ("memcheck", "racecheck", "synccheck", "initcheck")
# Each part's module, function and first arguments. The most telling come first.
PARTS: dict[str, tuple[str, ...]] = {
    "libraries": ("card_tests", "check_libraries"),
    "kernels": ("card_tests", "check_kernels"),
    "accuracy": ("accuracy", "check_accuracy"),
    "families": ("accuracy", "check_families"),
    "speed": ("speed", "check_speed"),
    "families-speed": ("speed", "check_families_speed"),
    "memcheck": ("card_tests", "check_sanitizer", "memcheck"),
    "perplexity": ("quantised", "check_perplexity"),
    "quantised-speed": ("quantised", "check_quantised_speed"),
    "small-batches": ("quantised", "check_batches", "small"),
    "large-batches": ("quantised", "check_batches", "large"),
    "start": ("speed", "check_start"),
} | {tool: ("card_tests", "check_sanitizer", tool) for tool in SANITIZERS}
GROUPS = {"batches": ("small-batches", "large-batches"), "sanitizers": SANITIZERS}


def unpacked_bundle() -> Path:
    """The bundle that this script is in, or else the repository's."""
    if (HERE / "chaski").exists():
        return HERE
    build = HERE.parents[1] / "build"
    if (build / "bundle.tar.xz").exists():
        subprocess.run(["tar", "-xf", build / "bundle.tar.xz", "-C", build], check=True)
    return build / "bundle"


def run_part(harness: Harness, name: str, minutes: float) -> None:
    """One part's failure does not cost the others their turn on the card."""
    module, function, *arguments = PARTS[name]
    harness.deadline = time.monotonic() + 60 * minutes
    try:
        getattr(importlib.import_module(module), function)(*arguments, harness)
    except subprocess.TimeoutExpired:
        harness.report(name, f"not done after {minutes:g} minutes", met=False)
    except Exception:
        traceback.print_exc()
        harness.report(name, "failed", met=False)
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*PARTS, *GROUPS], default=list(PARTS))
    parser.add_argument("--programs", type=Path, help="default: the bundle")
    parser.add_argument(
        "--out", type=Path, help="default: gpu-figures, beside the programs' folder"
    )
    parser.add_argument(
        "--work", type=Path, help="keeps the trained model; default: gpu-work, there too"
    )
    parser.add_argument("--text", type=Path, help="to train on; default: the bundle's")
    parser.add_argument("--minutes", type=float, default=8, help="after which a part is stopped")
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes, for the simulation")
    options = parser.parse_args()
    programs = (options.programs or unpacked_bundle()).resolve()
    if not (programs / "chaski").exists():
        parser.error(f"{programs} has no chaski; run ./dev bundle")
    out = options.out or programs.parent / "gpu-figures"
    work = (options.work or programs.parent / "gpu-work") / (
        "rehearsal" if options.rehearse else "card"
    )
    for folder in (out, work):
        folder.mkdir(parents=True, exist_ok=True)
    text = options.text or programs / "text.txt"
    if not text.exists():
        parser.error(f"there is no {text}; name a text to train on with --text")

    harness = Harness(programs, out, work, text, options.rehearse)
    print("| Check | Result | Goal | |\n|---|---|---|---|", flush=True)
    for wanted in options.only:
        for name in GROUPS.get(wanted, (wanted,)):
            run_part(harness, name, options.minutes)
    sys.exit(any(figure["met"] is False for figure in harness.figures))


if __name__ == "__main__":
    main()
