#pragma once

#include "model/config/architecture.h"
#include "model/config/config_keys.h"
#include "model/config/expert_keys.h"
#include "model/config/rope_keys.h"
#include "model/config/windows.h"

// The file of each family, and what they share.
namespace chaski::model {

Architecture llama();
Architecture mistral();
Architecture qwen2();
Architecture qwen3();
Architecture baichuan();
Architecture chatglm();
Architecture glm();
Architecture glm4();
Architecture bloom();
Architecture falcon();
Architecture gemma2();
Architecture gemma3();
Architecture phi3();
Architecture granite();
Architecture smollm3();
Architecture ministral3();
Architecture mixtral();
Architecture qwen2_moe();
Architecture qwen3_moe();
Architecture granite_moe();
Architecture gpt_oss();
Architecture glm4_moe();
Architecture gemma4();
Architecture qwen3_next();
Architecture qwen3_5();
Architecture qwen3_5_moe();
Architecture qwen4();
Architecture qwen4_moe();
Architecture bert();
Architecture xlm_roberta();

ModelSpec read_meta_spec(const checkpoint::Checkpoint& checkpoint);
TensorNames meta_names();

/// What a family's config class assumes for keys that are left out. Without a value here, a size
/// is required, or follows from the others.
struct UsualValues {
  std::optional<int> layers, hidden, width, heads, kv_heads, head_size, vocabulary;
  int context = 2048;
  double norm_epsilon = 1e-6;
  bool tied_embeddings = false;
  UsualRope rope;
};

/// The sizes, by the keys of transformers' Llama, which many families have taken over.
ModelSpec read_llama_sizes(const Fields& config, const UsualValues& usual);
/// The same with Llama's activation and RoPE.
ModelSpec read_llama_keys(const Fields& config, const UsualValues& usual = {});
void read_llama_biases(const Fields& config, ModelSpec& spec);
TensorNames llama_names(const ModelSpec& spec);
TensorNames bloom_names(const ModelSpec& spec);

/// What a Gemma's config class assumes. Every `period`-th layer has no window.
struct UsualGemma {
  int layers, vocabulary, context, window, period;
};

/// The sizes, biases and windows, by the keys that all Gemmas share.
ModelSpec read_gemma_keys(const Fields& config, const UsualGemma& usual);
void imply_gemma(ModelSpec& spec);
/// A soft cap. Null in the config means none, which is 0.
float read_cap(const Fields& config, std::string_view key, double usual = 0);

/// `shared_width` is 0 for a model without shared experts. `usual` has the default of
/// `norm_topk_prob`.
void read_qwen_experts(const Fields& config, ops::Routing usual, int usual_width, int shared_width,
                       ModelSpec& spec);

/// Qwen's hybrids: delta nets, with gated attention in some layers. `attention_type` is one more
/// name for those in `layer_types`.
ModelSpec read_hybrid_keys(const Fields& config, UsualValues usual,
                           std::string_view attention_type = "");
/// Experts with a shared one in every layer.
void read_hybrid_experts(const Fields& config, const ops::Routing& usual, ModelSpec& spec);
/// Gives the spec the draft head that the config promises. Comes last.
void read_draft_head_keys(const Fields& config, ModelSpec& spec);
/// Gives the spec a draft head if, and only if, the checkpoint has its tensors.
void identify_draft_head(const checkpoint::Checkpoint& checkpoint, ModelSpec& spec);

}  // namespace chaski::model
