"""Each key of config.json gives what it gives in transformers, or is refused by name."""

import dataclasses
import json
import random

import numpy as np
import pytest
import torch
import transformers
from families import FAMILIES, VARIANTS, like_bloom, like_llama
from gguf_files import Type, write_llama
from program import launch, refusal, run, run_json
from reference import (
    TOKENS,
    assert_matches,
    distance,
    edit_json,
    our_logprobs,
    reference_logprobs,
    tiny_llama,
)
from sparse_families import SPARSE

SHORT = TOKENS[:40]
DROPPED = object()
SLIDING, FULL = "sliding_attention", "full_attention"
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
WINDOW = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}

# The windows are in use and RoPE is scaled, so that their keys have something to change.
MODELS = {
    "llama": lambda folder: like_llama("llama", folder, rope_parameters=dict(YARN)),
    "mistral": lambda folder: like_llama("mistral", folder, sliding_window=9),
    "qwen2": lambda folder: like_llama("qwen2", folder, tie_word_embeddings=True, **WINDOW),
    "qwen3": lambda folder: like_llama("qwen3", folder, head_dim=20, **WINDOW),
    "glm": FAMILIES["glm"],
    "glm4": FAMILIES["glm4"],
    "bloom": lambda folder: like_bloom("bloom", folder, pretraining_tp=2),
    "falcon": FAMILIES["falcon 7B"],
    "falcon 40B": FAMILIES["falcon 40B"],
    "falcon in series": VARIANTS["falcon in series"],
    "gemma2": FAMILIES["gemma2"],
    "gemma3": lambda folder: FAMILIES["gemma3"](
        folder, num_hidden_layers=2, layer_types=[SLIDING, FULL]
    ),
    "phi3": FAMILIES["phi3"],
    "phi4-mini": FAMILIES["phi4-mini"],
    "granite": FAMILIES["granite"],
    "smollm3": lambda folder: FAMILIES["smollm3"](
        folder,
        num_hidden_layers=2,
        no_rope_layers=[1, 0],
        use_sliding_window=True,
        sliding_window=9,
    ),
    "ministral3": FAMILIES["ministral3"],
    "granitemoe": SPARSE["granitemoe"],
    "qwen2_moe": lambda folder: SPARSE["qwen2_moe"](folder, **WINDOW),
    "qwen3_moe": SPARSE["qwen3_moe"],
    "mixtral": SPARSE["mixtral"],
    "gpt_oss": SPARSE["gpt_oss"],
    "glm4_moe": lambda folder: SPARSE["glm4_moe in groups"](folder, num_hidden_layers=2),
    "gemma4": lambda folder: SPARSE["gemma4 sparse"](
        folder, num_hidden_layers=2, layer_types=[SLIDING, FULL]
    ),
}

# For the keys that are not plain numbers or switches.
VALUES = {
    "activation": ["relu", "gelu_new"],
    "attn_logit_softcapping": [0.5, None, DROPPED],
    "final_logit_softcapping": [0.5, None, DROPPED],
    "architectures": [["OtherForCausalLM"]],
    "dtype": ["bfloat16"],
    "hidden_act": ["gelu", "swish"],
    "hidden_activation": ["gelu", "gelu_new", "silu"],
    "id2label": [{"0": "a"}],
    "label2id": [{"a": 0}],
    "layer_types": [[SLIDING, FULL], [FULL, FULL], DROPPED],
    "mlp_only_layers": [[1], [7]],
    "no_rope_layers": [[0, 1], DROPPED],
    "num_ln_in_parallel_attn": [1, 2],
    "problem_type": ["regression"],
    "rope_parameters": [
        {"rope_type": "default", "rope_theta": 300.0},
        {"rope_type": "linear", "factor": 3.0},
        {"rope_type": "default", "partial_rotary_factor": 0.34},
        DROPPED,
    ],
    "sliding_window": [5, None, DROPPED],
    "transformers_version": ["4.0.0"],
}

# transformers reads these too, though no field of the config class declares them.
UNDECLARED = {
    "_name_or_path": ["other"],
    "attention_chunk_size": [8],
    "head_dim": [6],
    "is_causal": [False],
    "layer_types": [[SLIDING, FULL], [FULL, FULL]],
    "n_embed": [36],
    "num_attention_heads": [3],
    "num_hidden_layers": [1],
    "original_max_position_embeddings": [16],
    "partial_rotary_factor": [0.34],
    "per_layer_config": [{"1": {"rms_norm_eps": 0.1}}],
    "rope_local_base_freq": [90.0],
    "rope_scaling": [{}, {"type": "linear", "factor": 2.0}],
    "rope_theta": [700.0],
    "sliding_window": [5],
    "sliding_window_pattern": [1],
    "torch_dtype": ["float16"],
}

