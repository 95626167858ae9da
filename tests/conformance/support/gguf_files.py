"""Llama GGUF files of random blocks, written and dequantised by the `gguf` package."""

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type
from reference import tiny_llama

CONFIG = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}

# Where a block has its float16 factors, and the ratios that centre its weights.
FACTORS = {
    Type.Q8_0: {0: 1},
    Type.Q4_0: {0: 1},
    Type.Q4_1: {0: 1, 2: -7.5},
    Type.Q5_0: {0: 1},
    Type.Q5_1: {0: 1, 2: -15.5},
    Type.Q2_K: {80: 1, 82: 1.5},
    Type.Q3_K: {108: 1},
    Type.Q4_K: {0: 1, 2: 7.5},
    Type.Q5_K: {0: 1, 2: 15.5},
    Type.Q6_K: {208: 1},
    Type.IQ2_XXS: {0: 1},
    Type.IQ2_XS: {0: 1},
    Type.IQ2_S: {0: 1},
    Type.IQ3_XXS: {0: 1},
    Type.IQ3_S: {0: 1},
    Type.IQ4_NL: {0: 1},
    Type.IQ4_XS: {0: 1},
    Type.IQ1_S: {0: 1},
    Type.TQ1_0: {52: 1},
    Type.TQ2_0: {64: 1},
}
TYPES = [Type.F32, Type.F16, Type.BF16, *FACTORS, Type.IQ1_M, Type.MXFP4, Type.NVFP4]


def set_other_scales(kind, blocks, deviation, rng):
    """For the types that keep no float16 in one piece."""
    if kind == Type.MXFP4:
        blocks[:, 0] = round(128 + np.log2(deviation / 6)) + rng.integers(-1, 2, len(blocks))
    elif kind == Type.NVFP4:
        blocks[:, :4] = rng.integers(0, 8, (len(blocks), 4))
    else:
        scales = (rng.uniform(0.5, 1.5, (len(blocks), 1)) * deviation / 7).astype(np.float16)
        nibbles = scales.view(np.uint16) >> np.arange(0, 16, 4) & 15
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4


def random_matrix(kind, rows, columns, rng):
    """Blocks in which any bit pattern can occur."""
    deviation = 0.4 * columns**-0.5
    if kind in (Type.F32, Type.F16, Type.BF16):
        return gguf.quantize(rng.normal(0, deviation, (rows, columns)).astype(np.float32), kind)
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = rng.integers(0, 256, (rows * columns // weights, size), dtype=np.uint8)
    if kind not in FACTORS:
        set_other_scales(kind, blocks, deviation, rng)
        return blocks.reshape(rows, -1)
    scales = rng.uniform(0.5, 1.5, (len(blocks), 1))
    for _ in range(2):
        for at, ratio in FACTORS[kind].items():
            blocks[:, at : at + 2] = (scales * ratio).astype(np.float16).view(np.uint8)
        scales *= deviation / gguf.dequantize(blocks, kind).std()
    return blocks.reshape(rows, -1)


def pairs_to_halves(weights, head_size):
    heads = weights.reshape(-1, head_size // 2, 2, weights.shape[-1])
    return heads.swapaxes(1, 2).reshape(weights.shape)


def write_llama(path, kinds, *, divisors=None, config=None, more=None, **writer_options):
    """Gives its matrices `kinds` in turn, and returns the same model for transformers."""
    model = tiny_llama(**CONFIG | (config or {}))
    sizes = model.config
    writer = gguf.GGUFWriter(path, "llama", **writer_options)
    writer.add_block_count(sizes.num_hidden_layers)
    writer.add_context_length(sizes.max_position_embeddings)
    writer.add_embedding_length(sizes.hidden_size)
    writer.add_feed_forward_length(sizes.intermediate_size)
    writer.add_head_count(sizes.num_attention_heads)
    writer.add_head_count_kv(sizes.num_key_value_heads)
    writer.add_layer_norm_rms_eps(sizes.rms_norm_eps)
    writer.add_vocab_size(sizes.vocab_size)
    if more:
        more(writer)
    if divisors is not None:
        writer.add_tensor("rope_freqs.weight", divisors)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, sizes.num_hidden_layers)
    rng = np.random.default_rng(0)
    for index, (name, weight) in enumerate(model.named_parameters()):
        stored_name = names.get_name(name, try_suffixes=[".weight"])
        if weight.ndim == 1:
            writer.add_tensor(stored_name, weight.detach().numpy())
            continue
        kind = kinds[index % len(kinds)]
        stored = random_matrix(kind, *weight.shape, rng)
        writer.add_tensor(stored_name, stored, raw_dtype=kind)
        exact = gguf.dequantize(stored, kind)
        rotated = "q_proj" in name or "k_proj" in name
        weight.data = torch.tensor(pairs_to_halves(exact, sizes.head_dim) if rotated else exact)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return model
