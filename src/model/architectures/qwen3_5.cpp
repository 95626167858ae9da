#include <algorithm>

#include "base/error.h"
#include "model/architectures/families.h"

// Qwen3-Next and Qwen3.5, whose architecture Qwen3.6 and 3.8 share. Most layers are gated delta
// nets, and the others are attention with an output gate. Every norm but the delta net's adds 1 to
// its weights.
namespace chaski::model {
namespace {

constexpr int kUsualInterval = 4;
constexpr int kQwen35Vocabulary = 248320;
constexpr KeyList kHybridKeys{"layer_types num_experts num_local_experts"};

void imply_gated_attention(ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers) layer.attention.qk_norm = layer.attention.output_gate = true;
}

/// Every `interval`-th layer keeps its attention.
void place_delta_nets(const ops::DeltaNetShape& net, int interval, ModelSpec& spec) {
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    if ((layer + 1) % interval != 0) spec.layers[layer].delta_net = net;
  }
}

void read_delta_nets(const Fields& config, std::string_view attention_type, ModelSpec& spec) {
  const ops::DeltaNetShape net{.key_heads = read_size(config, "linear_num_key_heads", 16),
                               .value_heads = read_size(config, "linear_num_value_heads", 32),
                               .key_size = read_size(config, "linear_key_head_dim", 128),
                               .value_size = read_size(config, "linear_value_head_dim", 128),
                               .taps = read_size(config, "linear_conv_kernel_dim", 4)};
  const auto types = config.find<std::vector<std::string>>("layer_types");
  if (!types)
    return place_delta_nets(net, read_size(config, "full_attention_interval", kUsualInterval),
                            spec);
  if (types->size() != spec.layers.size())
    fail("{}: \"layer_types\" should have {} entries", config.source(), spec.layers.size());
  for (int layer = 0; const std::string& type : *types) {
    if (type == "linear_attention") {
      spec.layers[layer].delta_net = net;
    } else if (type != "full_attention" && (type != attention_type || type.empty())) {
      fail("{}: \"{:.40}\" in \"layer_types\" is not supported", config.source(), type);
    }
    ++layer;
  }
}

void add_draft_layer(ModelSpec& spec) {
  spec.draft_layer = spec.layers.back();
  spec.draft_layer->delta_net.reset();
  spec.draft_layer->ngrams.reset();
}

/// transformers ignores the key for these families, and other engines follow it.
void expect_silu_gate(const Fields& config) {
  const auto gate = config.get<std::string>("output_gate_type", "silu");
  if (gate != "silu" && gate != "swish") refuse_key(config, "output_gate_type");
}

ModelSpec read_qwen3_next(const Fields& config) {
  expect_silu_gate(config);
  ModelSpec spec = read_hybrid_keys(
      config, {.layers = 48, .hidden = 2048, .width = 5632, .kv_heads = 2, .vocabulary = 151936});
  read_qwen_experts(config, {512, 10}, 512,
                    read_size(config, "shared_expert_intermediate_size", 512), spec);
  return spec;
}

ModelSpec read_qwen3_5(const Fields& config) {
  expect_silu_gate(config);
  ModelSpec spec = read_hybrid_keys(config, {.layers = 32,
                                             .hidden = 4096,
                                             .width = 12288,
                                             .kv_heads = 4,
                                             .vocabulary = kQwen35Vocabulary});
  read_draft_head_keys(config, spec);
  return spec;
}

ModelSpec read_qwen3_5_moe(const Fields& config) {
  expect_silu_gate(config);
  ModelSpec spec = read_hybrid_keys(
      config,
      {.layers = 40, .hidden = 2048, .width = 512, .kv_heads = 2, .vocabulary = kQwen35Vocabulary});
  read_hybrid_experts(config, {256, 8}, spec);
  read_draft_head_keys(config, spec);
  return spec;
}

TensorNames qwen3_5_names(const ModelSpec& /*spec*/) {
  return {.norms_add_one = true};
}

TensorNames qwen3_next_names(const ModelSpec& /*spec*/) {
  return {.delta_net = {.qkv_and_gate = "linear_attn.in_proj_qkvz",
                        .strength_and_step = "linear_attn.in_proj_ba"},
          .norms_add_one = true};
}

template <bool CyclesKeyHeads>
void read_hybrid_gguf(const Fields& own, ModelSpec& spec) {
  const int value_heads = read_size(own, "ssm.time_step_rank");
  const int value_width = read_size(own, "ssm.inner_size");
  if (value_width % value_heads != 0) refuse_key(own, "ssm.inner_size");
  const ops::DeltaNetShape net{.key_heads = read_size(own, "ssm.group_count"),
                               .value_heads = value_heads,
                               .key_size = read_size(own, "ssm.state_size"),
                               .value_size = value_width / value_heads,
                               .taps = read_size(own, "ssm.conv_kernel"),
                               .cycles_key_heads = CyclesKeyHeads};
  place_delta_nets(net, read_size(own, "full_attention_interval", kUsualInterval), spec);
}

