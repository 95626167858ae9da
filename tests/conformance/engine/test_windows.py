"""Layers with a sliding window keep only the blocks that they can see."""

import json
import re

import program
import pytest
from program import SIMULATED, refusal, run_json
from recent_families import RECENT
from reference import TOKENS, reference_logprobs
from serving import Server
from test_beams import beams_of, our_beams
from test_drafts import with_drafts

# In blocks of 4, a window of 21 holds 11. With full attention, 150 tokens would need 38.
TIGHT = ("--block-size", 4, "--num-gpu-blocks-override", 18, "-c", 180)


@pytest.fixture(scope="module", params=["gemma3", "phi3"])
def windowed(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("windowed")
    return folder, RECENT[request.param](folder)


def test_beams_match_transformers(windowed):
    folder, model = windowed
    theirs = beams_of(model, TOKENS[:60], 3, 1.0, 40)
    for flags in ((), TIGHT):
        ours = our_beams(folder, TOKENS[:60], 3, 1.0, 40, *flags)
        assert ours == (theirs[0], pytest.approx(theirs[1], abs=1e-3))


def test_drafts_change_no_bit(windowed, tmp_path):
    (tmp_path / "prompt.jsonl").write_text(json.dumps({"prompt_token_ids": TOKENS[:10] * 6}))
    command = ("generate", "-m", windowed[0], "--input-file", tmp_path / "prompt.jsonl")
    command += ("-n", 100, "--logprobs", "--ignore-eos", "--load-format", "dummy")
    (plain,) = run_json(*command)
    for drafter in ("ngram", windowed[0]):
        (drafted,) = with_drafts(drafter, *command, *TIGHT)
        assert drafted["token_logprobs"] == plain["token_logprobs"]


def test_a_reused_prefix_changes_no_bit(windowed, real_model):
    def ask(server, tokens):
        reply = server.post(
            "/v1/completions", prompt=tokens, max_tokens=4, temperature=0, logprobs=0
        )
        cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        return cached, reply["choices"][0]["logprobs"]["token_logprobs"]

    flags = ("--tokenizer", real_model, "--block-size", 4, "--max-num-batched-tokens", 16)
    prompts = [TOKENS[:120], TOKENS, TOKENS[:50] + TOKENS[:90], TOKENS[:50] + TOKENS[5:90]]
    with Server(windowed[0], *flags) as server:
        cached, scores = zip(*(ask(server, prompt) for prompt in prompts), strict=True)
    assert cached == (0, 120, 0, 48)
    with Server(windowed[0], *flags, "--no-enable-prefix-caching") as server:
        assert scores == tuple(ask(server, prompt)[1] for prompt in prompts)


def test_a_card_runs_in_a_cache_smaller_than_the_prompt(windowed, monkeypatch):
    monkeypatch.setattr(program, "PROGRAM", SIMULATED)
    (reply,) = run_json(
        *("generate", "-m", windowed[0], "--input-file", "/dev/stdin", "--logprobs", *TIGHT),
        *("--device", "cuda", "--dtype", "float16", "-n", 20, "--ignore-eos"),
        stdin=json.dumps({"prompt_token_ids": TOKENS[:130]}),
    )
    expected = reference_logprobs(windowed[1], TOKENS[:130] + reply["token_ids"])
    assert reply["token_logprobs"] == pytest.approx(expected[-20:], abs=0.02)


def test_gemma_3_4b_takes_a_quarter_of_full_attentions_cache_and_the_plan_agrees():
    context = 32768
    shape = ("-m", "gemma3-4b", "--load-format", "dummy")
    full = context * run_json("inspect", *shape)[0]["kv_bytes_per_token"]
    lengths = ("--input-len", context - 1, "--output-len", 1, "--max-num-seqs", 1)
    (plan,) = run_json("plan", "serve", "-m", "gemma3-4b", "--device", "h100-sxm", *lengths)
    planned = plan["bytes_per_card"]["kv_cache"]
    assert planned <= full / 4

    # The engine names the cache that it needs when it has too little memory. A card's is of floats.
    shape += ("--kv-cache-dtype", "bfloat16")
    message = refusal(
        "generate", *shape, "-p", "a", "-c", context, "--gpu-memory-utilization", 1e-4
    )
    needed = re.search(rf"([\d.]+) MiB for a KV cache of {context} tokens", message)
    assert float(needed[1]) == pytest.approx(planned / 2**20, abs=0.5)
