"""A model's file is rewritten, cut or replaced under a server."""

import os
import re
import shutil

import pytest
from program import refusal
from serving import Server

ASKED = {"prompt": "The sky is", "max_tokens": 2, "temperature": 0, "logprobs": 0}
SMALL = ("-c", 64, "--max-num-batched-tokens", 16, "--max-num-seqs", 4, "-t", 1)
UNITS = {"MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}


@pytest.fixture
def weights(real_model, tmp_path):
    shutil.copytree(real_model, tmp_path / "model")
    yield tmp_path / "model/model.safetensors"
    shutil.rmtree(tmp_path)


def from_its_file(weights):
    """A server with room for all but half of the weights."""
    flags = (*SMALL, "--device", "cpu", "--gpu-memory-utilization")
    message = refusal("serve", "-m", weights.parent, "--port", 0, *flags, 1e-4)
    needed, available = (
        float(found[1]) * UNITS[found[2]]
        for found in (
            re.search(form.format(r"([\d.]+) (\w+)"), message)
            for form in ("needs {}", "of the {} available")
        )
    )
    return Server(weights.parent, *flags, (needed - weights.stat().st_size / 2) / available)


def answer(server):
    return server.post("/v1/completions", **ASKED)["choices"]


def overwrite(weights):
    with weights.open("r+b") as file:
        file.seek(-4096, os.SEEK_END)
        file.write(bytes(4096))


def cut(weights):
    os.truncate(weights, 1000)


@pytest.mark.parametrize("change", [overwrite, cut])
def test_requests_fail_with_the_cause(weights, change):
    with from_its_file(weights) as server:
        answer(server)
        change(weights)
        for _ in range(2):
            response = server.request("POST", "/v1/completions", ASKED)
            assert response.status >= 500
            assert "model.safetensors was changed" in response.text
        assert server.request("GET", "/health").status == 503


def test_a_file_may_be_replaced_by_renaming(weights):
    with from_its_file(weights) as server:
        before = answer(server)
        weights.with_name("new").write_text("another model")
        weights.with_name("new").replace(weights)
        assert answer(server) == before


def test_a_model_in_memory_needs_its_file_no_more(weights):
    with Server(weights.parent, *SMALL) as server:
        before = answer(server)
        cut(weights)
        assert answer(server) == before