template <bool HasSections>
GgufNumbers hybrid_numbers(const ModelSpec& spec) {
  const std::optional<ops::DeltaNetShape>& net = spec.layers[0].delta_net;
  if (!net) fail("GGUF cannot hold this model: its first layer is not a delta net");
  GgufNumbers numbers = {{"ssm.conv_kernel", net->taps},
                         {"ssm.state_size", net->key_size},
                         {"ssm.group_count", net->key_heads},
                         {"ssm.time_step_rank", net->value_heads},
                         {"ssm.inner_size", net->value_width()},
                         {"full_attention_interval", spec.first_attention_layer() + 1}};
  if (spec.draft_layer) numbers.emplace_back("nextn_predict_layers", 1);
  // These share RoPE's pairs among the axes of an image, and change nothing for text.
  const int pairs = spec.main_rope().dimensions / 2;
  if (HasSections)
    numbers.emplace_back("rope.dimension_sections",
                         std::vector{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
  return numbers;
}

template <bool IsQwen35>
GgufForm hybrid_form(std::string_view name, const std::optional<ExpertsSpec>& experts) {
  return {.name = name,
          .imply = imply_gated_attention,
          .experts = experts,
          .mlp_norm = "post_attention_norm",
          .cycles_key_heads = IsQwen35,
          .own_keys = {"expert_shared_feed_forward_length full_attention_interval "
                       "nextn_predict_layers rope.dimension_sections ssm.conv_kernel "
                       "ssm.group_count ssm.inner_size ssm.state_size ssm.time_step_rank"},
          .read_own_keys = read_hybrid_gguf<IsQwen35>,
          .own_numbers = hybrid_numbers<IsQwen35>};
}

}  // namespace

ModelSpec read_hybrid_keys(const Fields& config, UsualValues usual,
                           std::string_view attention_type) {
  if (!config.get("attn_output_gate", true)) refuse_key(config, "attn_output_gate");
  refuse_if_set(config, {"use_sliding_window"});
  usual.heads = 16;
  usual.head_size = 256;
  usual.context = 32768;
  usual.rope = {.turned_share = usual.rope.turned_share.value_or(0.25),
                .own_keys = {"mrope_interleaved mrope_section"}};
  ModelSpec spec = read_llama_keys(config, usual);
  const bool bias = config.get("attention_bias", false);
  spec.use_biases(bias, bias, false);
  imply_gated_attention(spec);
  read_delta_nets(config, attention_type, spec);
  return spec;
}

void read_hybrid_experts(const Fields& config, const ops::Routing& usual, ModelSpec& spec) {
  if (config.get("decoder_sparse_step", 1) != 1) refuse_key(config, "decoder_sparse_step");
  const ExpertsSpec experts{
      .routing = read_routing(
          config, usual,
          {"decoder_sparse_step moe_intermediate_size shared_expert_intermediate_size"}),
      .width = read_size(config, "moe_intermediate_size", 512),
      .shared_gate = true};
  for (LayerSpec& layer : spec.layers) {
    layer.experts = experts;
    layer.mlp.width = read_size(config, "shared_expert_intermediate_size", 512);
  }
}

void read_draft_head_keys(const Fields& config, ModelSpec& spec) {
  if (config.is_set("mtp_num_hidden_layers") || config.is_set("num_mtp_layers"))
    add_draft_layer(spec);
}

void identify_draft_head(const checkpoint::Checkpoint& checkpoint, ModelSpec& spec) {
  const DraftHeadNames names =
      names_in(checkpoint, spec).of_draft_head(spec.layer_count()).draft_head;
  // transformers saves a fine-tuned model without the head, but with the keys that promise it.
  spec.draft_layer.reset();
  if (checkpoint.tensors.contains(names.root + names.embedding_norm + ".weight"))
    add_draft_layer(spec);
}

Architecture qwen3_next() {
  return {.model_types = {"qwen3_next"},
          .read_config = read_qwen3_next,
          .names = qwen3_next_names,
          .gguf = hybrid_form<false>("qwen3next", ExpertsSpec{.shared_gate = true}),
          .identify_variant = identify_draft_head,
          .own_keys = kHybridKeys};
}

Architecture qwen3_5() {
  return {.model_types = {"qwen3_5", "qwen3_5_text"},
          .read_config = read_qwen3_5,
          .names = qwen3_5_names,
          .gguf = hybrid_form<true>("qwen35", std::nullopt),
          .identify_variant = identify_draft_head,
          .own_keys = {"layer_types"}};
}

Architecture qwen3_5_moe() {
  return {.model_types = {"qwen3_5_moe", "qwen3_5_moe_text"},
          .read_config = read_qwen3_5_moe,
          .names = qwen3_5_names,
          .gguf = hybrid_form<true>("qwen35moe", ExpertsSpec{.shared_gate = true}),
          .identify_variant = identify_draft_head,
          .own_keys = kHybridKeys};
}

}  // namespace chaski::model
