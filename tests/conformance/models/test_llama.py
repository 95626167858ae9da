import shutil

import pytest
import torch
from program import refusal, run_json
from reference import (
    TOKENS,
    assert_matches,
    distance,
    edit_json,
    our_logprobs,
    reference_logprobs,
    tiny_llama,
)
from safetensors.torch import load_file, save_file

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SHORTER = {"original_max_position_embeddings": 64}
YARN = {"rope_type": "yarn", "factor": 4.0, **SHORTER}


def rope(**parameters):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0} | parameters}


CONFIGS = {
    "plain": rope(),
    "linear": rope(rope_type="linear", factor=4.0),
    "llama3": rope(**LLAMA3, **SHORTER),
    "yarn": rope(**YARN),
    "yarn with settings": rope(
        **YARN, beta_fast=8, beta_slow=2, truncate=False, attention_factor=1.3
    ),
    "one head a group": {"num_key_value_heads": 6},
    "one group": {"num_key_value_heads": 1},
    "head size of its own": {"head_dim": 20},
    "tied": {"tie_word_embeddings": True},
    "biases": {"attention_bias": True, "mlp_bias": True},
}


@pytest.fixture
def saved(tmp_path):
    def save(model, **options):
        model.save_pretrained(tmp_path, **options)
        return tmp_path

    return save


@pytest.mark.parametrize("name", CONFIGS)
def test_matches_transformers(saved, name):
    model = tiny_llama(**CONFIGS[name])
    assert_matches(saved(model), model)


def test_dynamic_rope_uses_the_base_of_the_longest_sequence(saved):
    model = tiny_llama(**rope(rope_type="dynamic", factor=2.0))
    # transformers reaches that base when a sequence has the longest length.
    longest = reference_logprobs(model, (TOKENS * 4)[:512])
    ours = our_logprobs(saved(model), "--dtype", "float32")
    assert distance(ours, longest[: len(ours)]) < 1e-3


@pytest.mark.parametrize("key", ["type", "rope_type"])
def test_older_spellings_of_a_scaling_give_the_same_bits(saved, key):
    folder = saved(tiny_llama(**CONFIGS["linear"]))
    expected = our_logprobs(folder)
    scaling = {key: "linear", "factor": 4}
    edit_json(folder / "config.json", "rope_parameters", rope_theta=500, rope_scaling=scaling)
    assert distance(our_logprobs(folder), expected) == 0


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sharded_16_bit_weights(saved, dtype):
    model = tiny_llama()
    for weight in model.parameters():
        weight.data = weight.data.to(dtype)
    folder = saved(model, max_shard_size="40KB")
    assert len(list(folder.glob("*.safetensors"))) > 2
    assert_matches(folder, model.float())
    assert distance(our_logprobs(folder), reference_logprobs(model)) < 0.05


def test_a_stored_copy_of_a_tied_head_changes_nothing(saved):
    folder = saved(tiny_llama(tie_word_embeddings=True))
    expected = our_logprobs(folder)
    tensors = {name: t.clone() for name, t in load_file(folder / "model.safetensors").items()}
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    save_file(tensors, folder / "model.safetensors")
    assert distance(our_logprobs(folder), expected) == 0


@pytest.mark.parametrize("end", [7, 9])
def test_either_configs_end_token_ends_a_reply(saved, real_model, end):
    folder = saved(tiny_llama(eos_token_id=7))
    edit_json(folder / "generation_config.json", eos_token_id=[7, 9])
    shutil.copy(real_model / "tokenizer.json", folder)
    (reply,) = run_json("generate", "-m", folder, "-p", "a", "--logit-bias", f"{end}=100")
    assert (reply["token_ids"], reply["text"], reply["finish_reason"]) == ([end], "", "stop")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model_type": "mamba", "architectures": ["MambaForCausalLM"]}, "mamba"),
        (rope(rope_type="longrope", factor=2), "short_factor"),
        (rope(rope_type="ntk_yarn", factor=2), "ntk_yarn"),
        ({"hidden_act": "relu"}, "relu"),
        ({"hidden_act": "\x1b[2J"}, '" [2J"'),
        ({"hidden_size": 96}, "shape"),
        ({"num_hidden_layers": 3}, "model.layers.2"),
        ({"num_key_value_heads": 4}, "heads"),
        ({"vocab_size": -1}, "vocab_size"),
        ({"intermediate_size": "large"}, "intermediate_size"),
    ],
)
def test_a_wrong_config_is_refused_by_name(saved, change, named):
    folder = saved(tiny_llama())
    edit_json(folder / "config.json", **change)
    assert named in refusal("generate", "-m", folder, "-p", "a")


def test_an_unknown_tensor_type_is_refused_by_name(saved):
    assert "F64" in refusal("inspect", "-m", saved(tiny_llama().double()))
