#pragma once

#include <string>

namespace chaski::model {

/// What a checkpoint calls its modules, and how it orders their rows. The defaults are Llama's in
/// transformers.
struct TensorNames {
  std::string root = "model.";  ///< before all but the head; a base model leaves it out
  std::string embedding = "embed_tokens";
  std::string embedding_norm;
  std::string layers = "layers";
  std::string final_norm = "norm";
  std::string head = "lm_head";

  // Within a layer. A fused module's name is empty unless it takes the place of its parts.
  std::string attention_norm = "input_layernorm";
  std::string query = "self_attn.q_proj";
  std::string key = "self_attn.k_proj";
  std::string value = "self_attn.v_proj";
  std::string qkv;
  std::string query_norm = "self_attn.q_norm";
  std::string key_norm = "self_attn.k_norm";
  std::string attention_output = "self_attn.o_proj";
  std::string attention_output_norm = "post_self_attn_layernorm";
  std::string mlp_norm = "post_attention_layernorm";
  std::string gate = "mlp.gate_proj";
  std::string up = "mlp.up_proj";
  std::string gate_up;
  std::string down = "mlp.down_proj";
  std::string mlp_output_norm = "post_mlp_layernorm";

  bool qkv_by_group = false;   ///< each key and value head follows the queries that share it
  bool rope_pairs = false;     ///< neighbouring dimensions turn together
  bool norms_add_one = false;  ///< a norm multiplies by 1 + its stored weight

  std::string layer(int index) const { return root + layers + "." + std::to_string(index) + "."; }

  /// Takes the root that the keys of a sorted map have: the family's, none, or a wrapper's.
  void find_root(const auto& stored) {
    const auto has = [&](const std::string& prefix) {
      const auto next = stored.lower_bound(prefix);
      return next != stored.end() && next->first.starts_with(prefix);
    };
    for (const std::string& candidate :
         {root, std::string(), "language_model." + root, root + "language_model.",
          std::string("language_model.")}) {
      if (!has(candidate + layers + ".")) continue;
      root = candidate;
      break;
    }
    if (has("language_model." + head + ".")) head.insert(0, "language_model.");
  }
};

}  // namespace chaski::model
