"""A tiny checkpoint of each architecture, laid out as its makers publish it."""

import json
from functools import partial

import torch
import transformers
from recent_families import RECENT, RECENT_VARIANTS
from reference import AWKWARD, edit_json, randomise
from safetensors.torch import save_file
from transformers.models.bloom.modeling_bloom import build_alibi_tensor

BAICHUAN2_VOCABULARY = 125696
CHATGLM_NAMES = {
    "model.embed_tokens": "transformer.embedding.word_embeddings",
    "model.layers": "transformer.encoder.layers",
    "model.norm": "transformer.encoder.final_layernorm",
    "lm_head": "transformer.output_layer",
    "self_attn.": "self_attention.",
    "o_proj": "dense",
    "gate_up_proj": "dense_h_to_4h",
    "down_proj": "dense_4h_to_h",
}


def build(model_type, sizes):
    config = transformers.AutoConfig.for_model(model_type, pad_token_id=None, **sizes)
    config.bos_token_id, config.eos_token_id = 1, 2
    return randomise(
        transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    )


def saved(model, folder):
    model.save_pretrained(folder)
    return model


def save_as(folder, config, tensors):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file({name: t.clone() for name, t in tensors.items()}, folder / "model.safetensors")


def renamed(tensors, names):
    for old, new in names.items():
        tensors = {name.replace(old, new): tensor for name, tensor in tensors.items()}
    return tensors


def fuse_qkv(tensors, fused):
    for name in [name for name in tensors if "q_proj" in name]:
        parts = [tensors.pop(name.replace("q_proj", f"{letter}_proj")) for letter in "qkv"]
        tensors[name.replace("q_proj", fused)] = torch.cat(parts)
    return tensors


def like_llama(model_type, folder, **sizes):
    return saved(build(model_type, AWKWARD | sizes), folder)


def like_bloom(model_type, folder, **sizes):
    kept = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads")
    return saved(build(model_type, {key: AWKWARD[key] for key in kept} | sizes), folder)


def refined_web(folder, **sizes):
    """Falcon 40B under the names that it was first published with."""
    model = like_bloom("falcon", folder, new_decoder_architecture=True, num_kv_heads=2, **sizes)
    edit_json(
        folder / "config.json",
        *("new_decoder_architecture", "num_kv_heads", "num_attention_heads", "num_hidden_layers"),
        model_type="RefinedWeb",
        n_head_kv=2,
        n_head=model.config.num_attention_heads,
        n_layer=model.config.num_hidden_layers,
    )
    return model


def use_alibi(llama):
    """Stops its RoPE, and adds Bloom's slopes to its attention mask."""
    llama.model.rotary_emb.inv_freq.zero_()

    def add_mask(_module, args, options):
        length, heads = args[0].shape[1], llama.config.num_attention_heads
        slopes = build_alibi_tensor(torch.ones(1, length), heads, torch.float32)
        future = torch.full((length, length), -torch.inf).triu(1)
        return args, options | {"attention_mask": (slopes + future)[None]}

    llama.register_forward_pre_hook(add_mask, with_kwargs=True)


def baichuan(folder, *, alibi=False, **sizes):
    """A Llama with its query, key and value in one matrix."""
    sizes = AWKWARD | sizes
    sizes["num_key_value_heads"] = sizes["num_attention_heads"]
    model = build("llama", sizes)
    config = sizes | {"model_type": "baichuan", "rms_norm_eps": model.config.rms_norm_eps}
    config["architectures"] = ["BaichuanForCausalLM"]
    del config["num_key_value_heads"]
    if alibi:
        config["model_max_length"] = config.pop("max_position_embeddings")
        use_alibi(model)
    if sizes["vocab_size"] == BAICHUAN2_VOCABULARY:
        model.lm_head.weight.data *= 3
    save_as(folder, config, fuse_qkv(model.state_dict(), "W_pack"))
    if sizes["vocab_size"] == BAICHUAN2_VOCABULARY:
        model.lm_head.weight.data = torch.nn.functional.normalize(model.lm_head.weight.data)
    return model


