#include "base/error.h"
#include "model/architecture.h"

namespace chaski::model {
namespace {

struct TensorNames {
  std::string embedding, final_norm, head, layer;
  std::string attention_norm, query, key, value, attention_output, mlp_norm, gate, up, down;
};

TensorNames hugging_face_names() {
  return {"model.embed_tokens",
          "model.norm",
          "lm_head",
          "model.layers.",
          "input_layernorm",
          "self_attn.q_proj",
          "self_attn.k_proj",
          "self_attn.v_proj",
          "self_attn.o_proj",
          "post_attention_layernorm",
          "mlp.gate_proj",
          "mlp.up_proj",
          "mlp.down_proj"};
}

TensorNames gguf_names() {
  return {"token_embd", "output_norm", "output",   "blk.",     "attn_norm", "attn_q",  "attn_k",
          "attn_v",     "attn_output", "ffn_norm", "ffn_gate", "ffn_up",    "ffn_down"};
}

ModelSpec from_config(const Fields& config) {
  if (const auto activation = config.get<std::string>("hidden_act", "silu"); activation != "silu") {
    fail("{}: the activation \"{:.40}\" is not supported", config.source(), activation);
  }
  ModelSpec spec{.architecture = config.require<std::string>("model_type")};
  spec.layers = read_size(config, "num_hidden_layers");
  spec.hidden = read_size(config, "hidden_size");
  spec.feed_forward = read_size(config, "intermediate_size");
  spec.heads = read_size(config, "num_attention_heads");
  spec.kv_heads = read_size(config, "num_key_value_heads", spec.heads);
  spec.head_size = read_size(config, "head_dim", spec.hidden / spec.heads);
  spec.vocabulary = read_size(config, "vocab_size");
  spec.declared_context =
      read_size(config, "max_position_embeddings", config.get("max_sequence_length", 2048));
  spec.norm_epsilon = static_cast<float>(config.get("rms_norm_eps", 1e-6));
  spec.rope = read_rope(config, spec.head_size, spec.declared_context);
  spec.tied_embeddings = config.get("tie_word_embeddings", false);
  spec.qkv_bias = spec.attention_output_bias = config.get("attention_bias", false);
  spec.mlp_bias = config.get("mlp_bias", false);
  const std::string type = config.get("dtype", config.get<std::string>("torch_dtype", ""));
  spec.declared_type = float_type_named(type).value_or(FloatType::F16);
  return spec;
}

ModelSpec from_gguf(const checkpoint::Checkpoint& checkpoint) {
  const Fields metadata = checkpoint.fields();
  ModelSpec spec{.architecture = metadata.require<std::string>("general.architecture")};
  const std::string key = spec.architecture + ".";
  if (metadata.get(key + "expert_count", 0) > 1) {
    fail("{} is a mixture of experts, which chaski does not run", metadata.source());
  }
  spec.layers = read_size(metadata, key + "block_count");
  spec.hidden = read_size(metadata, key + "embedding_length");
  spec.feed_forward = read_size(metadata, key + "feed_forward_length");
  spec.heads = read_size(metadata, key + "attention.head_count");
  spec.kv_heads = read_size(metadata, key + "attention.head_count_kv", spec.heads);
  spec.head_size = read_size(metadata, key + "attention.key_length", spec.hidden / spec.heads);
  spec.vocabulary =
      metadata.has(key + "vocab_size")
          ? read_size(metadata, key + "vocab_size")
          : std::ssize(metadata.require<std::vector<std::string>>("tokenizer.ggml.tokens"));
  spec.declared_context = read_size(metadata, key + "context_length");
  spec.norm_epsilon =
      static_cast<float>(metadata.require<double>(key + "attention.layer_norm_rms_epsilon"));
  spec.rope = read_gguf_rope(metadata, key, spec.head_size, spec.declared_context);
  spec.tied_embeddings = !checkpoint.tensors.contains("output.weight");
  spec.qkv_bias = checkpoint.tensors.contains("blk.0.attn_q.bias");
  spec.attention_output_bias = checkpoint.tensors.contains("blk.0.attn_output.bias");
  spec.mlp_bias = checkpoint.tensors.contains("blk.0.ffn_up.bias");
  return spec;
}

LayerWeights find_layer(const ModelSpec& spec, TensorFinder& tensors, const TensorNames& names,
                        int index) {
  const std::string layer = fmt::format("{}{}.", names.layer, index);
  const auto rotated = [&](const std::string& name, int rows) {
    const Linear linear = tensors.linear(layer + name, rows, spec.hidden, spec.qkv_bias);
    return tensors.is_gguf() ? pairs_to_halves(linear, spec.head_size, spec.rope.dimensions)
                             : linear;
  };
  return {
      .attention_norm = tensors.norm(layer + names.attention_norm, spec.hidden),
      .qkv =
          stack({rotated(names.query, spec.query_width()), rotated(names.key, spec.kv_width()),
                 tensors.linear(layer + names.value, spec.kv_width(), spec.hidden, spec.qkv_bias)}),
      .attention_output = tensors.linear(layer + names.attention_output, spec.hidden,
                                         spec.query_width(), spec.attention_output_bias),
      .mlp_norm = tensors.norm(layer + names.mlp_norm, spec.hidden),
      .gate = tensors.linear(layer + names.gate, spec.feed_forward, spec.hidden, spec.mlp_bias),
      .up = tensors.linear(layer + names.up, spec.feed_forward, spec.hidden, spec.mlp_bias),
      .down = tensors.linear(layer + names.down, spec.hidden, spec.feed_forward, spec.mlp_bias)};
}

}  // namespace

ModelSpec read_llama_spec(const checkpoint::Checkpoint& checkpoint) {
  const bool is_gguf = checkpoint.convention == checkpoint::Convention::Gguf;
  return is_gguf ? from_gguf(checkpoint) : from_config(checkpoint.fields());
}

ModelWeights find_llama_weights(const ModelSpec& spec, TensorFinder& tensors) {
  TensorNames names = tensors.is_gguf() ? gguf_names() : hugging_face_names();
  // Of two tied tensors, safetensors' own writer keeps the first by name.
  if (spec.tied_embeddings && !tensors.has(names.embedding + ".weight") &&
      tensors.has(names.head + ".weight")) {
    names.embedding = names.head;
  }
  ModelWeights weights{.embedding = tensors.linear(names.embedding, spec.vocabulary, spec.hidden)};
  for (int index = 0; index < spec.layers; ++index) {
    weights.layers.push_back(find_layer(spec, tensors, names, index));
  }
  weights.final_norm = tensors.norm(names.final_norm, spec.hidden);
  if (spec.tied_embeddings) {
    tensors.skip(names.head + ".weight");
  } else {
    weights.head = tensors.linear(names.head, spec.vocabulary, spec.hidden);
  }
  if (tensors.has("rope_freqs.weight")) {
    weights.rope_divisors = tensors.vector("rope_freqs.weight", spec.rope.dimensions / 2);
  }
  return weights;
}

}  // namespace chaski::model
