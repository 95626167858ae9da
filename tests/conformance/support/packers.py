"""Quantised folders, packed and unpacked by each format's own project."""

import importlib.metadata
import json
import runpy
import sys
from types import ModuleType, SimpleNamespace
from unittest import mock

import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config
from families import save_as
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, CompressedTensorsConfig, FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

# The packers need multiples of 32. No row is a whole number of tiles.
PACKABLE = {"hidden_size": 192, "intermediate_size": 320, "num_attention_heads": 6}


def one_file_of(distribution, file, stand_ins):
    """The packages themselves need a GPU and an old transformers."""
    path = importlib.metadata.distribution(distribution).locate_file(file)
    with mock.patch.dict(sys.modules, stand_ins):
        return SimpleNamespace(**runpy.run_path(str(path)))


AUTO_GPTQ = one_file_of(
    "auto_gptq", "auto_gptq/nn_modules/qlinear/qlinear_cuda.py", {"autogptq_cuda_64": None}
)
AWQ_PACKING = one_file_of("autoawq", "awq/utils/packing_utils.py", {})
AUTO_AWQ = one_file_of(
    "autoawq",
    "awq/modules/linear/gemm.py",
    {
        "awq": ModuleType("awq"),
        "awq.utils.packing_utils": AWQ_PACKING,
        "awq.utils.module": SimpleNamespace(try_import=lambda name: (None, "")),
        "awq.utils.utils": SimpleNamespace(get_best_device=lambda: "cpu"),
        "awq.modules.triton.gemm": None,
    },
)


def tensors_in(folder):
    return {name: t.clone() for name, t in load_file(folder / "model.safetensors").items()}


def linears_of(model):
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and name != "lm_head"
    }


def save_packed(model, folder, pack, settings):
    """`pack` gives a module's tensors, and leaves in the module what they unpack to."""
    torch.manual_seed(1)
    model.save_pretrained(folder)
    tensors = tensors_in(folder)
    for name, linear in linears_of(model).items():
        del tensors[f"{name}.weight"]
        tensors |= {f"{name}.{part}": t.contiguous() for part, t in pack(linear).items()}
    config = json.loads((folder / "config.json").read_text())
    save_as(folder, config | {"quantization_config": settings}, tensors)
    return model


def fill_with_codes(linear, bits, groups, *, symmetric, lowest_zero=0):
    """Makes every code occur, and returns the scales and zero points by row and group."""
    shape = (linear.out_features, int(groups.max()) + 1)
    scales = (torch.rand(shape) + 0.5) * 1.5 * linear.in_features**-0.5 / 2**bits
    scales = scales.half().float()
    zeros = torch.randint(lowest_zero, 2**bits, shape).float()
    # Most are near the middle, or else the model would magnify every rounding.
    zeros = zeros.where(torch.rand(shape) < 0.1, 2 ** (bits - 1) - torch.randint(2, shape))
    if symmetric:
        zeros.fill_(2 ** (bits - 1))
    codes = torch.randint(0, 2**bits, linear.weight.shape)
    linear.weight.data = scales[:, groups] * (codes - zeros[:, groups])
    return scales, zeros


def gptq_layer(linear, bits, group_size, bias=False):
    sizes = (linear.in_features, linear.out_features)
    return AUTO_GPTQ.QuantLinear(bits, group_size, *sizes, bias, weight_dtype=torch.float32)


def save_gptq(model, folder, *, bits, group_size, desc_act=False, sym=False, version="gptq"):
    def pack(linear):
        layer = gptq_layer(linear, bits, group_size)
        groups = layer.g_idx[torch.randperm(linear.in_features)] if desc_act else layer.g_idx
        is_first = version == "gptq"
        scales, zeros = fill_with_codes(
            linear, bits, groups, symmetric=sym, lowest_zero=int(is_first)
        )
        # The second version lacks the first's offset of one, so shift what the packer is given.
        shifted = torch.nn.Linear(linear.in_features, linear.out_features, bias=False)
        shifted.weight.data = linear.weight.data - (0 if is_first else scales[:, groups])
        layer.pack(shifted, scales, zeros + (not is_first), groups)
        if is_first:
            linear.weight.data = layer(torch.eye(linear.in_features)).t()
        return layer.state_dict() | {"scales": layer.scales.half()}

    settings = {"quant_method": "gptq", "checkpoint_format": version, "damp_percent": 0.01}
    settings |= {"bits": bits, "group_size": group_size, "desc_act": desc_act, "sym": sym}
    return save_packed(model, folder, pack, settings)


