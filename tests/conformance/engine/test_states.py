"""Recurrent states: conversations are not read twice, and every feature works with them."""

import json
import random
import re

import pytest
import transformers
from hybrid_families import HYBRID, QWEN4, add_draft_head
from program import launch, refusal, run_json
from recent_families import RECENT
from reference import TOKENS
from serving import Server
from test_beams import beams_of, our_beams
from test_drafts import with_drafts

MODELS = {"qwen3_5": HYBRID["qwen3_5"], "qwen4_moe": QWEN4["qwen4_moe"]}
# Like Qwen3.5's, it opens reasoning in the prompt and drops that of earlier turns.
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{{ message.content.split('</think>')[-1] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
)
SLACK = 64


@pytest.fixture(scope="module", params=MODELS)
def hybrid(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hybrid")
    return folder, MODELS[request.param](folder)


@pytest.fixture(scope="module", params=["qwen3_5", "qwen4_moe", "gemma3"])
def chat_server(request, tmp_path_factory, real_model):
    folder = tmp_path_factory.mktemp("chat")
    tokenizer = transformers.AutoTokenizer.from_pretrained(real_model)
    tokenizer.chat_template = TEMPLATE
    sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 9000}
    if request.param == "gemma3":
        RECENT["gemma3"](folder, sliding_window=512, **sizes)
    else:
        add_draft_head(MODELS[request.param](folder, **sizes), folder)
    tokenizer.save_pretrained(folder)
    with Server(folder, "-c", 9000, "--max-num-seqs", 1) as server:
        yield server, tokenizer


def words(count, seed):
    """About one token each."""
    return " ".join(
        random.Random(seed).choices(["the", "red", "fox", "ran", "far", "and"], k=count)
    )


def ask(server, messages):
    """The prompt's size, and how many of its tokens were computed."""
    usage = server.post("/v1/chat/completions", messages=messages, max_tokens=100, ignore_eos=True)[
        "usage"
    ]
    return usage["prompt_tokens"], usage["prompt_tokens"] - usage["prompt_tokens_details"][
        "cached_tokens"
    ]


def test_a_turn_computes_little_more_than_what_is_new(chat_server):
    server, _ = chat_server
    messages, size, extras = [{"role": "system", "content": words(1000, "system")}], 0, []
    for turn in range(20):
        messages.append({"role": "user", "content": words(250 + turn, turn)})
        before, (size, computed) = size, ask(server, messages)
        # The prompt has grown by the rewritten reply and the new message.
        extras.append(computed - (size - before))
        reply = f"{words(200, -turn)}</think>{words(85, 100 + turn)}"
        messages.append({"role": "assistant", "content": reply})
    print("prompt:", size, "most tokens computed again:", max(extras))
    assert size > 8000
    assert max(extras) <= SLACK


def test_conversations_share_a_long_system_prompt(chat_server):
    server, tokenizer = chat_server
    # The second prompt parts from the first inside its message, as one with a date would.
    for shared, rest in (
        (words(3000, "whole"), lambda _: ""),
        (words(3000, "part"), lambda seed: f" {seed} " + words(700, seed)),
    ):
        for seed in range(3):
            messages = [
                {"role": "system", "content": shared + rest(seed)},
                {"role": "user", "content": f"{seed} " + words(1200, seed)},
            ]
            size, computed = ask(server, messages)
        again = computed - (size - len(tokenizer.encode(shared)))
        print("tokens computed again:", again)
        assert again <= SLACK


def test_beams_match_transformers(hybrid):
    folder, model = hybrid
    theirs = beams_of(model, TOKENS[:60], 3, 1.0, 20, use_cache=False)
    for flags in ((), ("--max-num-seqs", 2, "--no-enable-prefix-caching")):
        ours = our_beams(folder, TOKENS[:60], 3, 1.0, 20, *flags)
        assert ours == (theirs[0], pytest.approx(theirs[1], abs=1e-3))


@pytest.fixture(scope="module", params=MODELS)
def drafting(request, tmp_path_factory):
    """A command for a model with a draft head, and so few tokens that drafts are often right."""
    folder = tmp_path_factory.mktemp("drafting")
    add_draft_head(MODELS[request.param](folder, vocab_size=4), folder)
    (folder / "prompt.jsonl").write_text(json.dumps({"prompt_token_ids": [0, 1, 3] * 30}))
    command = ("generate", "-m", folder, "--input-file", folder / "prompt.jsonl", "-n", 150)
    return (*command, "--logprobs", "--ignore-eos", "--temperature", 1.5, "--seed", 3)


@pytest.mark.parametrize("flags", [(), ("--tp", 2), ("--n", 2)], ids=str)
def test_drafts_change_no_bit(drafting, flags):
    plain = run_json(*drafting, *flags, "--speculative-model", "none")
    assert with_drafts("mtp", *drafting, *flags) == plain
    assert with_drafts("ngram", *drafting, *flags) == plain


def test_the_draft_head_is_on_unless_it_is_turned_off_or_timed(drafting):
    assert "drafted" in launch(*drafting, "--json").stderr
    assert "drafted" not in launch(*drafting, "--json", "--speculative-model", "none").stderr
    bench = ("bench", *drafting[1:3], "--input-len", 8, "--output-len", 40, "--num-prompts", 1)
    weights = [
        re.search(
            r"; (.*) of weights", launch(*bench, "--no-csv", "--random-prompt", *flags).stderr
        )[1]
        for flags in ((), ("--speculative-model", "mtp"), ("--speculative-model", "none"))
    ]
    assert weights[0] == weights[2] != weights[1]


def test_a_hybrid_can_be_the_draft_model(hybrid, tmp_path):
    (tmp_path / "prompt.jsonl").write_text(json.dumps({"prompt_token_ids": TOKENS[:60]}))
    command = ("generate", "-m", hybrid[0], "--input-file", tmp_path / "prompt.jsonl")
    command += ("-n", 60, "--logprobs", "--ignore-eos", "--load-format", "dummy")
    assert with_drafts(hybrid[0], *command) == run_json(*command)


def test_a_missing_draft_head_is_refused_by_name(hybrid):
    command = ("generate", "-m", hybrid[0], "--load-format", "dummy", "-p", "a")
    assert "draft head" in refusal(*command, "--speculative-model", "mtp")


def test_max_num_seqs_shrinks_to_the_states_that_fit_and_says_so(tmp_path):
    HYBRID["qwen3_5"](tmp_path, linear_key_head_dim=512, linear_value_head_dim=512)
    command = ("generate", "-m", tmp_path, "--load-format", "dummy", "-p", "a" * 100, "-n", 5)
    command += ("--n", 40, "--max-num-seqs", 40, "--seed", 1, "--temperature", 1, "--json")
    tight = launch(*command, "--threads", 1, launcher=("prlimit", f"--data={500 << 20}"))
    assert tight.returncode == 0, tight.stderr
    assert 1 <= int(re.search(r"--max-num-seqs is lowered from 40 to (\d+)", tight.stderr)[1]) < 40
    assert tight.stdout == launch(*command).stdout


def test_the_plan_counts_states_and_snapshots():
    (facts,) = run_json("inspect", "-m", "qwen3.5-27b", "--load-format", "dummy")
    # The 48 layers have 48 matrices of 128 by 128 each, and a little more.
    matrices = 48 * 48 * 128 * 128 * 4
    assert matrices < facts["delta_nets"]["state_bytes"] < 1.1 * matrices
    command = ("plan", "serve", "-m", "qwen3.5-27b", "--device", "h100-sxm", "--input-len", 1000)
    (few,), (many,) = run_json(*command, "--max-num-seqs", 4), run_json(*command)
    assert few["bytes_per_card"]["states"] == pytest.approx((4 + 16) * matrices, rel=0.2)
    assert many["running_sequences"] * matrices < many["bytes_per_card"]["states"]
    assert many["peak_memory_bytes"] <= 80 << 30
