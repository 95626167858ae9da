"""Embedding models and rerankers as GGUF files, written by the `gguf` package."""

import base64
import json

import gguf


def add_vocabulary(writer, folder):
    """As llama.cpp's converter writes each kind."""
    described = json.loads((folder / "tokenizer.json").read_text())
    model, kinds = described["model"], gguf.TokenType
    if model["type"] == "Unigram":
        tokens, scores = zip(*model["vocab"], strict=True)
        rules = base64.b64decode(described["normalizer"]["precompiled_charsmap"])
        writer.add_token_scores(scores)
        writer.add_precompiled_charsmap(rules)
        writer.add_add_space_prefix(True)
        writer.add_remove_extra_whitespaces(True)
    else:
        ids = model["vocab"] | {
            token["content"]: token["id"] for token in described["added_tokens"]
        }
        tokens = sorted(ids, key=ids.get)
    added = {token["content"]: token["special"] for token in described["added_tokens"]}
    types = [
        kinds.NORMAL if t not in added else kinds.CONTROL if added[t] else kinds.USER_DEFINED
        for t in tokens
    ]
    if model["type"] == "Unigram":
        types[model["unk_id"]] = kinds.UNKNOWN
    if model["type"] == "WordPiece":
        tokens = [t if t in added else t[2:] if t.startswith("##") else "▁" + t for t in tokens]
    writer.add_tokenizer_model({"WordPiece": "bert", "Unigram": "t5", "BPE": "gpt2"}[model["type"]])
    writer.add_tokenizer_pre("smollm" if model["type"] == "BPE" else "default")
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    gguf.SpecialVocab(folder, load_merges=model["type"] == "BPE").add_to_gguf(writer)


def write_gguf(path, folder, model, pooling, kind=gguf.GGMLQuantizationType.F32, more=None):
    """The model in llama.cpp's form, by the `gguf` package's own table of names."""
    config = model.config
    is_encoder = config.model_type != "qwen3"
    writer = gguf.GGUFWriter(path, "bert" if is_encoder else "qwen3")
    first_position = config.pad_token_id + 1 if "roberta" in config.model_type else 0
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings - first_position)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    if is_encoder:
        writer.add_causal_attention(False)
        writer.add_layer_norm_eps(config.layer_norm_eps)
        writer.add_token_type_count(config.type_vocab_size)
    else:
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_key_length(config.head_dim)
        writer.add_value_length(config.head_dim)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if pooling is not None:
        writer.add_pooling_type(pooling)
    add_vocabulary(writer, folder)
    if more:
        more(writer)

    family = gguf.MODEL_ARCH.BERT if is_encoder else gguf.MODEL_ARCH.QWEN3
    names = gguf.get_tensor_name_map(family, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        own = name.removeprefix("bert.").removeprefix("roberta.")
        own = own.replace("classifier.weight", "classifier.out_proj.weight")
        own = own.replace("classifier.bias", "classifier.out_proj.bias")
        if own.startswith(("pooler.", "lm_head.")):
            continue
        values = weight.detach().numpy()[first_position if "position_" in own else 0 :]
        stored = names.get_name(own, try_suffixes=[".weight", ".bias"])
        own_kind = kind if values.ndim == 2 and "blk." in stored else gguf.GGMLQuantizationType.F32
        writer.add_tensor(stored, gguf.quantize(values, own_kind), raw_dtype=own_kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
