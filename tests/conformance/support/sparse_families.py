"""Tiny checkpoints of the families that have experts, and of Gemma 4."""

import json
from functools import partial

import torch
import transformers
from recent_families import GRANITE, WINDOW, YARN, config_of
from reference import randomise

SLIDING, FULL = "sliding_attention", "full_attention"
EXPERTS = {"num_local_experts": 6, "num_experts_per_tok": 2}
QWEN = {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 43}
QWEN2 = QWEN | {"shared_expert_intermediate_size": 75}
QWEN3 = QWEN | {"head_dim": 20, "norm_topk_prob": True}
GPT_OSS = EXPERTS | {
    "head_dim": 20,
    "sliding_window": WINDOW,
    "rope_parameters": YARN | {"truncate": False},
}
GLM = {
    "num_hidden_layers": 3,
    "head_dim": 20,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 43,
    "n_shared_experts": 2,
    "routed_scaling_factor": 1.5,
    "attention_bias": True,
}
GEMMA4 = {
    "num_hidden_layers": 3,
    "layer_types": [SLIDING, SLIDING, FULL],
    "head_dim": 20,
    "global_head_dim": 32,
    "sliding_window": WINDOW,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 3.0,
}
GEMMA4_DENSE = GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA4_SMALL = GEMMA4 | {
    "num_hidden_layers": 6,
    "layer_types": [SLIDING, FULL] * 3,
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 24,
    "vocab_size_per_layer_input": 211,
}
GEMMA4_SPARSE = GEMMA4_DENSE | {
    "enable_moe_block": True,
    "num_experts": 6,
    "top_k_experts": 2,
    "moe_intermediate_size": 43,
}


def randomise_all(model):
    """Also sizes what `randomise` does not know: stacks of experts, scales and buffers."""
    randomise(model)
    is_gpt_oss = model.config.model_type == "gpt_oss"
    with torch.no_grad():
        for name, weight in [*model.named_parameters(), *model.named_buffers()]:
            if weight.ndim == 3:
                weight.normal_(0, weight.shape[1 if is_gpt_oss else 2] ** -0.5)
            # Some of gpt-oss's gates must reach the clamp.
            if is_gpt_oss and name.endswith("gate_up_proj"):
                weight *= 3
            if is_gpt_oss and name.endswith("down_proj"):
                weight /= 6
            if name.endswith(("scale", "layer_scalar")) and "embed" not in name:
                weight.normal_(1, 0.2)
            if name.endswith("router.scale"):
                weight *= len(weight) ** 0.5
            # Gemma 4 does not scale its scores, so its query norms are small.
            if "gemma4" in model.config.model_type and name.endswith("q_norm.weight"):
                weight /= 4
            if name.endswith(("sinks", "correction_bias")):
                weight.normal_(0, 1 if name.endswith("sinks") else 0.2)
    return model


def build(model_type, usual, **sizes):
    sizes = usual | sizes
    if "vocab_size" in sizes and "vocab_size_per_layer_input" in sizes:
        sizes["vocab_size_per_layer_input"] = sizes["vocab_size"]
    return config_of(model_type, sizes)


def sparse_model(model_type, usual, folder, saving=None, **sizes):
    config = build(model_type, usual, **sizes)
    options = {"attn_implementation": "eager", "experts_implementation": "eager"}
    model = randomise_all(transformers.AutoModelForCausalLM.from_config(config, **options))
    model.save_pretrained(folder, **saving or {})
    return model


def gemma4_with_a_tower(folder, **sizes):
    tower = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 8}
    tower |= {"num_attention_heads": 2, "num_key_value_heads": 2, "position_embedding_size": 8}
    config = transformers.Gemma4Config(
        text_config=build("gemma4_text", GEMMA4_SMALL, pad_token_id=0, **sizes), vision_config=tower
    )
    model = transformers.AutoModelForImageTextToText.from_config(config)
    randomise_all(model).save_pretrained(folder)
    return model


def use_published_spelling(folder):
    """Rewrites the keys that transformers 5.27 saves otherwise than the makers did."""
    outer = json.loads((folder / "config.json").read_text())
    config = outer.get("text_config", outer)
    if full := list(config.pop("per_layer_config", {}).values()):
        config["global_head_dim"] = full[0]["head_dim"]
        config["num_global_key_value_heads"] = full[0].get("num_key_value_heads")
    else:
        rope = config.pop("rope_parameters")
        for key in rope.keys() & {"rope_theta", "partial_rotary_factor"}:
            config[key] = rope.pop(key)
        config["rope_scaling"] = None if rope["rope_type"] == "default" else rope
    if config["model_type"] == "qwen3_moe":
        config["num_experts"] = config.pop("num_local_experts")
    if config["model_type"] == "gpt_oss":
        config["experts_per_token"] = config["num_experts_per_tok"]
    (folder / "config.json").write_text(json.dumps(outer))


# As in families.FAMILIES.
SPARSE = {
    "granitemoe": partial(sparse_model, "granitemoe", GRANITE | EXPERTS),
    "qwen2_moe": partial(sparse_model, "qwen2_moe", QWEN2),
    "qwen3_moe": partial(sparse_model, "qwen3_moe", QWEN3),
    "mixtral": partial(sparse_model, "mixtral", EXPERTS),
    "gpt_oss": partial(sparse_model, "gpt_oss", GPT_OSS),
    "glm4_moe": partial(sparse_model, "glm4_moe", GLM),
    "glm4_moe in groups": partial(
        sparse_model, "glm4_moe", GLM | {"n_group": 4, "topk_group": 2, "use_qk_norm": True}
    ),
    "gemma4": partial(sparse_model, "gemma4_text", GEMMA4_DENSE),
    "gemma4 small": partial(sparse_model, "gemma4_text", GEMMA4_SMALL),
    "gemma4 sparse": partial(sparse_model, "gemma4_text", GEMMA4_SPARSE),
    "gemma4 with a tower": gemma4_with_a_tower,
}

# What GGUF cannot hold.
SPARSE_VARIANTS = {
    "qwen2_moe with dense layers": partial(
        SPARSE["qwen2_moe"], num_hidden_layers=4, decoder_sparse_step=2, mlp_only_layers=[3]
    ),
    "qwen2_moe that normalises": partial(
        SPARSE["qwen2_moe"], norm_topk_prob=True, use_sliding_window=True, sliding_window=WINDOW
    ),
    "qwen3_moe that does not": partial(SPARSE["qwen3_moe"], norm_topk_prob=False),
    "gemma4 that shares earlier caches": partial(
        SPARSE["gemma4 small"], layer_types=[SLIDING, FULL, SLIDING, SLIDING, SLIDING, FULL]
    ),
    "gpt_oss with another clamp": partial(SPARSE["gpt_oss"], swiglu_limit=2.0, swiglu_alpha=1.2),
}

# What only a folder tells apart.
SPARSE_FOLDERS = {
    "gemma4_unified": partial(
        sparse_model,
        "gemma4_unified_text",
        {key: value for key, value in GEMMA4_DENSE.items() if "layer_input" not in key},
    ),
    "glm4_moe without norm_topk_prob": partial(SPARSE["glm4_moe"], norm_topk_prob=False),
} | {
    f"{name}, packed": partial(SPARSE[name], saving={"save_original_format": False})
    for name in ("granitemoe", "qwen3_moe", "mixtral")
}
