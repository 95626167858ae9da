"""The module's libraries, and the simulation's tests on the card. These need only Python."""

import re
import sys

from harness import Harness

# The CPU's own kernel paths, and the tests that need a card that misbehaves.
NOT_FOR_A_CARD = "*/cpu_*:Simulated*"
QUICK_TESTS = "*RowKernels*:*Collectives*"
# The two types share their code, and only memcheck is quick enough for these.
LONG_TESTS = "*WholeModel*:*CudaEngine*:*Overflow*:*StartUp*:*EveryFormat*"


def check_libraries(harness: Harness) -> None:
    listing = harness.require("ldd", harness.programs / "libchaski_cuda.so").output
    missing = re.findall(r"(\S+) => not found", listing)
    harness.report("Libraries that the module lacks", missing, "none", not missing)
    opening = "import ctypes; ctypes.CDLL('libnccl.so.2')"
    has_nccl = harness.launch(sys.executable, "-c", opening).status == 0
    harness.report("NCCL, which several cards need, loads", has_nccl)
    harness.report("Card", harness.chaski("inspect")[0]["devices"].get("cuda"))


def test_filter(harness: Harness, *skipped: str) -> str:
    wanted = QUICK_TESTS if harness.is_rehearsal else "*"
    return f"--gtest_filter={wanted}-{':'.join([NOT_FOR_A_CARD, *skipped])}"


def test_names(listing: str) -> list[str]:
    suites = re.findall(r"^(\S+\.)\n((?:  .*\n)+)", listing, re.M)
    return [suite + line.split()[0] for suite, lines in suites for line in lines.splitlines()]


def check_kernels(harness: Harness) -> None:
    command = (harness.programs / "cuda_test", test_filter(harness))
    names = test_names(harness.require(*command, "--gtest_list_tests").output)
    passed = re.findall(r"^\[ +(?:OK|SKIPPED) +\] (\S+)", harness.launch(*command).log, re.M)
    others = [name for name in names if name not in passed]
    count = f"{len(names) - len(others)} of {len(names)}"
    harness.report(
        "The kernels' tests that pass in one process", count, "all", not others and bool(names)
    )
    # An error on a card outlasts its test, and fails every later one in that process.
    for name in others:
        passes = harness.launch(command[0], f"--gtest_filter={name}").status == 0
        harness.report(f"{name} passes alone", passes, met=passes)


def check_sanitizer(tool: str, harness: Harness) -> None:
    flags: tuple[object, ...] = ("--tool", tool, "--error-exitcode", 9)
    if tool in ("racecheck", "synccheck"):
        flags += ("--kernel-name", "kns=chaski")
    if harness.is_rehearsal:
        flags += ("--require-cuda-init", "no")
    skipped = ("*/cuda_float16", "*Collectives*", *([] if tool == "memcheck" else [LONG_TESTS]))
    runs = {tool: (*flags, harness.programs / "cuda_test", test_filter(harness, *skipped))}
    if tool == "memcheck":
        # NCCL finds out what a machine has by making calls that fail.
        quiet = (*flags, "--report-api-errors", "no", harness.programs / "cuda_test")
        runs["memcheck with NCCL"] = (*quiet, "--gtest_filter=*Collectives*")
    for name, command in runs.items():
        status = harness.launch("compute-sanitizer", *command).status
        harness.report(f"compute-sanitizer's {name}, exit status", status, "0", status == 0)
