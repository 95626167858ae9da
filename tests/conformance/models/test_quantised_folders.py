import json

import pytest
import torch
from families import FAMILIES, save_as
from packers import PACKABLE, save_awq, save_compressed, save_fp8, save_gptq, tensors_in
from program import refusal, run_json
from reference import distance, edit_json, our_logprobs, reference_logprobs, tiny_llama

QUERY = "model.layers.0.self_attn.q_proj"


def assert_same_values(folder, model):
    """One wrong code in a matrix is far outside the first bound."""
    expected = reference_logprobs(model)
    assert distance(our_logprobs(folder, "--dtype", "float32"), expected) < 3e-5
    assert distance(our_logprobs(folder), expected) < 0.1


def config_in(folder):
    return json.loads((folder / "config.json").read_text())


def edit_settings(folder, **changed):
    settings = config_in(folder)["quantization_config"] | changed
    edit_json(folder / "config.json", quantization_config=settings)


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize(
    "settings",
    [
        {"group_size": 32, "sym": True},
        {"group_size": -1},
        {"group_size": 128},
        {"group_size": 128, "desc_act": True},
        {"group_size": 16, "desc_act": True, "version": "gptq_v2"},
    ],
    ids=str,
)
def test_gptq(tmp_path, bits, settings):
    assert_same_values(tmp_path, save_gptq(tiny_llama(**PACKABLE), tmp_path, bits=bits, **settings))


@pytest.mark.parametrize("group_size", [32, 64])
def test_awq(tmp_path, group_size):
    assert_same_values(tmp_path, save_awq(tiny_llama(**PACKABLE), tmp_path, group_size=group_size))


@pytest.mark.parametrize("block", [None, (32, 64), (64, 32)], ids=str)
def test_fp8(tmp_path, block):
    assert_same_values(tmp_path, save_fp8(tiny_llama(**PACKABLE), tmp_path, block=block))


@pytest.mark.parametrize("scale", [0.0, -1.0, float("nan")])
def test_an_input_scale_that_is_not_positive_is_refused(tmp_path, scale):
    save_fp8(tiny_llama(), tmp_path, input_scale=scale)
    assert "input_scale should be positive" in refusal("inspect", "-m", tmp_path)


def test_fp8_of_model_optimizer(tmp_path):
    model = save_fp8(tiny_llama(), tmp_path)
    edit_json(tmp_path / "config.json", "quantization_config")
    settings = {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "FP8"}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(settings))
    assert_same_values(tmp_path, model)


INT4 = {"num_bits": 4, "strategy": "group", "group_size": 64}
FP8 = {"num_bits": 8, "type": "float"}


@pytest.mark.parametrize(
    "groups",
    [
        {"Linear": INT4},
        {"Linear": INT4 | {"symmetric": False}},
        {"Linear": INT4 | {"num_bits": 8, "symmetric": False}},
        {"Linear": {"num_bits": 8, "strategy": "channel"}},
        {"Linear": {"num_bits": 8, "strategy": "tensor"}},
        {"Linear": FP8 | {"strategy": "tensor"}},
        {"Linear": FP8 | {"strategy": "channel"}},
        {"Linear": FP8 | {"strategy": "block", "block_structure": [128, 128]}},
        {"Linear": INT4, "re:.*(k|up)_proj$": FP8 | {"strategy": "channel"}},
    ],
    ids=str,
)
def test_compressed_tensors(tmp_path, groups):
    model = save_compressed(tiny_llama(**PACKABLE), tmp_path, groups, ignore=[QUERY])
    assert_same_values(tmp_path, model)


@pytest.mark.parametrize("family", ["qwen2", "glm4", "bloom", "falcon 40B"])
def test_fused_and_interleaved_matrices_are_undone_when_packed(tmp_path, family):
    sizes = {"hidden_size": 192}
    if family in ("qwen2", "glm4"):
        sizes |= {"intermediate_size": 320, "head_dim": 32}
    model = FAMILIES[family](tmp_path, **sizes)
    assert_same_values(tmp_path, save_gptq(model, tmp_path, bits=4, group_size=64, desc_act=True))


def test_settings_in_the_quantisers_own_file_as_windows_saves_it(tmp_path):
    model = save_gptq(tiny_llama(**PACKABLE), tmp_path, bits=4, group_size=32)
    edit_json(tmp_path / "config.json", "quantization_config")
    settings = '\ufeff{\r\n"bits": 4,\r\n"group_size": 32\r\n}\r\n'
    (tmp_path / "quantize_config.json").write_bytes(settings.encode())
    assert_same_values(tmp_path, model)


def test_the_flag_may_name_the_stored_format_but_no_other(tmp_path):
    save_awq(tiny_llama(**PACKABLE), tmp_path, group_size=32)
    (facts,) = run_json("inspect", "-m", tmp_path, "--quantization", "awq")
    assert "AWQ" in facts["bytes_by_format"]
    assert "AWQ" in refusal("inspect", "-m", tmp_path, "--quantization", "fp8")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"checkpoint_format": "marlin"}, "marlin"),
        ({"bits": 5}, "bits"),
        ({"bits": 8}, "qweight"),
        ({"group_size": 64}, "qzeros"),
        ({"rotation": "hadamard"}, "rotation"),
        ({"quant_method": "bitsandbytes"}, "bitsandbytes"),
    ],
    ids=str,
)
def test_an_unknown_setting_is_refused_by_name(tmp_path, change, named):
    save_gptq(tiny_llama(**PACKABLE), tmp_path, bits=4, group_size=32)
    edit_settings(tmp_path, **change)
    assert named in refusal("inspect", "-m", tmp_path)


@pytest.mark.parametrize("side_file", [None, {"quant_method": "w8a16"}, {"bits": 8}], ids=str)
def test_an_unpublished_int8_layout_is_described_and_refused(tmp_path, side_file):
    tiny_llama().save_pretrained(tmp_path)
    tensors = tensors_in(tmp_path)
    tensors[f"{QUERY}.weight"] = tensors[f"{QUERY}.weight"].to(torch.int8)
    save_as(tmp_path, config_in(tmp_path), tensors | {f"{QUERY}.out_scales": torch.ones(72)})
    if side_file:
        (tmp_path / "quantize_config.json").write_text(json.dumps(side_file))
    message = refusal("inspect", "-m", tmp_path, "--quantization", "w8a16")
    for part in (QUERY, "out_scales F32 [72]", "weight I8 [72, 72]", "--quantization"):
        assert part in message
