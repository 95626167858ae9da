#include "base/error.h"
#include "model/architectures/families.h"

// Qwen4 and Qwen3.8-Flash-Next are Qwen3.5 with several residual streams and block-sparse
// attention. Those with experts may also add the embeddings of n-grams before some layers.
namespace chaski::model {
namespace {

constexpr GgufForm kQwen4Gguf{.name = "qwen4exp", .is_supported = false};

/// The config of Qwen3.8-Flash-Next has no defaults for these.
ops::IndexShape read_index(const Fields& config, std::optional<int> usual_heads) {
  const auto read = [&](std::string_view key, int usual) {
    return read_size(config, key, usual_heads ? std::optional(usual) : std::nullopt);
  };
  if (read("indexer_kv_heads", 1) != 1) refuse_key(config, "indexer_kv_heads");
  const int run = read("indexer_compress_ratio", 4), budget = read("indexer_budget", 2048);
  if (budget % run != 0)
    fail("{}: \"indexer_budget\" should be a multiple of \"indexer_compress_ratio\"",
         config.source());
  return {read_size(config, "indexer_n_heads", usual_heads), read("indexer_head_dim", 256), run,
          budget / run};
}

ModelSpec read_qwen4_keys(const Fields& config, std::optional<int> usual_index_heads) {
  ModelSpec spec = read_hybrid_keys(config,
                                    {.layers = 40,
                                     .hidden = 2048,
                                     .width = 12288,
                                     .kv_heads = 2,
                                     .vocabulary = 248320,
                                     .rope = {.turned_share = 1}},
                                    "indexed_attention");
  spec.streams = read_size(config, "hc_count", 4);
  if (spec.streams == 1) fail("{}: \"hc_count\" should be at least 2", config.source());
  spec.stream_gate_rank = read_size(config, "hc_lowrank", 320);
  const auto gate = config.get<std::string>("output_gate_type", "silu");
  if (gate != "silu" && gate != "sigmoid") refuse_key(config, "output_gate_type");
  const ops::IndexShape index = read_index(config, usual_index_heads);
  for (LayerSpec& layer : spec.layers) {
    layer.attention.index = index;
    if (layer.delta_net && gate == "sigmoid") layer.delta_net->gate = ops::Activation::Sigmoid;
  }
  return spec;
}

NgramSpec read_ngram_keys(const Fields& config, int hidden) {
  constexpr int kMaxLongest = 16, kMaxHeads = 1024;
  const int longest = read_size(config, "ngram_size", 3);
  const int heads = read_size(config, "heads_per_ngram", 8);
  const int taps = read_size(config, "ple_conv_kernel_size", 4);
  const int width = read_size(config, "ple_embed_dim", hidden);
  const int rows = config.get("ngram_vocab_size_base", 20'000'000);
  if (longest < 2 || longest > kMaxLongest) refuse_key(config, "ngram_size");
  if (taps > ops::kMaxTaps) refuse_key(config, "ple_conv_kernel_size");
  if (rows < 1) refuse_key(config, "ngram_vocab_size_base");
  if (heads > kMaxHeads || width % (heads * (longest - 1)) != 0) {
    fail(
        "{}: \"ple_embed_dim\" should be a multiple of \"heads_per_ngram\" for each n-gram up to "
        "\"ngram_size\"",
        config.source());
  }
  // Of several end tokens, transformers takes the first.
  const auto end_tokens = config.get<std::vector<int>>("eos_token_id", {});
  if (end_tokens.empty()) fail("{}: \"ple_layer_ids\" needs \"eos_token_id\"", config.source());
  return {width, longest, heads * (longest - 1), rows, taps, end_tokens[0]};
}

ModelSpec read_qwen4(const Fields& config) {
  refuse_if_set(config, {"ple_layer_ids"});
  ModelSpec spec = read_qwen4_keys(config, 16);
  read_draft_head_keys(config, spec);
  return spec;
}

ModelSpec read_qwen4_moe(const Fields& config) {
  const bool is_flash_next = config.get<std::string>("model_type", "").starts_with("qwen4_exp");
  ModelSpec spec = read_qwen4_keys(config, is_flash_next ? std::nullopt : std::optional(4));
  read_hybrid_experts(
      config, {.experts = 512, .chosen = 10, .normalizes = config.get("norm_topk_prob", true)},
      spec);
  for (const int number : config.get<std::vector<int>>("ple_layer_ids", {})) {
    if (number < 1 || number > spec.layer_count())
      fail("{}: \"ple_layer_ids\" should count layers from 1 to {}, not {}", config.source(),
           spec.layer_count(), number);
    spec.layers[number - 1].ngrams = read_ngram_keys(config, spec.hidden);
  }
  read_draft_head_keys(config, spec);
  return spec;
}

TensorNames qwen4_names(const ModelSpec& /*spec*/) {
  const std::string final_norm = "hyper_connection_mixer.hc_norm";
  return {.final_norm = final_norm,
          .attention_norm = "attn_hyper_connection.hc_norm",
          .mlp_norm = "mlp_hyper_connection.hc_norm",
          .draft_head = {.final_norm = final_norm},
          .norms_add_one = true};
}

}  // namespace

Architecture qwen4() {
  return {.model_types = {"qwen4", "qwen4_text"},
          .read_config = read_qwen4,
          .names = qwen4_names,
          .gguf = kQwen4Gguf,
          .identify_variant = identify_draft_head,
          .own_keys = {"layer_types"}};
}

Architecture qwen4_moe() {
  return {.model_types = {"qwen4_moe", "qwen4_moe_text", "qwen4_exp", "qwen4_exp_text"},
          .read_config = read_qwen4_moe,
          .names = qwen4_names,
          .gguf = kQwen4Gguf,
          .identify_variant = identify_draft_head,
          .own_keys = {"layer_types num_experts num_local_experts"}};
}

}  // namespace chaski::model
