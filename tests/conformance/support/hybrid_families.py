"""Tiny checkpoints of Qwen's hybrids, and their draft heads."""

import json
from functools import partial

import torch
import transformers
from families import save_as
from packers import tensors_in
from recent_families import config_of
from sparse_families import QWEN2, randomise_all
from transformers.modeling_layers import MtpModel

LINEAR, FULL = "linear_attention", "full_attention"
NETS = {
    "num_hidden_layers": 4,
    "full_attention_interval": 2,
    "head_dim": 24,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 20,
    "linear_value_head_dim": 12,
}
EXPERTS = NETS | QWEN2
# The tests' 150 tokens are far past this budget. With many index heads, no two scores tie at zero.
STREAMS = {
    "partial_rotary_factor": 0.25,
    "hc_count": 3,
    "hc_lowrank": 10,
    "indexer_n_heads": 24,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 10,
    "indexer_budget": 24,
    "indexer_compress_ratio": 4,
}
NGRAMS = {
    "ple_layer_ids": [1, 3],
    "ple_embed_dim": 20,
    "heads_per_ngram": 2,
    "ngram_vocab_size_base": 50,
    "make_ngram_vocab_size_divisible_by": 8,
    "split_ngram_parts": 4,
}
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
VISION |= {"out_hidden_size": 72, "patch_size": 2, "num_position_embeddings": 4}
EAGER = {"attn_implementation": "eager", "experts_implementation": "eager"}


def randomise_hybrid(model):
    randomise_all(model)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            # Every norm but the delta net's multiplies by 1 + w.
            if weight.ndim == 1 and name.endswith("weight") and "linear_attn.norm" not in name:
                weight -= 1
            # Heads forget within a few tokens, or within a hundred.
            if name.endswith("A_log"):
                weight.uniform_(-4.5, 0)
    return model


def hybrid_model(model_type, usual, folder, saving=None, **sizes):
    config = config_of(model_type, usual | sizes)
    model = randomise_hybrid(transformers.AutoModelForCausalLM.from_config(config, **EAGER))
    model.save_pretrained(folder, **saving or {})
    return model


def wrapped_hybrid(wrapper, usual, folder, **sizes):
    text = config_of(f"{wrapper}_text", usual | sizes).to_dict()
    config = transformers.AutoConfig.for_model(
        wrapper, text_config=text, vision_config=dict(VISION)
    )
    model = randomise_hybrid(transformers.AutoModelForImageTextToText.from_config(config, **EAGER))
    model.save_pretrained(folder)
    return model


# Those that GGUF holds.
HYBRID = {
    "qwen3_5": partial(hybrid_model, "qwen3_5_text", NETS | {"tie_word_embeddings": True}),
    "qwen3_5_moe": partial(hybrid_model, "qwen3_5_moe_text", EXPERTS),
    "qwen3_next": partial(hybrid_model, "qwen3_next", EXPERTS),
    "qwen3_5 with a tower": partial(wrapped_hybrid, "qwen3_5", NETS),
    "qwen3_5_moe with a tower": partial(wrapped_hybrid, "qwen3_5_moe", EXPERTS),
}

QWEN4 = {
    "qwen4": partial(hybrid_model, "qwen4_text", NETS | STREAMS),
    "qwen4_moe": partial(hybrid_model, "qwen4_moe_text", EXPERTS | STREAMS | NGRAMS),
    "qwen4_exp": partial(
        hybrid_model,
        "qwen4_exp_text",
        EXPERTS
        | STREAMS
        | NGRAMS
        | {
            "output_gate_type": "sigmoid",
            "ngram_size": 4,
            "ple_embed_dim": 18,
            "indexer_compress_ratio": 8,
        },
    ),
    "qwen4 with a tower": partial(wrapped_hybrid, "qwen4", NETS | STREAMS),
    "qwen4_moe with a tower": partial(wrapped_hybrid, "qwen4_moe", EXPERTS | STREAMS | NGRAMS),
    "qwen4_exp with a tower": partial(wrapped_hybrid, "qwen4_exp", EXPERTS | STREAMS | NGRAMS),
}

HYBRID_VARIANTS = {
    "qwen3_5 that ends in a delta net": partial(
        HYBRID["qwen3_5"],
        layer_types=[FULL, LINEAR, FULL, LINEAR],
        attention_bias=True,
        linear_conv_kernel_dim=2,
    ),
    "qwen3_5_moe, packed": partial(HYBRID["qwen3_5_moe"], saving={"save_original_format": False}),
    "qwen3_next with dense layers": partial(
        HYBRID["qwen3_next"], mlp_only_layers=[1], norm_topk_prob=False
    ),
    "qwen4_moe, packed": partial(QWEN4["qwen4_moe"], saving={"save_original_format": False}),
}

HEAD_NAMES = {
    "layers.0.mtp_block.": "layers.0.",
    "layers.0.eh_proj.": "fc.",
    "layers.0.e_proj.": "fc_embedding.",
    "layers.0.h_proj.": "fc_hidden.",
    "layers.0.enorm.": "pre_fc_norm_embedding.",
    "layers.0.hnorm.": "pre_fc_norm_hidden.",
    "layers.0.post_norm.": "norm.",
    "layers.0.hyper_connection_mixer.": "hyper_connection_mixer.",
}


def add_draft_head(model, folder):
    """Adds a random head to a saved model, under Qwen's names. Returns its MtpModel."""
    config = model.config.get_text_config()
    config.num_mtp_layers = 1
    config.mtp_layer_types = ["indexed_attention" if hasattr(config, "hc_count") else FULL]
    head = MtpModel(model, 1).eval()
    head.layers.config = config
    randomise_hybrid(head.layers)
    tensors = tensors_in(folder)
    for name, tensor in head.state_dict().items():
        for own, published in HEAD_NAMES.items():
            if name.startswith(own):
                tensors["mtp." + name.replace(own, published)] = tensor
    saved = json.loads((folder / "config.json").read_text())
    saved.get("text_config", saved)["mtp_num_hidden_layers"] = 1
    save_as(folder, saved, tensors)
    return head
