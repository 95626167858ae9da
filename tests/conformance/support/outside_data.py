"""Fixtures for what the repository does not hold."""

import os
import shutil
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from program import REAL_MODEL

# The bounds here are the CPU's; benchmarks/gpu/check.py has a card's.
os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session")
def real_model():
    """The folder of a small published Llama."""
    return Path(snapshot_download(REAL_MODEL, allow_patterns=["*.json", "*.safetensors", "*.txt"]))


def folder_named_by(variable, contents):
    """Skips the test if the variable is unset. A wrong path fails it."""
    folder = os.environ.get(variable)
    if not folder:
        pytest.skip(f"set {variable} to {contents}")
    assert Path(folder).is_dir(), f"{variable} names {folder}, which is not a folder"
    return Path(folder)


@pytest.fixture(scope="session")
def reference_data():
    """A folder of outside test data; see docs/development.md."""
    return folder_named_by("CHASKI_REFERENCE_DATA", "a folder of outside test data")


@pytest.fixture(scope="session")
def llama_cpp_source():
    """The root of a checkout of llama.cpp."""
    return folder_named_by("CHASKI_LLAMA_CPP_SOURCE", "a checkout of llama.cpp")


@pytest.fixture(scope="session")
def llama_cpp_programs():
    """The folder of llama.cpp's programs. CI installs them, so there their absence is a failure."""
    program = shutil.which("llama-quantize")
    if not program:
        give_up = pytest.fail if os.environ.get("CHASKI_REQUIRE_TOOLS") else pytest.skip
        give_up("put llama.cpp's programs on the PATH")
    return Path(program).parent
