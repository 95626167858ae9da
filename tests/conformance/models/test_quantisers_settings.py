"""Quantisation configs as transformers and AutoRound save them."""

import json

import pytest
import transformers
from families import save_as
from packers import PACKABLE, save_awq, save_fp8, save_gptq, tensors_in
from program import refusal
from reference import assert_matches, edit_json, tiny_llama

TUNING = {"iters": 200, "lr": 0.005, "nsamples": 128, "seqlen": 2048, "amp": True}
AUTO_ROUND = TUNING | {"autoround_version": "0.16.1", "data_type": "int", "act_bits": 16}


def use_settings(folder, config):
    edit_json(folder / "config.json", quantization_config=json.loads(json.dumps(config.to_dict())))


def auto_round(**settings):
    return transformers.AutoRoundConfig(bits=4, group_size=32, **AUTO_ROUND | settings)


def first_gptq(model, folder):
    return save_gptq(model, folder, bits=4, group_size=32)


def second_gptq(model, folder):
    return save_gptq(model, folder, bits=4, group_size=32, version="gptq_v2")


def awq(model, folder):
    return save_awq(model, folder, group_size=32)


def fp8(model, folder):
    return save_fp8(model, folder, block=(32, 64))


CASES = {
    "AWQ": (awq, transformers.AwqConfig(group_size=32)),
    "GPTQ": (first_gptq, transformers.GPTQConfig(4, group_size=32, dataset="c4")),
    "FP8": (fp8, transformers.FineGrainedFP8Config(weight_block_size=(32, 64), dequantize=True)),
    "AutoRound": (first_gptq, auto_round()),
    "AutoRound as GPTQ": (first_gptq, auto_round(packing_format="auto_round:auto_gptq")),
    "AutoRound with true zeros": (second_gptq, auto_round(packing_format="auto_round")),
    "AutoRound as AWQ": (awq, auto_round(packing_format="auto_round:auto_awq")),
}


@pytest.mark.parametrize("name", CASES)
def test_a_config_that_transformers_saved_loads(tmp_path, name):
    save, config = CASES[name]
    model = save(tiny_llama(**PACKABLE), tmp_path)
    use_settings(tmp_path, config)
    assert_matches(tmp_path, model)


@pytest.mark.parametrize(
    ("save", "own"),
    [(first_gptq, {"quant_method": "gptq"}), (awq, {"quant_method": "awq", "zero_point": False})],
    ids=["gptq", "awq"],
)
def test_auto_rounds_notes_under_another_methods_name(tmp_path, save, own):
    model = save(tiny_llama(**PACKABLE), tmp_path)
    settings = AUTO_ROUND | own | {"bits": 4, "group_size": 32, "provider": "auto-round"}
    edit_json(tmp_path / "config.json", quantization_config=settings)
    assert_matches(tmp_path, model)


def test_auto_round_with_a_module_of_other_bits_and_no_group_indices(tmp_path):
    module = "model.layers.1.mlp.up_proj"
    wide = save_gptq(tiny_llama(**PACKABLE), tmp_path / "wide", bits=8, group_size=64)
    model = first_gptq(tiny_llama(**PACKABLE), tmp_path)
    model.set_submodule(module, wide.get_submodule(module))
    own = {name: t for name, t in tensors_in(tmp_path / "wide").items() if module in name}
    tensors = {name: t for name, t in (tensors_in(tmp_path) | own).items() if "g_idx" not in name}
    save_as(tmp_path, json.loads((tmp_path / "config.json").read_text()), tensors)
    extra = {module: {"bits": 8, "group_size": 64}, "lm_head": {"bits": 16, "data_type": "fp"}}
    use_settings(tmp_path, auto_round(extra_config=extra))
    assert_matches(tmp_path, model)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"data_type": "mx_fp"}, "mx_fp"),
        ({"extra_config": {"lm_head": {"bits": 4, "data_type": "nv_fp"}}}, "nv_fp"),
        ({"packing_format": "auto_round:llm_compressor"}, "packing_format"),
        ({"rotation_configs": [{"kind": "hadamard"}]}, "rotation_configs"),
    ],
    ids=str,
)
def test_auto_rounds_other_layouts_are_refused_by_name(tmp_path, settings, named):
    first_gptq(tiny_llama(**PACKABLE), tmp_path)
    use_settings(tmp_path, auto_round(**settings))
    assert named in refusal("inspect", "-m", tmp_path)
