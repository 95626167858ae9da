"""Qwen's hybrids and their draft heads, against transformers and llama.cpp."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from adapters import adapted
from hybrid_families import HYBRID, HYBRID_VARIANTS, QWEN4, add_draft_head
from program import PROGRAM, refusal, run, run_json
from reference import TOKENS, assert_matches, distance, edit_json, our_logprobs, reference_logprobs
from sparse_families import SPARSE, use_published_spelling
from test_sparse_families import CONVERTER, FLOAT32, edit_tensors

ALL = HYBRID | QWEN4 | HYBRID_VARIANTS
MIXERS = r".*layers\.\d+\.(self_attn\.[qkvo]_proj|linear_attn\.(in_proj_\w+|out_proj))"
# transformers gives any vocabulary Qwen3.5's pre-tokenizer, a pair unknown to the converter.
ANY_VOCABULARY = """
import conversion.base
conversion.base.TextModel.get_vocab_base_pre = lambda *_: "qwen35"
"""
# It has the end token, behind which n-grams start again.
WITH_END_TOKENS = [*TOKENS[:40], 2, *TOKENS[40:70], 2, 2, *TOKENS[70:]]


@pytest.mark.parametrize("name", ALL)
def test_a_folder_matches_transformers(tmp_path, name):
    expected = reference_logprobs(ALL[name](tmp_path), WITH_END_TOKENS)
    largest = distance(our_logprobs(tmp_path, *FLOAT32, tokens=WITH_END_TOKENS), expected)
    print("largest difference:", largest)
    assert largest < 1e-3
    use_published_spelling(tmp_path)
    flags = (*FLOAT32, "--tp", 2, "--max-num-batched-tokens", 7)
    assert distance(our_logprobs(tmp_path, *flags, tokens=WITH_END_TOKENS), expected) < 1e-3


def test_the_attention_budget_matters_in_these_tests(tmp_path):
    QWEN4["qwen4"](tmp_path)
    sparse = our_logprobs(tmp_path, *FLOAT32)
    dense = our_logprobs(tmp_path, *FLOAT32, "--hf-overrides", '{"indexer_budget": 2048}')
    assert (sparse[:27] == dense[:27]).all()
    assert distance(sparse, dense) > 0.1


@pytest.mark.parametrize("name", ["qwen3_5", "qwen4_moe"])
def test_every_kernel_path_matches_transformers(tmp_path, name):
    model = ALL[name](tmp_path)
    for isa in run_json("inspect")[0]["devices"]["cpu"]["usable_isas"]:
        assert_matches(tmp_path, model, "--isa", isa)


@pytest.mark.parametrize(
    "flags", [(), ("--kv-cache-dtype", "int8"), ("--quantization", "w8a16")], ids=str
)
def test_rounded_types_stay_close(tmp_path, flags):
    expected = reference_logprobs(QWEN4["qwen4"](tmp_path))
    # Rounding may tip the choice of a run, so only the typical token is close.
    assert np.median(np.abs(our_logprobs(tmp_path, "--dtype", "float16", *flags) - expected)) < 0.05


@pytest.mark.parametrize(
    ("make", "targets"),
    [
        (HYBRID["qwen3_5"], ["q_proj", "k_proj", "v_proj", "o_proj"]),
        (HYBRID["qwen3_5"], ["in_proj_qkv", "out_proj"]),
        (SPARSE["gemma4 small"], ["k_proj", "v_proj"]),
    ],
    ids=["attention", "delta nets", "layers with their own KV cache"],
)
def test_an_adapter_on_projections_that_only_some_layers_have(tmp_path, make, targets):
    tuned = adapted(make(tmp_path / "folder"), tmp_path / "lora", target_modules=targets)
    assert_matches(tmp_path / "folder", tuned, "--lora", tmp_path / "lora")


@pytest.mark.parametrize("name", [*HYBRID, "qwen4_moe"])
def test_an_adapter_on_attention_and_delta_nets(tmp_path, name):
    folder, lora = tmp_path / "folder", tmp_path / "lora"
    model = ALL[name](folder)
    modules = [path for path, _ in model.named_modules() if re.fullmatch(MIXERS, path)]
    tuned = adapted(model, lora, target_modules=modules)
    assert_matches(folder, tuned, "--lora", lora, "--tp", 2)
    run("convert", "-m", folder, "--lora", lora, "-o", tmp_path / "merged")
    assert_matches(tmp_path / "merged", tuned)
    if name in HYBRID:
        # Qwen3.5's value heads are in another order there, and in another on each rank.
        run("convert", "-m", folder, "--quantization", "F32", "-o", tmp_path / "m.gguf")
        assert_matches(tmp_path / "m.gguf", model)
        assert_matches(tmp_path / "m.gguf", tuned, "--lora", lora, "--tp", 2)


def our_guesses(model):
    command = [PROGRAM.parent / "tests/engine/print_guesses", model, *map(str, TOKENS[:45])]
    return [json.loads(line) for line in subprocess.check_output(command, text=True).splitlines()]


def their_guess(model, head, tokens, guesses):
    """A later guess takes the head's own hidden state in place of the model's."""
    base, inputs = model.get_decoder(), []
    is_mixed = hasattr(base, "hyper_connection_mixer")
    # Several streams are taken before they are mixed.
    ends = (
        (base.hyper_connection_mixer, head.layers[0].hyper_connection_mixer)
        if is_mixed
        else (base.norm, head.layers[0].post_norm)
    )
    hooks = [
        end.register_forward_hook(lambda _, args, out: inputs.append(args[0] if is_mixed else out))
        for end in ends
    ]
    with torch.no_grad():
        model(torch.tensor([tokens[:-1]]))
        hidden = inputs[-1]
        for count in range(len(guesses) + 1):
            ids = torch.tensor([tokens[1:] + guesses[:count]])
            logits = head(ids, hidden, None, torch.arange(1, ids.shape[1] + 1)[None], None)[1]
            hidden = torch.cat([hidden, inputs[-1][:, -1:]], 1)
    for hook in hooks:
        hook.remove()
    return logits[0, -1].numpy()


@pytest.mark.parametrize("name", ["qwen3_5", "qwen3_5_moe with a tower", "qwen3_next", "qwen4_moe"])
def test_the_draft_heads_logits_match_transformers(tmp_path, name):
    model = ALL[name](tmp_path)
    head = add_draft_head(model, tmp_path)
    ours = our_guesses(tmp_path)
    assert {len(guess["guesses"]) for guess in ours} == {0, 1}
    largest = max(
        distance(
            np.array(guess["logits"]), their_guess(model, head, guess["tokens"], guess["guesses"])
        )
        for guess in ours
    )
    print("largest difference:", largest)
    assert largest < 1e-3
    assert_matches(tmp_path, model)


def assert_guesses_alike(one, other):
    for ours, theirs in zip(our_guesses(one), our_guesses(other), strict=True):
        assert distance(np.array(ours["logits"]), np.array(theirs["logits"])) < 1e-4


def test_our_gguf_keeps_the_draft_head(tmp_path):
    add_draft_head(HYBRID["qwen3_5_moe"](tmp_path / "folder"), tmp_path / "folder")
    run("convert", "-m", tmp_path / "folder", "--quantization", "F32", "-o", tmp_path / "m.gguf")
    assert_guesses_alike(tmp_path / "m.gguf", tmp_path / "folder")


@pytest.mark.parametrize("name", HYBRID)
def test_llama_cpps_converter_gives_the_folders_logits(
    tmp_path, name, llama_cpp_source, real_model
):
    folder, file = tmp_path / "folder", tmp_path / "model.gguf"
    tokenizer = transformers.AutoTokenizer.from_pretrained(real_model)
    model = HYBRID[name](folder, vocab_size=len(tokenizer))
    tokenizer.save_pretrained(folder)
    add_draft_head(model, folder)
    use_published_spelling(folder)
    # The converter reads this key, and not the list that transformers makes of it.
    config = json.loads((folder / "config.json").read_text())
    config.get("text_config", config)["full_attention_interval"] = 2
    edit_json(folder / "config.json", **config)
    command = [
        sys.executable,
        "-c",
        ANY_VOCABULARY + CONVERTER,
        folder,
        "--outtype",
        "f32",
        "--outfile",
        file,
    ]
    result = subprocess.run(command, capture_output=True, text=True, cwd=llama_cpp_source)
    assert result.returncode == 0, result.stderr
    largest = distance(our_logprobs(file, *FLOAT32), our_logprobs(folder, *FLOAT32))
    print("largest difference:", largest)
    assert largest < 1e-4
    assert_guesses_alike(file, folder)


@pytest.mark.parametrize(
    "name", ["qwen4", "qwen3_5 that ends in a delta net", "qwen3_next with dense layers"]
)
def test_what_gguf_cannot_hold_is_refused(tmp_path, name):
    ALL[name](tmp_path / "folder")
    command = ("convert", "-m", tmp_path / "folder", "--quantization", "F32")
    assert "GGUF cannot hold" in refusal(*command, "-o", tmp_path / "m.gguf")


def test_a_gguf_of_qwen4_is_refused_by_name(tmp_path):
    HYBRID["qwen3_5"](tmp_path / "folder")
    run("convert", "-m", tmp_path / "folder", "--quantization", "F32", "-o", tmp_path / "m.gguf")
    overrides = json.dumps({"general.architecture": "qwen4exp"})
    message = refusal("inspect", "-m", tmp_path / "m.gguf", "--hf-overrides", overrides)
    assert 'GGUF files of "qwen4exp" are not supported' in message


@pytest.mark.parametrize(
    ("name", "change", "named"),
    [
        ("qwen3_5", {"linear_num_key_heads": 4}, "linear_num_key_heads"),
        ("qwen3_5", {"linear_conv_kernel_dim": 3}, "conv1d.weight has the shape"),
        ("qwen3_5", {"linear_value_head_dim": 1 << 20}, "more than chaski supports"),
        ("qwen3_5", {"layer_types": ["linear_attention"] * 4}, "at least one attention layer"),
        ("qwen3_5", {"layer_types": ["sliding_attention"] * 4}, "sliding_attention"),
        ("qwen3_5", {"attn_output_gate": False}, "attn_output_gate"),
        ("qwen3_5", {"output_gate_type": "sigmoid"}, "output_gate_type"),
        ("qwen3_5_moe", {"norm_topk_prob": False}, "norm_topk_prob"),
        ("qwen4_moe", {"indexer_budget": 26}, "indexer_budget"),
        ("qwen4_moe", {"indexer_kv_heads": 2}, "indexer_kv_heads"),
        ("qwen4_moe", {"ple_layer_ids": [0]}, "ple_layer_ids"),
        ("qwen4_moe", {"ple_layer_ids": [1]}, "layers.2.ple"),
        ("qwen4_moe", {"eos_token_id": None}, "eos_token_id"),
    ],
    ids=str,
)
def test_a_config_that_cannot_be_followed_is_refused_by_name(tmp_path, name, change, named):
    ALL[name](tmp_path)
    edit_json(tmp_path / "config.json", **change)
    assert named in refusal("inspect", "-m", tmp_path)


def test_a_missing_shard_of_the_ngram_table_is_refused(tmp_path):
    QWEN4["qwen4_moe"](tmp_path)
    shard = "model.layers.0.ple.ple_embedding.ngram_embedding.shard_3.weight"
    edit_tensors(tmp_path, lambda tensors: tensors.pop(shard))
    assert "check that no shard is missing" in refusal("inspect", "-m", tmp_path)


def test_blocks_must_hold_whole_runs_of_sparse_attention(tmp_path):
    QWEN4["qwen4"](tmp_path)
    command = ("generate", "-m", tmp_path, "--load-format", "dummy", "-p", "a")
    assert "--block-size should be a multiple of 4" in refusal(*command, "--block-size", 6)


@pytest.mark.parametrize("name", ["qwen3_5", "qwen3_next", "qwen4_moe"])
def test_inspect_counts_the_parameters_that_transformers_has(tmp_path, name):
    model = ALL[name](tmp_path)
    parameters = model.num_parameters()
    (before,) = run_json("inspect", "-m", tmp_path)
    add_draft_head(model, tmp_path)
    (facts,) = run_json("inspect", "-m", tmp_path)
    assert facts["parameters"] == before["parameters"] == parameters
    assert facts["weight_bytes"] == before["weight_bytes"] + facts["draft_head_bytes"]
    assert facts["delta_nets"]["layers"] == 2


@pytest.mark.parametrize(
    ("shape", "total"), [("qwen3.5-27b", 27), ("qwen3.5-35b-a3b", 35), ("qwen3-next-80b-a3b", 80)]
)
def test_built_in_shapes_have_the_sizes_in_their_names(shape, total):
    (facts,) = run_json("inspect", "-m", shape, "--load-format", "dummy")
    assert facts["parameters"] / 1e9 == pytest.approx(total, rel=0.02)
