import pytest
import torch
from program import REAL_MODEL, run, run_json
from reference import SAMPLES, our_logprobs, reference_logprobs
from transformers import AutoModelForCausalLM, AutoTokenizer

(MACHINE,) = run_json("inspect")
VECTOR_PATHS = MACHINE["devices"]["cpu"]["usable_isas"][1:]


@pytest.fixture(scope="module")
def model(real_model):
    return AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)


@pytest.fixture(scope="module")
def tokenizer(real_model):
    return AutoTokenizer.from_pretrained(real_model)


@pytest.fixture(scope="module")
def scored(model, tokenizer):
    tokens = tokenizer.encode("\n".join(SAMPLES.values()))
    assert len(tokens) > 1000
    return tokens, reference_logprobs(model, tokens)


# The largest and the mean error. avx512-bf16 rounds the inputs of products as well as the cache.
BOUNDS = {("--dtype", "float32"): (1e-3, 2e-5)} | {
    ("--isa", path): (0.25, 0.016 if path == "avx512-bf16" else 0.008) for path in VECTOR_PATHS
}


@pytest.mark.parametrize("flags", BOUNDS, ids=" ".join)
def test_logprobs_match_transformers(real_model, scored, flags):
    tokens, expected = scored
    errors = abs(our_logprobs(real_model, *flags, tokens=tokens) - expected)
    print("largest difference:", errors.max(), "mean:", errors.mean())
    largest, mean = BOUNDS[flags]
    assert errors.max() < largest
    assert errors.mean() < mean


@pytest.mark.parametrize("penalty", [1.0, 1.3])
def test_greedy_text_matches_transformers(model, tokenizer, penalty):
    prompt = "The three longest rivers in the world are"
    tokens = tokenizer(prompt, return_tensors="pt")
    written = model.generate(**tokens, max_new_tokens=24, repetition_penalty=penalty)[0]
    flags = ("-n", 24, "--dtype", "float32", "--repetition-penalty", penalty)
    ours = run("generate", "-m", REAL_MODEL, "-p", prompt, *flags)
    assert prompt + ours == tokenizer.decode(written, skip_special_tokens=True) + "\n"