def chatglm(folder, *, rope=None, own=None, **sizes):
    """transformers' GLM under the names of ChatGLM's own code."""
    sizes = AWKWARD | sizes
    head_size = sizes["hidden_size"] // sizes["num_attention_heads"]
    rope = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5} | (rope or {})
    model = build("glm", sizes | {"head_dim": head_size, "rope_parameters": rope})
    config = {
        "model_type": "chatglm",
        "architectures": ["ChatGLMModel"],
        "num_layers": sizes["num_hidden_layers"],
        "hidden_size": sizes["hidden_size"],
        "ffn_hidden_size": sizes["intermediate_size"],
        "num_attention_heads": sizes["num_attention_heads"],
        "kv_channels": head_size,
        "multi_query_attention": True,
        "multi_query_group_num": sizes["num_key_value_heads"],
        "padded_vocab_size": sizes["vocab_size"],
        "seq_length": sizes["max_position_embeddings"],
        "layernorm_epsilon": model.config.rms_norm_eps,
        "rmsnorm": True,
        "add_qkv_bias": True,
        "add_bias_linear": False,
        "apply_query_key_layer_scaling": True,
        "apply_residual_connection_post_layernorm": False,
    }
    tensors = renamed(fuse_qkv(model.state_dict(), "query_key_value"), CHATGLM_NAMES)
    tensors["transformer.rotary_pos_emb.inv_freq"] = model.model.rotary_emb.inv_freq
    save_as(folder, config | (own or {}), tensors)
    return model


new_falcon = partial(like_bloom, "falcon", new_decoder_architecture=True, num_kv_heads=2)

# Each saves into a folder, and returns the model that gives the expected logits.
FAMILIES = {
    "llama": partial(like_llama, "llama"),
    "mistral": partial(like_llama, "mistral", sliding_window=None, head_dim=20),
    "qwen2": partial(like_llama, "qwen2", tie_word_embeddings=True),
    "qwen3": partial(like_llama, "qwen3", head_dim=20),
    "baichuan 7B": partial(baichuan, num_hidden_layers=32),
    "baichuan 13B": partial(baichuan, alibi=True, num_hidden_layers=40),
    "baichuan2": partial(baichuan, vocab_size=BAICHUAN2_VOCABULARY),
    "chatglm3": chatglm,
    "glm-4 as chatglm": partial(chatglm, rope={"rope_theta": 5e6}, own={"rope_ratio": 500}),
    "glm": partial(like_llama, "glm", head_dim=12),
    "glm4": partial(like_llama, "glm4", head_dim=20),
    "bloom": partial(like_bloom, "bloom"),
    "falcon 7B": partial(like_bloom, "falcon"),
    "falcon 40B": new_falcon,
    "falcon2": partial(
        new_falcon, num_ln_in_parallel_attn=1, tie_word_embeddings=False, ffn_hidden_size=107
    ),
} | RECENT

# What only a folder can hold.
VARIANTS = {
    "mistral with a window": partial(like_llama, "mistral", sliding_window=37),
    "qwen2 with a window": partial(
        like_llama, "qwen2", use_sliding_window=True, sliding_window=21, max_window_layers=1
    ),
    "qwen3 with biases": partial(like_llama, "qwen3", head_dim=20, attention_bias=True),
    "baichuan2 13B": partial(baichuan, alibi=True, vocab_size=BAICHUAN2_VOCABULARY),
    "chatglm2 32k": partial(
        chatglm,
        rope={"rope_type": "linear", "factor": 16.0},
        own={"rope_ratio": 16, "_name_or_path": "THUDM/chatglm2-6b-32k"},
    ),
    "falcon as RefinedWeb": refined_web,
    "falcon in series": partial(
        like_bloom, "falcon", parallel_attn=False, multi_query=False, bias=True
    ),
} | RECENT_VARIANTS
