import gguf
import pytest
import torch
from families import FAMILIES, VARIANTS, build, like_bloom
from program import refusal, run, run_json
from reference import assert_matches, distance, edit_json, our_logprobs, reference_logprobs
from safetensors.torch import load_file, save_file
from transformers import FalconForCausalLM

ALL = FAMILIES | VARIANTS


@pytest.mark.parametrize("name", ALL)
def test_a_folder_matches_transformers(tmp_path, name):
    expected = reference_logprobs(ALL[name](tmp_path))
    largest = distance(our_logprobs(tmp_path, "--dtype", "float32"), expected)
    print("largest difference:", largest)
    assert largest < 1e-3
    assert distance(our_logprobs(tmp_path, "--dtype", "float16"), expected) < 0.1


@pytest.mark.parametrize("name", FAMILIES)
def test_its_gguf_matches_transformers(tmp_path, name):
    model = FAMILIES[name](tmp_path / "folder")
    run("convert", "-m", tmp_path / "folder", "--quantization", "F32", "-o", tmp_path / "m.gguf")
    assert_matches(tmp_path / "m.gguf", model)


def test_baichuan2s_head_is_scaled_in_a_gguf_unless_it_already_is(tmp_path):
    model = FAMILIES["baichuan2"](tmp_path, hidden_size=96)
    for recipe in ("F32", "Q8_0"):
        run("convert", "-m", tmp_path, "--quantization", recipe, "-o", tmp_path / f"{recipe}.gguf")
    tensors = gguf.GGUFReader(tmp_path / "F32.gguf", "r+").tensors
    assert tensors[-1].name == "output.weight"
    tensors[-1].data[::2] *= 3
    assert_matches(tmp_path / "F32.gguf", model)
    assert run_json("inspect", "-m", tmp_path / "Q8_0.gguf")[0]["weight_bytes"] < 30 << 20


def test_a_bloom_gguf_that_gives_its_width_as_its_context(tmp_path):
    model = like_bloom("bloom", tmp_path, seq_length=72)
    run("convert", "-m", tmp_path, "--quantization", "F32", "-o", tmp_path / "m.gguf")
    assert_matches(tmp_path / "m.gguf", model)


def test_falcon_with_alibi(tmp_path):
    # transformers rounds the bias to bfloat16, which holds it whole only with these slopes.
    sizes = {"alibi": True, "parallel_attn": False, "multi_query": False, "num_attention_heads": 4}
    like_bloom("falcon", tmp_path, **sizes)
    assert_matches(tmp_path, FalconForCausalLM.from_pretrained(tmp_path))


def test_bloom_saved_without_its_head(tmp_path):
    model = build("bloom", {"vocab_size": 211, "hidden_size": 72, "n_head": 6})
    model.transformer.save_pretrained(tmp_path)
    assert_matches(tmp_path, model)


@pytest.mark.parametrize(
    ("family", "change"),
    [
        ("bloom", {"apply_residual_connection_post_layernorm": True}),
        ("chatglm3", {"apply_residual_connection_post_layernorm": True}),
        ("chatglm3", {"pre_seq_len": 128}),
        ("chatglm3", {"quantization_bit": 4}),
        ("chatglm3", {"post_layer_norm": False}),
        ("falcon 7B", {"activation": "relu"}),
        ("llama", {"attn_logit_softcapping": 50.0}),
    ],
    ids=str,
)
def test_a_key_that_would_change_results_is_refused_by_name(tmp_path, family, change):
    FAMILIES[family](tmp_path)
    edit_json(tmp_path / "config.json", **change)
    assert next(iter(change)) in refusal("inspect", "-m", tmp_path)


def test_a_tensor_that_the_architecture_lacks_is_refused_by_name(tmp_path):
    FAMILIES["llama"](tmp_path)
    tensors = {name: t.clone() for name, t in load_file(tmp_path / "model.safetensors").items()}
    extra = "model.layers.1.self_attn.q_norm.weight"
    save_file(tensors | {extra: torch.ones(12)}, tmp_path / "model.safetensors")
    assert extra in refusal("inspect", "-m", tmp_path)


def test_a_checkpoints_own_code_never_runs(tmp_path):
    model = FAMILIES["baichuan 7B"](tmp_path)
    (tmp_path / "modeling.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_json(tmp_path / "config.json", auto_map={"AutoModelForCausalLM": "modeling.Model"})
    assert_matches(tmp_path, model)
    assert not (tmp_path / "ran").exists()
