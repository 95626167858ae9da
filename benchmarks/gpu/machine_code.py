#!/usr/bin/env python3
"""Counts the sm_90 instructions in the CUDA module's hottest loops, and looks for spills.

It needs no card, only `pip install nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm`. A count is of every
instruction in the loop, so it is an upper bound on those that run. It exits 1 if a limit is passed.
"""

import argparse
import os
import re
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Loop:
    """One pass does a unit of work for every `marks` instructions that match `mark`."""

    kernels: str
    unit: str
    mark: str
    marks: int
    limit: int | None


WEIGHT_LOAD = r"LDG\.E\.NA.*\.128"
LOOPS = (
    Loop(r"GateKernel", "8 values", r"MUFU\.EX2", 8, 215),
    Loop(r"NibbleKernel<\w+, (Flat|TwoLevel).*, 1>", "KB of codes", WEIGHT_LOAD, 2, 160),
    Loop(r"NibbleKernel<\w+, (Float.*, 1|.*, 2)>", "KB of codes", WEIGHT_LOAD, 2, None),
    Loop(r"ByteDecodeKernel<\w+, 128>", "32 keys", r"HMMA", 64, 890),
)


def dump(module: Path, *flags: str) -> str:
    """What cuobjdump says, with plain names."""
    wheels = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin")
    env = os.environ | {"PATH": os.pathsep.join([*map(str, wheels), os.environ["PATH"]])}
    command = ["cuobjdump", "-arch", "sm_90", *flags, str(module)]
    mangled = subprocess.check_output(command, env=env, text=True)
    text = subprocess.check_output(["c++filt"], input=mangled, text=True)
    return re.sub(r"(\w+::|\(anonymous namespace\)::)+", "", text)


def by_kernel(text: str) -> dict[str, str]:
    _, *parts = re.split(r"Function :? ?void enter<(.*), \w+>\(\w+\):?", text)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def count(code: str, loop: Loop) -> float:
    """The instructions for a unit of work in the shortest loop that does any."""
    lines = {int(at, 16): text for at, text in re.findall(r"/\*([0-9a-f]{4,})\*/ +(.*?);", code)}
    bodies = []
    for end, text in lines.items():
        jump = re.search(r"BRA.* 0x([0-9a-f]+)", text)
        body = [lines[at] for at in range(int(jump[1], 16), end + 1, 16)] if jump else []
        if marks := sum(bool(re.search(loop.mark, line)) for line in body):
            bodies.append((len(body), marks))
    length, marks = min(bodies)
    return length * loop.marks / marks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = ROOT / "build/release/libchaski_cuda.so"
    parser.add_argument("module", type=Path, nargs="?", default=default)
    module = parser.parse_args().module
    kernels = by_kernel(dump(module, "-sass"))
    failed = False
    print("| Kernel | Instructions | For | Limit |\n|---|---|---|---|")
    for loop in LOOPS:
        names = sorted(name for name in kernels if re.match(loop.kernels, name))
        if not names:
            print(f"| {loop.kernels} | not found | | |")
            failed = True
        for name in names:
            found = count(kernels[name], loop)
            failed |= loop.limit is not None and found > loop.limit
            print(f"| `{name}` | {found:.0f} | {loop.unit} | {loop.limit or ''} |")

    spilling = sorted(name for name, code in kernels.items() if re.search(r"\b(LDL|STL)\b", code))
    print(f"\nOf {len(kernels)} kernels, these use the stack: {'; '.join(spilling) or 'none'}")
    sys.exit(failed or bool(spilling))


if __name__ == "__main__":
    main()