# chaski refuses these even where transformers passes over them, because other engines do not.
FOLLOWED_ELSEWHERE = {
    "attention_chunk_size",
    "attn_logit_softcapping",
    "layer_types",
    "partial_rotary_factor",
    "per_layer_config",
    "rope_parameters",
    "use_bidirectional_attention",
}

# A change may make another key wrong, and then the refusal names that.
DEPENDENT = ("heads", "layer_types", "partial_rotary_factor")


def other_values(field, value, rng):
    if field.name in VALUES:
        return VALUES[field.name]
    if "Literal" in str(field.type) and field.name == "use_bidirectional_attention":
        return ["all", "vision"]
    if "bool" in str(field.type):
        return [not value]
    if isinstance(value, float):
        return [rng.uniform(0.01, 0.3)]
    assert "int" in str(field.type), f"give {field.name} some values"
    if not isinstance(value, int) or value < 2:
        return [rng.randint(2, 9)]
    divisors = [divisor for divisor in range(2, value + 1) if value % divisor == 0]
    return [value // rng.choice(divisors[:2])]


def value_of(config, key):
    """Reading an attribute that differs by layer would raise an error."""
    values = config.to_dict()
    return values[key] if key in values else getattr(config, key)


def changes_of(config, rng):
    fields = dataclasses.fields(config)
    for field in fields:
        for value in other_values(field, value_of(config, field.name), rng):
            yield field.name, value
    for key in sorted(UNDECLARED.keys() - {field.name for field in fields}):
        yield from ((key, value) for value in UNDECLARED[key])


def transformers_logprobs(folder):
    """None if transformers cannot run the folder, or would make up weights for it."""
    try:
        model, loading = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, experts_implementation="eager"
        )
        model.config.return_dict = True
        return None if loading["missing_keys"] else reference_logprobs(model, SHORT)
    except Exception:
        return None


def try_logprobs(folder):
    """The log-probabilities, or else the message of the refusal."""
    result = launch(
        *("generate", "-m", folder, "--input-file", "/dev/stdin", "-n", 0, "--logprobs", "--json"),
        *("--dtype", "float32", "--threads", 1),
        stdin=json.dumps({"prompt_token_ids": SHORT}),
    )
    assert result.returncode in (0, 1), result.stderr
    assert "internal error" not in result.stderr
    if result.returncode == 1:
        return result.stderr
    return np.array(json.loads(result.stdout)["prompt_logprobs"][1:])


@pytest.mark.parametrize("name", MODELS)
def test_one_changed_key_matches_transformers_or_is_refused(tmp_path, name):
    model = MODELS[name](tmp_path)
    original = json.loads((tmp_path / "config.json").read_text())
    unchanged = reference_logprobs(model, SHORT)
    wrong, followed = [], []
    for key, value in changes_of(model.config, random.Random(name)):
        config = {k: v for k, v in (original | {key: value}).items() if v is not DROPPED}
        (tmp_path / "config.json").write_text(json.dumps(config))
        ours = try_logprobs(tmp_path)
        if isinstance(ours, str) and "tensor" in ours:
            continue
        theirs = transformers_logprobs(tmp_path)
        is_inert = theirs is not None and distance(theirs, unchanged) < 1e-5
        if isinstance(ours, str):
            is_named = any(word in ours for word in (key, *DEPENDENT))
            # A count of experts that contradicts the family's own is refused.
            is_contradiction = "disagrees" in ours and "num_local_experts" in original
            if not is_named or (
                is_inert and key not in FOLLOWED_ELSEWHERE and not is_contradiction
            ):
                wrong.append((key, value, ours))
        elif (error := distance(ours, unchanged if theirs is None else theirs)) > 1e-3:
            wrong.append((key, value, error, theirs is None))
        elif theirs is not None and not is_inert:
            followed.append(key)
    assert wrong == [], "\n".join(map(str, wrong))
    assert len(set(followed)) >= 2, followed


