#pragma once

#include <string>
#include <vector>

namespace chaski::model {

/// One way in which a family stores a layer's router and routed experts. In a name, "{}" stands for
/// the expert's index. Without it, the module's tensors stack all experts.
struct ExpertLayout {
  std::string router;
  std::string gate, up, down;
  std::string gate_up;         ///< empty unless it takes the place of those two
  bool alternates = false;     ///< its rows are the gate's and up's by turns, and not in halves
  bool is_transposed = false;  ///< a weight tensor is [input][output]
};

/// The layouts of transformers, under the module `block`: packed, and then one module each.
inline std::vector<ExpertLayout> usual_expert_layouts(const std::string& block,
                                                      const std::string& router) {
  const std::string experts = block + "experts.";
  return {{.router = router, .down = experts + "down_proj", .gate_up = experts + "gate_up_proj"},
          {router, experts + "{}.gate_proj", experts + "{}.up_proj", experts + "{}.down_proj"}};
}

/// The modules and tensors of a gated delta net, within its layer.
struct DeltaNetNames {
  std::string qkv = "linear_attn.in_proj_qkv";
  std::string gate = "linear_attn.in_proj_z";
  std::string strength = "linear_attn.in_proj_b";
  std::string step = "linear_attn.in_proj_a";
  // Each is empty unless it takes the place of two of those. Its rows go key head by key head.
  std::string qkv_and_gate;
  std::string strength_and_step;
  std::string output = "linear_attn.out_proj";
  std::string norm = "linear_attn.norm";
  std::string convolution_tensor = "linear_attn.conv1d.weight";
  std::string decay_tensor = "linear_attn.A_log";
  std::string step_bias_tensor = "linear_attn.dt_bias";

  bool stores_decay_logs = true;  ///< a decay rate is −exp of what is stored
  bool cycles_key_heads = false;  ///< the order of the value heads; see ops::DeltaNetShape
};

/// The modules of a draft head, apart from its layer.
struct DraftHeadNames {
  /// Before the names below and the head's layers. Empty if both are in the layer after the
  /// model's.
  std::string root = "mtp.";
  std::string embedding_norm = "pre_fc_norm_embedding";
  std::string hidden_norm = "pre_fc_norm_hidden";
  std::string projection = "fc";  ///< of the two side by side
  std::string final_norm = "norm";
};

/// What a checkpoint calls its modules, and how it orders their rows. The defaults are Llama's in
/// transformers.
struct TensorNames {
  std::string root = "model.";  ///< before all but the head; a base model leaves it out
  std::string embedding = "embed_tokens";
  std::string embedding_norm;
  std::string position_embedding, type_embedding;
  std::string layer_input_table = "embed_tokens_per_layer";
  std::string layer_input_projection = "per_layer_model_projection";
  std::string layer_input_projection_norm = "per_layer_projection_norm";
  std::string layers = "layers";
  std::string final_norm = "norm";
  std::string head = "lm_head";
  // A reranker's head. Only an encoder has a pooler, which may be under the root.
  std::string pooler;
  std::string classifier = "score";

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

  // Within a layer, too. Those that name a tensor have no ".weight" added.
  std::string sinks_tensor = "self_attn.sinks";
  std::string layer_scale_tensor = "layer_scalar";
  std::string layer_input_gate = "per_layer_input_gate";
  std::string layer_input_output = "per_layer_projection";
  std::string layer_input_norm = "post_per_layer_input_norm";

  /// The first that a layer has serves, or else the last.
  std::vector<ExpertLayout> expert_layouts = usual_expert_layouts("mlp.", "mlp.gate");
  // The MLP of a layer with experts.
  std::string shared_gate_projection = "mlp.shared_expert.gate_proj";
  std::string shared_up = "mlp.shared_expert.up_proj";
  std::string shared_down = "mlp.shared_expert.down_proj";
  std::string shared_expert_gate = "mlp.shared_expert_gate";
  std::string choice_bias_tensor = "mlp.gate.e_score_correction_bias";
  // See ExpertsSpec::own_norms.
  std::string router_norm_tensor = "router.scale";
  std::string expert_scales_tensor = "router.per_expert_scale";
  std::string experts_norm = "pre_feedforward_layernorm_2";
  std::string experts_output_norm = "post_feedforward_layernorm_2";
  std::string shared_output_norm = "post_feedforward_layernorm_1";

  DeltaNetNames delta_net;
  DraftHeadNames draft_head;
  int first_layer = 0;  ///< the number in the name of the first layer

  bool qkv_by_group = false;   ///< each key and value head follows the queries that share it
  bool rope_pairs = false;     ///< neighbouring dimensions turn together
  bool norms_add_one = false;  ///< a norm multiplies by 1 + its stored weight

  std::string layer(int index) const {
    return root + layers + "." + std::to_string(first_layer + index) + ".";
  }

  /// The names by which the draft head of a model of so many layers is a model of one layer.
  TensorNames of_draft_head(int model_layers) const {
    TensorNames own = *this;
    if (draft_head.root.empty()) {
      own.first_layer = model_layers;
      own.draft_head.root = layer(model_layers);
    } else {
      own.root = draft_head.root;
    }
    return own;
  }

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
    if (has("model." + draft_head.root) && !draft_head.root.empty())
      draft_head.root.insert(0, "model.");
    if (has("language_model." + head + ".")) head.insert(0, "language_model.");
  }
};

}  // namespace chaski::model
