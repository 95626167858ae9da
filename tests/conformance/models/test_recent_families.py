"""Gemma, Phi, Granite, SmolLM3 and Ministral 3, as they are published."""

import json
import shutil
import subprocess
import sys

import pytest
import transformers
from adapters import adapted
from family_tokenizers import gemma
from program import refusal, run, run_json
from recent_families import LONGROPE_CONTEXT, RECENT, RECENT_VARIANTS, use_old_spelling
from reference import (
    TOKENS,
    assert_matches,
    distance,
    edit_json,
    our_logprobs,
    reference_logprobs,
)
from trained_tokenizers import VOCABULARY, save_sentencepiece

FLOAT32 = ("--dtype", "float32")


@pytest.mark.parametrize("name", RECENT)
def test_the_older_spelling_of_its_config(tmp_path, name):
    model = RECENT[name](tmp_path)
    use_old_spelling(tmp_path)
    reread = type(model).from_pretrained(tmp_path)
    assert distance(reference_logprobs(reread), reference_logprobs(model)) < 1e-4
    assert_matches(tmp_path, model)


def save_with_a_tokenizer_that_llama_cpp_knows(name, folder, real_model):
    if name.startswith(("gemma", "phi3")):
        model = RECENT[name](folder, vocab_size=VOCABULARY)
        (gemma if name.startswith("gemma") else save_sentencepiece)(folder)
        return model
    model = RECENT[name](folder, vocab_size=49152)
    for file in real_model.glob("tokenizer*"):
        shutil.copy(file, folder)
    return model


@pytest.mark.parametrize("name", RECENT)
def test_llama_cpps_converter_gives_the_folders_logits(
    tmp_path, name, llama_cpp_source, real_model
):
    folder, file = tmp_path / "folder", tmp_path / "model.gguf"
    model = save_with_a_tokenizer_that_llama_cpp_knows(name, folder, real_model)
    converter = (sys.executable, llama_cpp_source / "convert_hf_to_gguf.py")
    result = subprocess.run(
        [*converter, folder, "--outtype", "f32", "--outfile", file], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    largest = distance(our_logprobs(file, *FLOAT32), our_logprobs(folder, *FLOAT32))
    print("largest difference:", largest)
    assert largest < 1e-4
    assert_matches(file, adapted(model, tmp_path / "lora"), "--lora", tmp_path / "lora")


@pytest.mark.parametrize("name", [name for name in RECENT_VARIANTS if "tower" not in name])
def test_what_gguf_cannot_hold_is_refused(tmp_path, name):
    RECENT_VARIANTS[name](tmp_path / "folder")
    command = ("convert", "-m", tmp_path / "folder", "--quantization", "F32")
    assert "GGUF cannot hold" in refusal(*command, "-o", tmp_path / "m.gguf")


def test_longropes_factors_follow_the_context_at_load(tmp_path):
    model = RECENT["phi4-mini"](tmp_path / "folder")
    run("convert", "-m", tmp_path / "folder", "--quantization", "F32", "-o", tmp_path / "m.gguf")
    short = TOKENS[: LONGROPE_CONTEXT - 2]
    with_short_factors = reference_logprobs(model, short)
    with_long_factors = reference_logprobs(model)[: len(short) - 1]
    assert distance(with_short_factors, with_long_factors) > 0.1
    for path in (tmp_path / "folder", tmp_path / "m.gguf"):
        for flags, expected in [
            ((), with_long_factors),
            (("-c", LONGROPE_CONTEXT + 1), with_long_factors),
            (("-c", LONGROPE_CONTEXT), with_short_factors),
            (("-c", LONGROPE_CONTEXT, "--tp", 2), with_short_factors),
        ]:
            assert distance(our_logprobs(path, *FLOAT32, *flags, tokens=short), expected) < 1e-3


@pytest.mark.parametrize("factors", [[1.0], [1, 1, 0], None], ids=str)
def test_bad_longrope_factors_are_refused_by_name(tmp_path, factors):
    model = RECENT["phi4-mini"](tmp_path)
    rope = model.config.rope_parameters | {"long_factor": factors}
    edit_json(tmp_path / "config.json", rope_parameters=rope)
    assert "long_factor" in refusal("inspect", "-m", tmp_path)


def test_gemma_3_4bs_config_leaves_most_to_its_class(tmp_path):
    text = {
        "model_type": "gemma3_text",
        "hidden_size": 2560,
        "intermediate_size": 10240,
        "num_hidden_layers": 34,
        "rope_scaling": {"factor": 8.0, "rope_type": "linear"},
        "sliding_window": 1024,
    }
    config = {"model_type": "gemma3", "text_config": text, "torch_dtype": "bfloat16"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    theirs = transformers.AutoConfig.from_pretrained(tmp_path).text_config
    (ours,), (shape,) = (
        run_json("inspect", "-m", model, "--load-format", "dummy")
        for model in (tmp_path, "gemma3-4b")
    )
    assert ours | {"path": None} == shape
    assert (ours["heads"], ours["kv_heads"], ours["head_size"], ours["vocabulary"]) == (
        theirs.num_attention_heads,
        theirs.num_key_value_heads,
        theirs.head_dim,
        theirs.vocab_size,
    )
    assert ours["context"] == theirs.max_position_embeddings
    assert ours["sliding_layers"] == theirs.layer_types.count("sliding_attention")