@pytest.mark.parametrize(
    "change",
    [
        {"rope_parameters": YARN | {"factor": None}},
        {"rope_parameters": YARN | {"beta_fast": 0, "truncate": None}},
        {"rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 0.5}},
        {"rope_parameters": YARN | {"attn_factor": 0.878, "finetuned": True}},
        {"rope_parameters": LLAMA3, "original_max_position_embeddings": 16},
        {"rope_parameters": YARN, "rope_scaling": {}},
        {"rope_scaling": YARN | {"rope_theta": 500.0}},
    ],
    ids=str,
)
def test_keys_inside_the_scaling_match_transformers(tmp_path, change):
    tiny_llama().save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", **change)
    assert_matches(tmp_path, transformers.AutoModelForCausalLM.from_pretrained(tmp_path))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"rope_parameters": YARN | {"alpha": 1000.0}}, "alpha"),
        ({"rope_parameters": {"rope_theta": 500.0}, "rope_scaling": YARN}, "rope_theta"),
        ({"rope_parameters": LLAMA3 | {"high_freq_factor": 0.5}}, "high_freq_factor"),
        ({"transformers_weights": "other.safetensors"}, "transformers_weights"),
    ],
    ids=str,
)
def test_what_would_be_misread_is_refused_by_name(tmp_path, change, named):
    tiny_llama().save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", **change)
    assert named in refusal("inspect", "-m", tmp_path)


@pytest.mark.parametrize("model_type", ["mistral", "ministral"])
def test_mistrals_layer_types_choose_the_layers_with_a_window(tmp_path, model_type):
    sizes = {"head_dim": 12, "sliding_window": 21, "layer_types": [FULL, SLIDING]}
    model = like_llama("ministral", tmp_path, **sizes)
    edit_json(tmp_path / "config.json", model_type=model_type)
    assert_matches(tmp_path, model)


def test_stray_keys_of_published_configs_change_nothing(tmp_path):
    model = tiny_llama()
    model.save_pretrained(tmp_path)
    strays = {
        "is_llama_config": True,
        "rope_interleaved": False,
        "transformers.js_config": {"kv_cache_dtype": {"q4f16": "float16"}},
        "unsloth_fixed": True,
        "unsloth_version": "2024.9",
        "use_mrope": False,
        "gradient_checkpointing": True,
        "sliding_window": None,
        "rope_scaling": None,
        "partial_rotary_factor": 1.0,
        "layer_types": [FULL, FULL],
        "tokenizer_class": "LlamaTokenizer",
        "auto_map": {"AutoTokenizer": ["tokenization_yi.YiTokenizer", None]},
    }
    edit_json(tmp_path / "config.json", **strays)
    assert_matches(tmp_path, model)


@pytest.mark.parametrize(
    ("overrides", "rope"),
    [
        ({"rope_scaling": YARN}, YARN | {"rope_theta": 500.0}),
        ({"rope_parameters": YARN}, YARN | {"rope_theta": 500.0}),
        ({"rope_theta": 90.0}, {"rope_type": "default", "rope_theta": 90.0}),
    ],
    ids=str,
)
def test_overrides_win_over_any_spelling_and_keep_the_rest(tmp_path, overrides, rope):
    tiny_llama(rope_parameters={"rope_type": "default", "rope_theta": 500.0}).save_pretrained(
        tmp_path
    )
    model = tiny_llama(rope_parameters=dict(rope))
    assert_matches(tmp_path, model, "--hf-overrides", json.dumps(overrides))


def test_overrides_reach_ranks_and_converted_folders(tmp_path):
    tiny_llama().save_pretrained(tmp_path / "source")
    flags = ("--hf-overrides", '{"rms_norm_eps": 0.01}')
    assert_matches(tmp_path / "source", tiny_llama(rms_norm_eps=0.01), "--tp", 2, *flags)
    output = ("--quantization", "fp8", "-o", tmp_path / "fp8")
    run("convert", "-m", tmp_path / "source", *output, *flags)
    assert json.loads((tmp_path / "fp8/config.json").read_text())["rms_norm_eps"] == 0.01


def test_overrides_of_a_gguf_are_its_own_keys(tmp_path):
    path = tmp_path / "m.gguf"
    write_llama(path, [Type.F32])
    flags = ("--hf-overrides", '{"llama.context_length": 99}')
    assert run_json("inspect", "-m", path, *flags)[0]["context"] == 99
    assert distance(our_logprobs(path, "--hf-overrides", "{}"), our_logprobs(path)) == 0
    for text, named in [('{"rope_theta": 5}', "rope_theta"), ("[1]", "object"), ("{", "JSON")]:
        assert named in refusal("inspect", "-m", path, "--hf-overrides", text)
