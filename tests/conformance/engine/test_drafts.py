"""Speculative decoding changes only the speed."""

import json
import re

import program
import pytest
from program import SIMULATED, launch, refusal, run, run_json
from reference import tiny_llama
from serving import Server

COPY = "Repeat this exactly: The quick brown fox jumps over the lazy dog, and then runs far away."


def with_drafts(drafter, *command):
    result = launch(*command, "--json", "--speculative-model", drafter)
    assert result.returncode == 0, result.stderr
    right, drafted = map(int, re.search(r"(\d+) of (\d+) drafted", result.stderr).groups())
    assert 0 < right <= drafted
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture(scope="module")
def small_model(real_model, tmp_path_factory):
    return run(
        "convert",
        "-m",
        real_model,
        "--quantization",
        "Q4_0",
        "-o",
        tmp_path_factory.mktemp("draft") / "a.gguf",
    ).strip()


@pytest.mark.parametrize(
    "flags",
    [
        (),
        ("--temperature", 0.7, "--seed", 5, "--repetition-penalty", 1.02, "--n", 2),
        ("--regex", "The quick[a-z ]{60}\\."),
        ("--tp", 3),
    ],
    ids=str,
)
def test_no_token_and_no_log_probability_changes(real_model, small_model, flags):
    command = (
        "generate",
        "-m",
        real_model,
        "--chat",
        "-p",
        COPY,
        "-n",
        30,
        "--logprobs",
        2,
        *flags,
    )
    plain = run_json(*command)
    assert with_drafts("ngram", *command) == plain
    assert with_drafts(small_model, *command) == plain


def test_drafts_run_on_the_card(tmp_path, monkeypatch):
    tiny_llama().half().config.save_pretrained(tmp_path)
    monkeypatch.setattr(program, "PROGRAM", SIMULATED)
    command = (
        "generate",
        "-m",
        tmp_path,
        "--load-format",
        "dummy",
        "--device",
        "cuda",
        "-p",
        "abcabc",
        "-n",
        24,
        "--regex",
        "(abc|abd)+",
    )
    assert with_drafts("ngram", *command) == run_json(*command)


def test_acceptance_is_a_metric(real_model):
    with Server(
        real_model, "--speculative-model", "ngram", "--num-speculative-tokens", 3, "-c", 256
    ) as server:
        server.post(
            "/v1/completions", prompt="1, 2, 3, 1, 2, 3, 1, 2, 3,", max_tokens=20, temperature=0
        )
        drafts, drafted, right = (
            server.metric(f"spec_decode_num_{name}_total")
            for name in ("drafts", "draft_tokens", "accepted_tokens")
        )
        assert 0 < right <= drafted <= 3 * drafts


def test_another_vocabulary_is_refused(real_model, scripted_model):
    message = refusal(
        "generate", "-m", real_model, "-p", "a", "--speculative-model", scripted_model
    )
    assert f"{scripted_model} has another vocabulary" in message
