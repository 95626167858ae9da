"""Each family on the simulated card, beside the CPU in float32."""

import json
import re
from functools import partial

import numpy as np
import program
import pytest
from families import FAMILIES
from hybrid_families import HYBRID, add_draft_head
from program import SIMULATED, launch, run_json
from sparse_families import SPARSE

ON_CARD = ("--device", "cuda", "--dtype", "float16")
EXACT = ("--device", "cpu", "--dtype", "float32")
# Baichuan's families differ from Llama's only in sizes that take long to simulate.
MODELS = {
    name: make
    for name, make in (FAMILIES | SPARSE | HYBRID).items()
    if "baichuan" not in name and "tower" not in name
}
# A state carries one changed choice of experts into all later tokens, in transformers' float16 too.
# So these choose every expert.
MODELS |= {
    name: partial(HYBRID[name], num_experts_per_tok=6) for name in ("qwen3_5_moe", "qwen3_next")
}
# About twice the error of transformers' own float16 on the hybrids.
BOUND = 0.04


@pytest.fixture(autouse=True)
def simulated(monkeypatch):
    monkeypatch.setattr(program, "PROGRAM", SIMULATED)


def with_room(folder):
    """Lets the model take the longest prompt."""
    config = json.loads((folder / "config.json").read_text())
    own = config.get("text_config", config)
    for key in own.keys() & {"max_position_embeddings", "seq_length"}:
        own[key] = max(own[key], 512)
    (folder / "config.json").write_text(json.dumps(config))


def generate(folder, prompts, *flags):
    command = ("generate", "-m", folder, "--input-file", "/dev/stdin", "--logprobs", "--ignore-eos")
    lines = [json.dumps({"prompt_token_ids": prompt}) for prompt in prompts]
    return run_json(*command, "-c", 400, *flags, stdin="\n".join(lines))


def errors_of(folder, replies):
    texts = [reply["prompt_token_ids"] + reply["token_ids"] for reply in replies]
    exact = generate(folder, texts, "-n", 0, *EXACT)
    ours = [x for reply in replies for x in reply["prompt_logprobs"][1:] + reply["token_logprobs"]]
    return np.abs(np.array(ours) - [x for reply in exact for x in reply["prompt_logprobs"][1:]])


def assert_small(errors, folder):
    # A rounding may make a router choose otherwise for a token or two.
    has_router = re.search(
        r'"(num_experts_per_tok|top_k_experts)": \d', (folder / "config.json").read_text()
    )
    assert np.quantile(errors, 0.98 if has_router else 1) < BOUND


def prompts_of(*lengths, vocabulary=200):
    return [np.random.default_rng(n).integers(vocabulary, size=n).tolist() for n in lengths]


@pytest.mark.parametrize("name", MODELS)
def test_steps_of_1_7_33_and_300_tokens_agree_with_the_cpu(tmp_path, name):
    MODELS[name](tmp_path)
    with_room(tmp_path)
    sizes = ("--max-num-seqs", 1, "--max-num-batched-tokens", 300)
    replies = generate(tmp_path, prompts_of(1, 7, 33, 300), "-n", 3, *sizes, *ON_CARD)
    assert_small(errors_of(tmp_path, replies), tmp_path)


@pytest.mark.parametrize("name", ["gpt_oss", "qwen3_5_moe", "gemma4 small"])
def test_two_cards_agree_with_the_cpu(tmp_path, name):
    MODELS[name](tmp_path)
    with_room(tmp_path)
    replies = generate(tmp_path, prompts_of(7, 60), "-n", 3, "--tp", 2, *ON_CARD)
    assert_small(errors_of(tmp_path, replies), tmp_path)


def test_forks_and_preemption_keep_each_sequences_state(tmp_path):
    HYBRID["qwen3_5"](tmp_path)
    with_room(tmp_path)
    scarce = ("--num-gpu-blocks-override", 26, "--max-num-batched-tokens", 50, "--max-num-seqs", 6)
    (shared,) = prompts_of(150)
    prompts = [shared + own for own in prompts_of(3, 20, 40)]
    replies = generate(
        tmp_path, prompts, "-n", 40, "--n", 2, "--temp", 1, "--seed", 1, *scarce, *ON_CARD
    )
    assert len(replies) == 6
    assert_small(errors_of(tmp_path, replies), tmp_path)


def test_the_draft_head_guesses_as_on_the_cpu(tmp_path):
    add_draft_head(HYBRID["qwen3_5"](tmp_path, vocab_size=4), tmp_path)
    (tmp_path / "prompt.jsonl").write_text(json.dumps({"prompt_token_ids": [0, 1, 3] * 12}))
    command = ("generate", "-m", tmp_path, "--input-file", tmp_path / "prompt.jsonl", "-n", 60)
    command += ("--ignore-eos", "--temperature", 1.5, "--seed", 3, "--json")
    card, cpu = launch(*command, *ON_CARD), launch(*command, *EXACT)
    assert json.loads(card.stdout)["token_ids"] == json.loads(cpu.stdout)["token_ids"]
    # Equal counts of accepted tokens show that the guesses were the same.
    counts = [re.search(r"\d+ of \d+ drafted", result.stderr)[0] for result in (card, cpu)]
    assert counts[0] == counts[1]
    assert not counts[0].startswith("0 ")
