"""Tiny checkpoints written by transformers, and log-probabilities from both sides."""

import json
from pathlib import Path

import numpy as np
import torch
import transformers
from program import run_json

SAMPLES = {path.stem: path.read_text() for path in sorted(Path(__file__).parent.glob("samples/*"))}
TOKENS = np.random.default_rng(0).integers(0, 200, 150).tolist()

# No size is a multiple of a vector's lanes.
AWKWARD = {
    "vocab_size": 211,
    "hidden_size": 72,
    "intermediate_size": 107,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}


def randomise(model):
    """Gives every weight, norm and bias a size at which a mistake shows."""
    torch.manual_seed(0)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            is_scale = weight.ndim == 1 and name.endswith("weight")
            weight.normal_(
                1 if is_scale else 0, 0.2 if weight.ndim == 1 else weight.shape[1] ** -0.5
            )
    return model.eval()


def tiny_llama(**config):
    return randomise(transformers.LlamaForCausalLM(transformers.LlamaConfig(**AWKWARD | config)))


def edit_json(path, *dropped, **changed):
    kept = {key: value for key, value in json.loads(path.read_text()).items() if key not in dropped}
    path.write_text(json.dumps(kept | changed))


def reference_logprobs(model, tokens=TOKENS):
    with torch.no_grad():
        logits = model(torch.tensor([tokens])).logits[0, :-1].double()
    return logits.log_softmax(-1)[range(len(tokens) - 1), tokens[1:]].numpy()


def our_logprobs(model, *flags, tokens=TOKENS):
    (reply,) = run_json(
        *("generate", "-m", model, "--input-file", "/dev/stdin", "-n", 0, "--logprobs", *flags),
        stdin=json.dumps({"prompt_token_ids": tokens}),
    )
    assert reply["prompt_logprobs"][0] is None
    return np.array(reply["prompt_logprobs"][1:])


def distance(ours, theirs):
    assert ours.shape == theirs.shape
    return np.abs(ours - theirs).max()


def assert_matches(path, model, *flags):
    ours = our_logprobs(path, "--dtype", "float32", *flags)
    assert distance(ours, reference_logprobs(model)) < 1e-3
