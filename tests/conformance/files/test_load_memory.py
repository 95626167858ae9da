"""Loading never holds a file and its packed copy together. Only shapes matter, so most is zero."""

import json
import shutil
import subprocess

import gguf
import numpy as np
import pytest
import torch
from families import save_as
from gguf_files import Type
from program import PROGRAM, run, run_json

# Large enough that the program's own 40 MiB do not decide the ratio.
WIDTH, WIDE, LAYERS, VOCABULARY = 1024, 4096, 24, 2048
CONFIG = {
    "model_type": "llama",
    "hidden_size": WIDTH,
    "intermediate_size": WIDE,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 16,
    "vocab_size": VOCABULARY,
    "tie_word_embeddings": True,
}
SHAPES = {f"self_attn.{letter}_proj": (WIDTH, WIDTH) for letter in "qkvo"} | {
    "mlp.gate_proj": (WIDE, WIDTH),
    "mlp.up_proj": (WIDE, WIDTH),
    "mlp.down_proj": (WIDTH, WIDE),
}


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


def words(*shape):
    return torch.zeros(shape, dtype=torch.int32)


def halves(*shape):
    return torch.ones(shape, dtype=torch.float16)


def floats(rows, columns):
    return {"weight": torch.zeros(rows, columns, dtype=torch.float16)}


def gptq(rows, columns):
    return awq(rows, columns) | {
        "qweight": words(columns // 8, rows),
        "g_idx": torch.arange(columns, dtype=torch.int32) % (columns // 128),
    }


def awq(rows, columns):
    return {
        "qweight": words(columns, rows // 8),
        "qzeros": words(columns // 128, rows // 8),
        "scales": halves(columns // 128, rows),
    }


def fp8(rows, columns):
    codes = torch.zeros(rows, columns, dtype=torch.float8_e4m3fn)
    return {"weight": codes, "weight_scale": halves(rows, 1)}


def compressed(rows, columns):
    return {"weight_packed": words(rows, columns // 8), "weight_scale": halves(rows, 1)}


def tensors_of(module):
    tensors = {f"model.embed_tokens.{part}": t for part, t in floats(VOCABULARY, WIDTH).items()}
    tensors["model.norm.weight"] = halves(WIDTH)
    for layer in (f"model.layers.{index}" for index in range(LAYERS)):
        for norm in ("input_layernorm", "post_attention_layernorm"):
            tensors[f"{layer}.{norm}.weight"] = halves(WIDTH)
        for name, shape in SHAPES.items():
            tensors |= {f"{layer}.{name}.{part}": t for part, t in module(*shape).items()}
    return tensors


def assert_lean(model, *flags):
    (facts,) = run_json("inspect", "-m", model, *flags)
    lengths = ("--input-len", 2, "--output-len", 2, "--num-prompts", 1)
    (result,) = run_json("bench", "--perf", "-m", model, *lengths, *flags)
    ratio = result["peak_memory_bytes"] / facts["weight_bytes"]
    weights, peak = facts["weight_bytes"] >> 20, result["peak_memory_bytes"] >> 20
    print(f"the peak is {ratio:.2f} times the weights' {weights} MiB, or {peak - weights} MiB more")
    assert ratio < 1.3


@pytest.mark.parametrize("quantization", ["none", "w8a16", "w4a16", "fp8"])
def test_floats(folder, quantization):
    save_as(folder, CONFIG, tensors_of(floats))
    assert_lean(folder, "--quantization", quantization)


@pytest.mark.parametrize("is_archive", [True, False])
def test_pickles(folder, is_archive):
    (folder / "config.json").write_text(json.dumps(CONFIG))
    path = folder / "pytorch_model.bin"
    torch.save(tensors_of(floats), path, _use_new_zipfile_serialization=is_archive)
    assert_lean(folder)


INT4 = {"targets": ["Linear"], "weights": {"num_bits": 4, "strategy": "channel"}}


@pytest.mark.parametrize(
    ("module", "settings"),
    [
        (gptq, {"quant_method": "gptq", "group_size": 128, "desc_act": True}),
        (awq, {"quant_method": "awq"}),
        (fp8, {"quant_method": "fp8"}),
        (compressed, {"quant_method": "compressed-tensors", "config_groups": {"0": INT4}}),
    ],
    ids=["GPTQ", "AWQ", "FP8", "compressed-tensors"],
)
def test_quantised_folders(folder, module, settings):
    save_as(folder, CONFIG | {"quantization_config": settings}, tensors_of(module))
    assert_lean(folder)


@pytest.mark.parametrize("kind", [Type.Q2_K, Type.Q4_K, Type.IQ2_XXS], ids=lambda kind: kind.name)
def test_gguf(folder, kind):
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    writer.add_block_count(LAYERS)
    writer.add_context_length(256)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDE)
    writer.add_head_count(16)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(VOCABULARY)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, LAYERS)
    for name, tensor in tensors_of(lambda *shape: {"weight": torch.empty(shape)}).items():
        stored_name = names.get_name(name, try_suffixes=[".weight"])
        if tensor.ndim == 1:
            writer.add_tensor(stored_name, tensor.float().numpy())
        else:
            blocks = np.zeros(gguf.quant_shape_to_byte_shape(tensor.shape, kind), np.uint8)
            writer.add_tensor(stored_name, blocks, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert_lean(folder / "model.gguf")


def test_under_a_limit_below_its_size_a_model_answers_from_its_file(real_model):
    command = (
        "generate",
        "-m",
        real_model,
        "-p",
        "Anything",
        "-n",
        3,
        "-t",
        2,
        "--logprobs",
        "--json",
    )

    def limited(*flags):
        words = map(str, ("prlimit", f"--data={200 << 20}", PROGRAM, *command, *flags))
        return subprocess.run(list(words), capture_output=True, text=True, check=False)

    result = limited()
    assert "read from the file" in result.stderr
    assert result.stdout == run(*command)
    assert "the model needs" in limited("--no-mmap").stderr
