"""Beam search against transformers'."""

import json

import program
import pytest
import torch
import transformers
from program import SIMULATED, refusal, run_json
from reference import TOKENS, edit_json, tiny_llama

PROMPT = "<|im_start|>user\nName the capital of France.<|im_end|>\n<|im_start|>assistant\n"


def beams_of(model, prompt, width, penalty, length, **options):
    output = model.generate(
        torch.tensor([prompt]),
        do_sample=False,
        num_beams=width,
        num_return_sequences=width,
        length_penalty=penalty,
        max_new_tokens=length,
        return_dict_in_generate=True,
        output_scores=True,
        **options,
    )
    sizes = (output.beam_indices >= 0).sum(1)
    beams = [
        ids[len(prompt) :][:size].tolist()
        for ids, size in zip(output.sequences, sizes, strict=True)
    ]
    return beams, (output.sequences_scores * sizes**penalty).tolist()


def our_beams(folder, prompt, width, penalty, length, *flags):
    replies = run_json(
        *(
            "generate",
            "-m",
            folder,
            "--input-file",
            "/dev/stdin",
            "--dtype",
            "float32",
            "-n",
            length,
        ),
        *("--beam-width", width, "--n", width, "--length-penalty", penalty, *flags),
        stdin=json.dumps({"prompt_token_ids": prompt}),
    )
    return [reply["token_ids"] for reply in replies], [
        reply["cumulative_logprob"] for reply in replies
    ]


@pytest.fixture(scope="module")
def real_llama(real_model):
    return transformers.AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)


@pytest.mark.parametrize("penalty", [0.0, 1.5])
@pytest.mark.parametrize("width", [2, 4])
def test_the_real_models_beams(real_model, real_llama, width, penalty):
    prompt = transformers.AutoTokenizer.from_pretrained(real_model).encode(PROMPT)
    theirs = beams_of(real_llama, prompt, width, penalty, 16)
    ours = our_beams(real_model, prompt, width, penalty, 16)
    assert ours == (theirs[0], pytest.approx(theirs[1], abs=1e-3))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """So many tokens end a reply that beams finish at all lengths."""
    folder = tmp_path_factory.mktemp("beams")
    model = tiny_llama(eos_token_id=list(range(0, 211, 20)))
    model.save_pretrained(folder)
    edit_json(folder / "generation_config.json", do_sample=False)
    return folder, model


@pytest.mark.parametrize("penalty", [-0.5, 1.0, 2.0])
@pytest.mark.parametrize("early", [True, False, "never"])
def test_searches_end_when_transformers_do(tiny, early, penalty):
    folder, model = tiny
    for prompt in (TOKENS[:5], TOKENS[5:30]):
        ours = our_beams(folder, prompt, 3, penalty, 30, "--early-stopping", str(early).lower())
        assert ours[0] == beams_of(model, prompt, 3, penalty, 30, early_stopping=early)[0]


def test_rules_act_on_log_probabilities(tiny):
    folder, model = tiny
    ours = our_beams(folder, TOKENS[:9], 4, 1, 20, "--min-tokens", 6, "--repetition-penalty", 1.5)
    assert (
        ours[0]
        == beams_of(model, TOKENS[:9], 4, 1, 20, min_new_tokens=6, repetition_penalty=1.5)[0]
    )


def test_ranks_a_small_cache_and_the_card_find_the_same_beams(tiny, monkeypatch):
    search = (tiny[0], TOKENS[:13], 3, 1, 8, "--ignore-eos")
    beams, totals = our_beams(*search)
    assert our_beams(*search, "--tp", 2)[0] == beams
    assert our_beams(*search, "--num-gpu-blocks-override", 7, "--block-size", 3) == (beams, totals)
    on_cpu = our_beams(*search, "--dtype", "float16", "--kv-cache-dtype", "int8")
    assert on_cpu == our_beams(
        *search, "--dtype", "float16", "--kv-cache-dtype", "int8", "--block-size", 1
    )
    monkeypatch.setattr(program, "PROGRAM", SIMULATED)
    assert our_beams(*search, "--dtype", "float16", "--device", "cuda") == (
        beams,
        pytest.approx(totals, abs=0.05),
    )


def test_both_apis_give_the_beams_best_first(real):
    fields = {
        "use_beam_search": True,
        "n": 3,
        "length_penalty": 0,
        "early_stopping": True,
        "min_tokens": 1,
    }
    choices = real.post("/v1/completions", prompt="The sky is", max_tokens=6, **fields)["choices"]
    totals = [choice["cumulative_logprob"] for choice in choices]
    assert totals == sorted(set(totals), reverse=True)
    triton = real.post(
        "/v2/models/ensemble/generate",
        text_input="The sky is",
        max_tokens=6,
        beam_width=3,
        return_log_probs=True,
    )
    assert triton["text_output"] == ["The sky is" + choice["text"] for choice in choices]
    assert triton["cum_log_probs"] == pytest.approx(totals)
    best = real.post(
        "/v1/completions", prompt="The sky is", max_tokens=6, **fields | {"n": 1, "best_of": 3}
    )
    assert best["choices"] == choices[:1]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (("--beam-width", 65), "64"),
        (("--beam-width", 2, "--n", 3), "beam width"),
        (("--length-penalty", 2), "--beam-width"),
        (("--beam-width", 2, "--top-p", 0.5), "does not sample"),
    ],
)
def test_bad_flags_are_refused(tiny, flags, named):
    assert named in refusal("generate", "-m", tiny[0], "-p", "a", *flags)
