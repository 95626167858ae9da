"""Runs clang-tidy on each file of a build whose inputs have changed since it last passed."""

import argparse
import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TIDY = "clang-tidy-22"


@functools.cache
def digest_of(path: str) -> bytes:
    # Checkouts in other folders share their results.
    return hashlib.sha256(Path(path).read_bytes().replace(bytes(ROOT), b"")).digest()


def inputs_by_source(database: Path) -> dict[str, set[str]]:
    """Every file that each source includes, itself among them."""
    command = [
        "clang-scan-deps-22",
        "-format=experimental-full",
        f"-compilation-database={database}",
    ]
    scan = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return {
        job["input-file"]: set(job["file-deps"])
        for unit in scan["translation-units"]
        for job in unit["commands"]
    }


def stamp_of(command: str, inputs: set[str], version: str) -> str:
    """A name that changes with anything that could change clang-tidy's findings."""
    stamp = hashlib.sha256((version + command.replace(str(ROOT), "")).encode())
    for digest in sorted(map(digest_of, {*inputs, str(ROOT / ".clang-tidy")})):
        stamp.update(digest)
    return stamp.hexdigest()


def passes(build: Path, source: str, stamp: Path) -> bool:
    result = subprocess.run([TIDY, "--quiet", "-p", build, source], capture_output=True, text=True)
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a folder with compile_commands.json")
    parser.add_argument("stamps", type=Path, help="where passes are remembered")
    arguments = parser.parse_args()
    arguments.stamps.mkdir(parents=True, exist_ok=True)

    database = arguments.build / "compile_commands.json"
    inputs = inputs_by_source(database)
    version = subprocess.check_output([TIDY, "--version"], text=True).split("\n")[0]
    stamps = {
        entry["file"]: arguments.stamps / stamp_of(entry["command"], inputs[entry["file"]], version)
        for entry in json.loads(database.read_text())
    }
    changed = [source for source, stamp in stamps.items() if not stamp.exists()]
    print(f"clang-tidy: {len(changed)} of {len(stamps)} files have changed", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda file: passes(arguments.build, file, stamps[file]), changed))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
