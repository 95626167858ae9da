"""Checkpoints that transformers makes on the spot, so that nothing is downloaded."""

import time
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from harness import Harness

LLAMA_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "rope_theta": 5e5,
}
TINY = {"vocab_size": 256, "hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
TINY_LLAMA = TINY | {"intermediate_size": 512, "num_key_value_heads": 2}
FAMILIES: dict[str, dict[str, Any]] = {
    "mistral": TINY_LLAMA | {"sliding_window": 37, "head_dim": 128},
    "qwen2": TINY_LLAMA,
    "qwen3": TINY_LLAMA | {"head_dim": 128},
    "glm4": TINY_LLAMA | {"head_dim": 128},
    "bloom": TINY | {"hidden_size": 320},
    "falcon": TINY,
}
EXPERTS = TINY_LLAMA | {"head_dim": 64, "num_experts_per_tok": 2}
NETS = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "full_attention_interval": 2}
SLIDING = {"sliding_window": 37, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA4 = TINY_LLAMA | SLIDING | {"head_dim": 256, "global_head_dim": 512}
RECENT_FAMILIES: dict[str, dict[str, Any]] = {
    "gpt_oss": EXPERTS | SLIDING | {"num_local_experts": 8},
    "qwen3_5_text": TINY_LLAMA | NETS | {"head_dim": 256},
    "qwen3_5_moe_text": EXPERTS | NETS | {"num_experts": 8, "moe_intermediate_size": 128},
    "qwen3_moe": EXPERTS | {"num_experts": 8, "moe_intermediate_size": 128},
    "glm4_moe": EXPERTS | {"n_routed_experts": 8, "moe_intermediate_size": 128},
    "gemma4_text": GEMMA4 | {"hidden_size_per_layer_input": 64, "vocab_size_per_layer_input": 256},
    "gemma2": TINY_LLAMA | SLIDING | {"head_dim": 256},
}


def build(model_type: str, sizes: dict[str, Any], device: str, dtype: torch.dtype) -> Any:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, pad_token_id=None, **sizes)
    config.bos_token_id, config.eos_token_id = 1, 2
    with torch.device(device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def random_model(harness: Harness, model_type: str) -> Path:
    """Its weights are large enough that a mistake in any part shows."""
    model = build(model_type, (FAMILIES | RECENT_FAMILIES)[model_type], "cpu", torch.float32)
    for name, weight in model.named_parameters():
        if weight.ndim == 1:
            # Norms start from one or, in some families, from zero.
            weight.data += 0.2 * torch.randn_like(weight)
        else:
            # A stack of experts is [expert][output][input], but gpt-oss turns it around.
            weight.data.normal_(0, weight.shape[1 if model_type == "gpt_oss" else -1] ** -0.5)
        # Gemma 4 does not scale its scores, so its query norms are small.
        if model_type == "gemma4_text" and name.endswith("q_norm.weight"):
            weight.data /= 16
    model.bfloat16().save_pretrained(harness.work / model_type)
    return harness.work / model_type


def byte_tokenizer() -> Any:
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {symbol: index for index, symbol in enumerate(alphabet)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    return tokenizer


def trained_llama(harness: Harness) -> Path:
    """A Llama of bytes, trained for a minute on the text. Later runs find it again."""
    folder = harness.work / "trained"
    if (folder / "tokenizer.json").exists():
        return folder
    larger = {"hidden_size": 512, "intermediate_size": 1536, "num_hidden_layers": 4}
    sizes = TINY_LLAMA | ({} if harness.is_rehearsal else larger)
    seconds, batch, length = (1, 2, 64) if harness.is_rehearsal else (60, 32, 512)
    model = build("llama", sizes, harness.torch_device, torch.float32).train()
    tokenizer = byte_tokenizer()
    tokens = torch.tensor(tokenizer.encode(harness.text.read_text()).ids)
    windows = tokens.to(harness.torch_device).unfold(0, length, 1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=6e-4, weight_decay=0.1)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        inputs = windows[torch.randint(len(windows), (batch,))]
        with torch.autocast(harness.torch_device, torch.bfloat16):
            model(inputs, labels=inputs).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.bfloat16().save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder
