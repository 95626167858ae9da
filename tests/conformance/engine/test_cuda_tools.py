"""The built CUDA module, and the scripts that check it."""

import json
import os
import subprocess
import sys

import pytest
from program import PROGRAM, ROOT, SIMULATED

MODULE = PROGRAM.parent / "libchaski_cuda.so"
needs_nvcc = pytest.mark.skipif(not MODULE.exists(), reason="the build has no CUDA module")


def rehearse(tmp_path, *flags, **env):
    command = [sys.executable, ROOT / "benchmarks/gpu/check.py", "--rehearse", *flags]
    command += ["--programs", SIMULATED.parent, "--text", ROOT / "LICENSE"]
    command += ["--out", tmp_path, "--work", tmp_path]
    status = subprocess.run(command, env=os.environ | env, check=False).returncode
    return status, json.loads((tmp_path / "figures.json").read_text())


@pytest.mark.parametrize(
    ("parts", "met"),
    [
        (("libraries", "kernels", "sanitizers"), 7),
        (("accuracy", "perplexity"), 25),
        (("families",), 13),
        (("speed", "families-speed", "quantised-speed", "batches", "start"), 0),
    ],
    ids=str,
)
def test_each_part_of_the_cards_script_runs_to_its_end(tmp_path, parts, met):
    status, figures = rehearse(tmp_path, "--only", *parts)
    assert status == 0
    assert len(figures) >= len(parts)
    assert sum(figure["met"] is True for figure in figures) >= met


def test_a_failed_test_runs_again_by_itself(tmp_path):
    status, figures = rehearse(tmp_path, "--only", "kernels", SIMULATED_GPU_WRONG="KeepRows")
    assert status == 1
    assert [figure["value"] for figure in figures[1:]] == [False, False]
    assert "EmbedAndKeepTheRowsWithOutputs" in figures[1]["name"]
    assert "Failure" in (tmp_path / "log.txt").read_text()


def test_a_part_that_takes_too_long_is_stopped(tmp_path):
    status, figures = rehearse(tmp_path, "--only", "kernels", "memcheck", "--minutes", "0")
    assert (status, [figure["name"] for figure in figures]) == (1, ["kernels", "memcheck"])


@needs_nvcc
def test_the_hottest_loops_keep_to_their_instructions_and_nothing_spills():
    subprocess.run([sys.executable, ROOT / "benchmarks/gpu/machine_code.py", MODULE], check=True)


@needs_nvcc
def test_the_module_looks_in_nvidias_wheels_and_never_in_the_working_folder():
    dynamic = subprocess.check_output(["readelf", "--dynamic", MODULE], text=True)
    folders = dynamic.split("runpath: [")[1].split("]")[0].split(":")
    assert {"$ORIGIN/../nvidia/cu13/lib", "$ORIGIN/../nvidia/nccl/lib"} <= set(folders)
    assert all(folder.startswith(("/", "$ORIGIN")) for folder in folders)
