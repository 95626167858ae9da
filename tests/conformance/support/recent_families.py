"""Tiny checkpoints of the families whose layers differ, or that have multipliers."""

import copy
import json
from functools import partial

import numpy as np
import transformers
from reference import AWKWARD, randomise

WINDOW = 21
# The caps are so low that they matter for random weights.
GEMMA = {"head_dim": 20, "query_pre_attn_scalar": 20, "sliding_window": WINDOW}
GEMMA2 = GEMMA | {"attn_logit_softcapping": 1.5, "final_logit_softcapping": 3.0}
GEMMA3 = GEMMA | {
    "num_hidden_layers": 7,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 3e4},
        "sliding_attention": {"rope_type": "default", "rope_theta": 500.0},
    },
}
GRANITE = {
    "embedding_multiplier": 12.0,
    "attention_multiplier": 0.15,
    "residual_multiplier": 0.4,
    "logits_scaling": 2.5,
    "tie_word_embeddings": True,
}
SMOLLM3 = {"num_hidden_layers": 5, "rope_parameters": {"rope_type": "default", "rope_theta": 5e3}}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 1e4,
    "factor": 8.0,
    "original_max_position_embeddings": 32,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
}
MINISTRAL3 = {
    "head_dim": 20,
    "rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3},
}
LONGROPE_CONTEXT = 32
TOWER = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 8,
    "patch_size": 2,
}


def config_of(model_type, sizes):
    sizes = copy.deepcopy(AWKWARD | {"pad_token_id": None} | sizes)
    return transformers.AutoConfig.for_model(model_type, bos_token_id=1, eos_token_id=2, **sizes)


def saved_at_random(auto_class, config, folder):
    model = randomise(auto_class.from_config(config, attn_implementation="eager"))
    if config.model_type.startswith("gemma"):
        # Its norms multiply by 1 + w.
        for name, weight in model.named_parameters():
            weight.data -= 1 if name.endswith("norm.weight") else 0
    model.save_pretrained(folder)
    return model


def text_model(model_type, usual, folder, **sizes):
    config = config_of(model_type, usual | sizes)
    return saved_at_random(transformers.AutoModelForCausalLM, config, folder)


def wrapped(wrapper, model_type, usual, folder, **sizes):
    text = config_of(model_type, usual | sizes)
    tower = "siglip_vision_model" if wrapper == "gemma3" else "pixtral"
    config = transformers.AutoConfig.for_model(
        wrapper,
        text_config=text,
        vision_config=transformers.AutoConfig.for_model(tower, **TOWER),
        tie_word_embeddings=text.tie_word_embeddings,
        **({"mm_tokens_per_image": 4} if wrapper == "gemma3" else {}),
    )
    return saved_at_random(transformers.AutoModelForImageTextToText, config, folder)


def with_longrope(folder, turned_share=1.0, **sizes):
    sizes = AWKWARD | sizes
    pairs = int(sizes["hidden_size"] // sizes["num_attention_heads"] * turned_share) // 2
    rng = np.random.default_rng(0)
    rope = {
        "rope_type": "longrope",
        "rope_theta": 1e4,
        "partial_rotary_factor": turned_share,
        "short_factor": rng.uniform(1, 2, pairs).tolist(),
        "long_factor": rng.uniform(2, 9, pairs).tolist(),
    }
    usual = {"rope_parameters": rope, "original_max_position_embeddings": LONGROPE_CONTEXT}
    return text_model("phi3", usual, folder, **sizes)


def use_old_spelling(folder):
    """Rewrites a config as transformers 4 wrote it, which is how most are published."""
    outer = json.loads((folder / "config.json").read_text())
    config = outer.get("text_config", outer)
    rope = config.pop("rope_parameters")
    if "full_attention" in rope:
        config["rope_local_base_freq"] = rope["sliding_attention"]["rope_theta"]
        config["sliding_window_pattern"] = config["layer_types"].index("full_attention") + 1
        rope = rope["full_attention"]
    config["rope_theta"] = rope.pop("rope_theta")
    if "partial_rotary_factor" in rope:
        config["partial_rotary_factor"] = rope.pop("partial_rotary_factor")
    if rope["rope_type"] == "longrope":
        rope = {"type": "su"} | {key: rope[key] for key in ("short_factor", "long_factor")}
    config["rope_scaling"] = None if rope.get("rope_type") == "default" else rope
    for key in ("layer_types", "_sliding_window_pattern", "no_rope_layers"):
        config.pop(key, None)
    for holder in (outer, config):
        holder["torch_dtype"] = holder.pop("dtype", "float32")
    (folder / "config.json").write_text(json.dumps(outer))


# As in families.FAMILIES.
RECENT = {
    "gemma2": partial(text_model, "gemma2", GEMMA2),
    "gemma3": partial(text_model, "gemma3_text", GEMMA3),
    "gemma3 with a tower": partial(wrapped, "gemma3", "gemma3_text", GEMMA3),
    "phi3": partial(text_model, "phi3", {"sliding_window": WINDOW}),
    "phi3.5": with_longrope,
    "phi4-mini": partial(with_longrope, turned_share=0.5, tie_word_embeddings=True),
    "granite": partial(text_model, "granite", GRANITE),
    "smollm3": partial(text_model, "smollm3", SMOLLM3),
    "ministral3": partial(text_model, "ministral3", MINISTRAL3),
    "ministral3 with a tower": partial(wrapped, "mistral3", "ministral3", MINISTRAL3),
}

# What only a folder can hold.
RECENT_VARIANTS = {
    "gemma2 with its own scalar": partial(
        RECENT["gemma2"], query_pre_attn_scalar=9, attention_bias=True, final_logit_softcapping=None
    ),
    "gemma3 with other windows": partial(
        RECENT["gemma3"],
        num_hidden_layers=3,
        layer_types=["full_attention", "sliding_attention", "sliding_attention"],
        final_logit_softcapping=3.0,
    ),
    "smollm3 with windows": partial(
        RECENT["smollm3"],
        no_rope_layers=[0, 1, 1, 0, 1],
        use_sliding_window=True,
        sliding_window=WINDOW,
    ),
    "mistral with a tower": partial(
        wrapped, "mistral3", "mistral", {"head_dim": 20, "sliding_window": None}
    ),
}
