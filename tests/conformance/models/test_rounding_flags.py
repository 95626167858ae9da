"""--quantization on a float checkpoint, and the 8-bit caches."""

import json

import numpy as np
import pytest
import torch
from families import save_as
from packers import linears_of, tensors_in, write_scales
from program import refusal, run_json
from reference import TOKENS, distance, our_logprobs, reference_logprobs, tiny_llama
from transformers import DynamicCache

FLOAT32 = ("--dtype", "float32")


@pytest.fixture
def model(tmp_path):
    model = tiny_llama()
    model.save_pretrained(tmp_path)
    return model


def mean_distance(ours, theirs):
    return np.abs(ours - theirs).mean()


@pytest.mark.parametrize(("recipe", "bits"), [("w8a16", 8), ("w4a16", 4)])
def test_integers_at_load_are_as_good_as_rounding_to_nearest(tmp_path, model, recipe, bits):
    exact = reference_logprobs(model)
    for linear in linears_of(model).values():
        for group in linear.weight.data.split(32, dim=1):
            scales = group.abs().amax(1, keepdim=True) / (2 ** (bits - 1) - 1)
            group.copy_((group / scales).round() * scales)
    theirs = mean_distance(reference_logprobs(model), exact)
    ours = mean_distance(our_logprobs(tmp_path, *FLOAT32, "--quantization", recipe), exact)
    assert theirs / 2 < ours < theirs * 1.2


def test_fp8_at_load_rounds_as_torch_does(tmp_path, model):
    for linear in linears_of(model).values():
        scales = linear.weight.data.abs().amax(1, keepdim=True) / 448
        linear.weight.data = (linear.weight.data / scales).to(torch.float8_e4m3fn).float() * scales
    ours = our_logprobs(tmp_path, *FLOAT32, "--quantization", "fp8")
    assert distance(ours, reference_logprobs(model)) < 1e-3


def test_a_format_that_needs_calibration_points_to_convert(tmp_path, model):
    assert "chaski convert" in refusal("inspect", "-m", tmp_path, "--quantization", "gptq")


def to_fp8(values):
    return values.clamp(-448, 448).to(torch.float8_e4m3fn).float()


def to_int8(values):
    return values.round().clamp(-127, 127)


def logprobs_with_cache(model, rounding, scale_of):
    class Rounded(DynamicCache):
        def update(self, keys, values, layer, *rest, **options):
            scales = [scale_of(layer, index, part) for index, part in enumerate((keys, values))]
            keys, values = (
                rounding(p / s) * s for p, s in zip((keys, values), scales, strict=True)
            )
            return super().update(keys, values, layer, *rest, **options)

    return reference_logprobs(lambda tokens: model(tokens, cache=Rounded()), TOKENS)


def assert_rounds_alike(ours, rounded, exact):
    """A value on the edge of two codes may fall either way, so the two are not equal."""
    assert mean_distance(ours, rounded) < mean_distance(exact, rounded) / 5


@pytest.mark.parametrize(
    ("kind", "rounding", "top"), [("int8", to_int8, 127), ("fp8", to_fp8, 448)]
)
def test_scales_are_found_for_each_token_and_head(tmp_path, model, kind, rounding, top):
    rounded = logprobs_with_cache(
        model, rounding, lambda _layer, _index, part: part.abs().amax(-1, keepdim=True) / top
    )
    ours = our_logprobs(tmp_path, *FLOAT32, "--kv-cache-dtype", kind)
    assert_rounds_alike(ours, rounded, reference_logprobs(model))


@pytest.mark.parametrize(
    "names",
    [("k_scale", "v_scale"), ("k_proj.k_scale", "v_proj.v_scale")],
    ids=str,
)
def test_scales_in_the_checkpoint_are_used(tmp_path, model, names):
    scales = [[0.003, 0.02], [0.05, 0.004]]
    stored = {
        f"model.layers.{layer}.self_attn.{name}": torch.tensor(scales[layer][index])
        for layer in range(2)
        for index, name in enumerate(names)
    }
    save_as(tmp_path, model.config.to_dict(), tensors_in(tmp_path) | stored)
    rounded = logprobs_with_cache(model, to_fp8, lambda layer, index, _: scales[layer][index])
    ours = our_logprobs(tmp_path, *FLOAT32, "--kv-cache-dtype", "fp8")
    assert_rounds_alike(ours, rounded, reference_logprobs(model))
    assert distance(our_logprobs(tmp_path, *FLOAT32), reference_logprobs(model)) < 1e-3


@pytest.mark.parametrize(
    ("kind", "rounding", "top"), [("int8", to_int8, 127), ("fp8", to_fp8, 448)]
)
def test_scales_in_vllms_file_are_used(tmp_path, model, kind, rounding, top):
    ranks = {"0": {"0": 0.003, "1": 0.001}, "1": {"0": 0.002, "1": 0.02}}
    flags = ("--quantization-param-path", write_scales(tmp_path / "scales.json", ranks))
    rounded = logprobs_with_cache(model, rounding, lambda at, *_: [0.003, 0.02][at] * 448 / top)
    ours = our_logprobs(tmp_path, *FLOAT32, "--kv-cache-dtype", kind, *flags)
    assert_rounds_alike(ours, rounded, reference_logprobs(model))


def test_a_wrong_file_of_scales_is_refused(tmp_path, model):
    path = tmp_path / "int8_kv_cache.json"
    command = ("inspect", "-m", tmp_path, "--quantization-param-path", path)
    write_scales(path, {"0": {"0": 0.1}})
    assert "needs --kv-cache-dtype" in refusal(*command)
    assert "the model has 2" in refusal(*command, "--kv-cache-dtype", "fp8")
    write_scales(path, {"0": {"0": 0.1, "1": 0}})
    assert "positive" in refusal(*command, "--kv-cache-dtype", "fp8")
    path.write_text(json.dumps({"layers.0": {"k_scale": 1, "k_zero": 3}}))
    message = refusal(*command, "--kv-cache-dtype", "int8")
    assert "k_zero" in message
    assert "finds its own scales" in message


@pytest.mark.parametrize("shape", ["llama3.2-1b", "llama3.1-8b"])
def test_the_int8_cache_nearly_doubles_the_tokens(shape):
    command = ("inspect", "-m", shape, "--load-format", "dummy", "--kv-cache-dtype")
    wide, narrow = (run_json(*command, kind)[0] for kind in ("float16", "int8"))
    assert wide["kv_bytes_per_token"] >= 1.85 * narrow["kv_bytes_per_token"]
