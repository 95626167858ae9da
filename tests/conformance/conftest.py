import json
import os
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from program import REAL_MODEL, run
from scripted_model import write_scripted_model
from serving import Server

# The bounds here are the CPU's; benchmarks/gpu/check.py has a card's.
os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session")
def real_model():
    """The folder of a small published Llama."""
    return Path(snapshot_download(REAL_MODEL, allow_patterns=["*.json", "*.safetensors", "*.txt"]))


@pytest.fixture(scope="session")
def reference_data():
    """A folder of outside test data; see docs/development.md."""
    folder = os.environ.get("CHASKI_REFERENCE_DATA")
    if not folder:
        pytest.skip("set CHASKI_REFERENCE_DATA to a folder of outside test data")
    return Path(folder)


@pytest.fixture(scope="session")
def scripted_model(tmp_path_factory):
    return write_scripted_model(tmp_path_factory.mktemp("scripted"))


@pytest.fixture(scope="session")
def scripted(scripted_model):
    with Server(scripted_model) as server:
        yield server


@pytest.fixture(scope="session")
def real(real_model):
    with Server(real_model, "--max-model-len", 2048, "--gpu-memory-utilization", 0.3) as server:
        yield server


@pytest.fixture
def assert_encodes(tmp_path_factory):
    def check(model, reference, texts, *flags):
        folder = tmp_path_factory.mktemp("texts")
        for index, text in enumerate(texts):
            (folder / str(index)).write_bytes(text.encode())
        files = [f"--file={folder / str(index)}" for index in range(len(texts))]
        lines = run("tokenize", "-m", model, *files, *flags).splitlines()
        for text, line in zip(texts, lines, strict=True):
            assert json.loads(line) == reference(text), repr(text[:80])

    return check