def load_gptq(model, folder):
    """Puts AutoGPTQ's layers, filled from `folder`, in the place of the model's own."""
    settings = json.loads((folder / "quantize_config.json").read_text())
    for name, linear in linears_of(model).items():
        layer = gptq_layer(
            linear, settings["bits"], settings["group_size"], linear.bias is not None
        )
        model.set_submodule(name, layer)
    missing, unexpected = model.load_state_dict(tensors_in(folder), strict=False)
    assert unexpected == []
    assert missing == (["lm_head.weight"] if model.config.tie_word_embeddings else [])
    return model


def save_awq(model, folder, *, group_size):
    def pack(linear):
        groups = torch.arange(linear.in_features) // group_size
        scales, zeros = fill_with_codes(linear, 4, groups, symmetric=False)
        layer = AUTO_AWQ.WQLinear_GEMM.from_linear(
            linear, 4, group_size, scales=scales.t(), zeros=zeros.t()
        )
        parts = (layer.qweight, layer.qzeros, layer.scales.float())
        linear.weight.data = AWQ_PACKING.dequantize_gemm(*parts, 4, group_size).t()
        return {part: t for part, t in layer.state_dict().items() if part != "bias"}

    settings = {"quant_method": "awq", "version": "gemm", "zero_point": True, "bits": 4}
    return save_packed(model, folder, pack, settings | {"group_size": group_size})


def save_fp8(model, folder, *, block=None, input_scale=0.1):
    config = FineGrainedFP8Config(weight_block_size=block or (128, 128))
    config.weight_block_size = block
    quantizer = SimpleNamespace(quantization_config=config)

    def pack(linear):
        parts = Fp8Quantize(quantizer).convert({"m.weight": linear.weight.data})
        codes, scales = parts["m.weight"], parts["m.weight_scale_inv"]
        linear.weight.data = Fp8Dequantize(quantizer)._dequantize_one(codes, scales)
        if block:
            return {"weight": codes, "weight_scale_inv": scales}
        fixed = {"weight_scale": scales[0, 0], "input_scale": torch.tensor(input_scale)}
        return {"weight": codes, **fixed}

    settings = {"activation_scheme": "dynamic" if block else "static", "weight_block_size": block}
    return save_packed(model, folder, pack, settings | {"quant_method": "fp8"})


def without_rounded_activations(model):
    for linear in linears_of(model).values():
        linear.quantization_enabled = False
    return model


def load_compressed(folder):
    config = CompressedTensorsConfig(dequantize=True)
    return without_rounded_activations(
        AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, quantization_config=config
        )
    )


def save_compressed(model, folder, groups, ignore=(), set_scales=None):
    """`groups` has the settings of the weights for each target."""
    schemes = {
        f"group_{index}": {"targets": [target], "weights": weights}
        for index, (target, weights) in enumerate(groups.items())
    }
    config = QuantizationConfig(config_groups=schemes, ignore=["lm_head", *ignore])
    apply_quantization_config(model, config)
    torch.manual_seed(1)
    for linear in linears_of(model).values():
        if not hasattr(linear, "weight_scale"):
            continue
        if set_scales:
            set_scales(linear)
            continue
        weights = linear.quantization_scheme.weights
        largest = 448 if weights.type == "float" else 2 ** (weights.num_bits - 1)
        linear.weight_scale.data.uniform_(1.5, 3).mul_(linear.in_features**-0.5 / largest)
        if not weights.symmetric:
            linear.weight_zero_point.data.random_(-largest // 2, largest // 2)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    compressor.decompress_model(model)
    return without_rounded_activations(model)


def write_scales(path, ranks):
    cache = {"dtype": "float8_e4m3fn", "scaling_factor": ranks}
    text = json.dumps({"model_type": "llama", "kv_cache": cache}, indent=1)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    return path
