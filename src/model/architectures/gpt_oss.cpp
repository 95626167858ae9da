#include "model/architectures/families.h"

// gpt-oss has attention sinks, a window in every other layer, and experts with biases and a clamped
// gate.
namespace chaski::model {
namespace {

constexpr int kGptOssWindow = 128;
constexpr ExpertsSpec kGptOssExperts{
    .routing = {128, 4}, .gating = {.limit = 7, .slope = 1.702F}, .bias = true};

void imply_gpt_oss(ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers) layer.attention.sinks = true;
}

/// What transformers gives a config that names no scaling.
void use_published_yarn(ModelSpec& spec) {
  Rope rope = spec.main_rope();
  rope.scaling = Rope::Scaling::Yarn;
  rope.factor = 32;
  rope.original_context = 4096;
  rope.truncate = false;
  rope.amplitude = yarn_amplitude(rope.factor);
  spec.use_rope(rope);
}

ModelSpec read_gpt_oss(const Fields& config) {
  // The family's gate is its own, whatever `hidden_act` says.
  ModelSpec spec = read_llama_sizes(config, {.layers = 36,
                                             .hidden = 2880,
                                             .width = 2880,
                                             .heads = 64,
                                             .kv_heads = 8,
                                             .head_size = 64,
                                             .vocabulary = 201088,
                                             .context = 131072,
                                             .norm_epsilon = 1e-5});
  spec.use_rope(read_rope(config, spec.layers[0].attention.heads.size, spec.declared_context,
                          {.theta = 150000}));
  if (!scaling_keys_of(config)) use_published_yarn(spec);
  const bool bias = config.get("attention_bias", true);
  spec.use_biases(bias, bias, false);
  const auto slides = [](int layer) { return layer % 2 == 0; };
  read_windows(config, read_window_size(config, kGptOssWindow), slides, spec);
  imply_gpt_oss(spec);

  ExpertsSpec experts = kGptOssExperts;
  experts.routing = read_routing(config, experts.routing);
  experts.gating.limit = read_factor(config, "swiglu_limit", experts.gating.limit);
  experts.gating.slope = read_factor(config, "swiglu_alpha", experts.gating.slope);
  replace_mlps(experts, spec);
  return spec;
}

TensorNames gpt_oss_names(const ModelSpec& /*spec*/) {
  TensorNames names{.expert_layouts = usual_expert_layouts("mlp.", "mlp.router")};
  names.expert_layouts[0].alternates = names.expert_layouts[0].is_transposed = true;
  return names;
}

/// GGUF has no key for YaRN's `truncate`, which the published models turn off.
void read_gpt_oss_gguf(const Fields& own, ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers) layer.attention.rope.truncate = false;
  const double theta = spec.main_rope().theta;
  if (own.get("rope.freq_base_swa", theta) != theta) refuse_key(own, "rope.freq_base_swa");
}

}  // namespace

Architecture gpt_oss() {
  return {.model_types = {"gpt_oss"},
          .read_config = read_gpt_oss,
          .names = gpt_oss_names,
          .gguf = {.name = "gpt-oss",
                   .imply = imply_gpt_oss,
                   .window_period = 2,
                   .usual_window = kGptOssWindow,
                   .experts = kGptOssExperts,
                   .mlp_norm = "post_attention_norm",
                   .own_keys = {"rope.freq_base_swa"},
                   .read_own_keys = read_gpt_oss_gguf},
          .end_markers = {"<|return|>", "<|call|>"},
          .own_keys = {"num_experts num_local_experts"}};
}

}  // namespace chaski::model
