#include "model/gguf_form.h"

#include "base/error.h"

namespace chaski::model {

ModelSpec read_gguf_spec(const checkpoint::Checkpoint& checkpoint, const GgufForm& form) {
  const Fields metadata = checkpoint.fields();
  const std::string key = fmt::format("{}.", form.name);
  if (metadata.get(key + "expert_count", 0) > 1) {
    fail("{} is a mixture of experts, which chaski does not run", metadata.source());
  }
  for (const char* unfollowed :
       {"rope.dimension_sections", "attention.clamp_kqv", "attention.scale", "logit_scale"}) {
    if (metadata.is_set(key + unfollowed))
      fail("{}: \"{}{}\" is not supported", metadata.source(), key, unfollowed);
  }
  ModelSpec spec;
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
  form.imply(spec);
  if (spec.alibi == 0) {
    spec.rope = read_gguf_rope(metadata, key, spec.head_size, spec.declared_context);
  } else if (spec.declared_context == spec.hidden) {
    // What llama.cpp's converter writes for a Bloom, whose config has no context.
    spec.declared_context = 2048;
  }
  spec.norm_epsilon = static_cast<float>(
      metadata.require<double>(key + (spec.layer_norm ? "attention.layer_norm_epsilon"
                                                      : "attention.layer_norm_rms_epsilon")));

  const auto has = [&](std::string_view tensor) { return checkpoint.tensors.contains(tensor); };
  spec.tied_embeddings = !has("output.weight");
  spec.qkv_bias = has("blk.0.attn_q.bias") || has("blk.0.attn_qkv.bias");
  spec.attention_output_bias = has("blk.0.attn_output.bias");
  spec.mlp_bias = has("blk.0.ffn_up.bias");
  spec.shared_norm = spec.parallel_block && !has("blk.0.attn_norm_2.weight");
  return spec;
}

TensorNames gguf_names(const ModelSpec& spec, const GgufForm& form) {
  const bool has_two_input_norms = spec.parallel_block && !spec.shared_norm;
  return {.root = "",
          .embedding = "token_embd",
          .embedding_norm = "token_embd_norm",
          .layers = "blk",
          .final_norm = "output_norm",
          .head = "output",
          .attention_norm = has_two_input_norms ? "attn_norm_2" : "attn_norm",
          .query = "attn_q",
          .key = "attn_k",
          .value = "attn_v",
          .qkv = form.fused_qkv ? "attn_qkv" : "",
          .query_norm = "attn_q_norm",
          .key_norm = "attn_k_norm",
          .attention_output = "attn_output",
          .attention_output_norm = "post_attention_norm",
          .mlp_norm = has_two_input_norms ? "attn_norm" : "ffn_norm",
          .gate = "ffn_gate",
          .up = "ffn_up",
          .gate_up = form.fused_gate ? "ffn_up" : "",
          .down = "ffn_down",
          .mlp_output_norm = "post_ffw_norm",
          .rope_pairs = form.rope_pairs};
}

}  // namespace chaski::model
