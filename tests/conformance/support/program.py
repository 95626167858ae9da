"""Runs the built program as a user would."""

import json
import os
import signal
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
PROGRAM = Path(os.environ.get("CHASKI_PROGRAM", ROOT / "build/release/chaski"))
SIMULATED = PROGRAM.parent / "simulation/chaski"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def launch(*args, stdin="", env=None, cwd=None, launcher=()):
    return subprocess.run(
        [*launcher, PROGRAM, *map(str, args)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, **(env or {})},
        cwd=cwd,
        timeout=600,
        check=False,
    )


def run(*args, **options):
    """The standard output of a command that must succeed."""
    result = launch(*args, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_json(*args, **options):
    """The objects that a command prints under --json."""
    return [json.loads(line) for line in run(*args, "--json", **options).split("\n") if line]


def refusal(*args, **options):
    """The message of a command that must refuse its input."""
    result = launch(*args, **options)
    assert result.returncode in (1, 2), result.stderr
    assert result.stdout == ""
    assert "internal error" not in result.stderr
    return result.stderr


def assert_is_cut_short(how, file_bytes, *args):
    """Runs a command until a file reaches that size. Then the disk is "full", or it is "killed"."""
    limit = ("prlimit", f"--fsize={file_bytes}", "--core=0")
    if how == "killed":
        assert launch(*args, launcher=limit).returncode == -signal.SIGXFSZ
    else:
        result = launch(*args, launcher=("env", "--ignore-signal=XFSZ", *limit))
        assert (result.returncode, "cannot write" in result.stderr) == (1, True), result.stderr
