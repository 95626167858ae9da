#include "model/config/gguf_form.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "model/config/expert_keys.h"
#include "model/config/rope_keys.h"
#include "model/loading/tensor_finder.h"

namespace chaski::model {
namespace {

// The keys under an architecture's name. Keys elsewhere describe the file or the tokenizer.
constexpr KeyList kKnownKeys{
    // These are read.
    "attention.causal attention.head_count attention.head_count_kv attention.key_length "
    "attention.layer_norm_epsilon attention.layer_norm_rms_epsilon attention.max_alibi_bias "
    "attention.sliding_window attention.sliding_window_pattern attention.value_length block_count "
    "context_length embedding_length expert_count feed_forward_length rope.dimension_count "
    "rope.freq_base rope.scale_linear rope.scaling.attn_factor rope.scaling.factor "
    "rope.scaling.original_context_length rope.scaling.type rope.scaling.yarn_beta_fast "
    "rope.scaling.yarn_beta_slow vocab_size classifier.output_labels pooling_type "
    // These change no logit in llama.cpp, for the architectures that chaski runs.
    "expert_used_count rope.scaling.finetuned "
    "rope.scaling.yarn_attn_factor rope.scaling.yarn_ext_factor tensor_data_layout "
    "use_parallel_residual"};

constexpr double kAlibiBias = 8;

void check_gguf_keys(const Fields& metadata, const std::string& prefix, const GgufForm& form) {
  if (const auto type = metadata.get<std::string>("general.type", "model");
      type == "adapter" || type == "mmproj") {
    fail("{}: \"general.type\" is {}, not a language model; name the model's own file",
         metadata.source(), type);
  }
  refuse_unknown_keys(metadata,
                      {fmt::format("{} {} {}", kKnownKeys.names, form.own_keys.names,
                                   form.experts ? kGgufExpertKeys.names : "")},
                      prefix);
}

/// Refuses keys that contradict what the others and the architecture imply.
void check_implied_keys(const Fields& metadata, const std::string& prefix, const ModelSpec& spec) {
  const auto expect = [&](const char* key, double value) {
    if (metadata.is_set(prefix + key) && metadata.require<double>(prefix + key) != value)
      refuse_key(metadata, prefix + key);
  };
  if (metadata.get(prefix + "attention.causal", !spec.is_encoder()) == spec.is_encoder())
    refuse_key(metadata, prefix + "attention.causal");
  expect("attention.value_length", spec.layers[0].attention.heads.size);
  expect("attention.max_alibi_bias", spec.layers[0].attention.alibi == 0 ? 0 : kAlibiBias);
}

void read_gguf_windows(const Json& json, const Fields& metadata, const GgufForm& form,
                       ModelSpec& spec) {
  const std::string size_key = fmt::format("{}.attention.sliding_window", form.name);
  if (metadata.get(size_key, form.usual_window) == 0) return;
  const int layers = spec.layer_count(), window = read_size(metadata, size_key, form.usual_window);

  // The pattern marks each sliding layer, or is a period whose last layer sees everything.
  const std::string key = size_key + "_pattern";
  const Json pattern = json.value(key, Json());
  if (pattern.is_array() && std::ssize(pattern) != layers)
    fail("{}: \"{}\" should have {} entries", metadata.source(), key, layers);
  const int period = pattern.is_array() ? 0 : metadata.get(key, form.window_period);
  for (int layer = 0; layer < layers; ++layer) {
    const bool is_full = pattern.is_array() ? pattern[layer] == false || pattern[layer] == 0
                                            : period > 0 && layer % period == period - 1;
    if (!is_full) spec.layers[layer].attention.window = window;
  }
}

/// A size that is the same in all layers, or else a list.
std::vector<int> read_layer_sizes(const Fields& metadata, const std::string& key, int layers,
                                  std::optional<int> usual = {}) {
  std::vector sizes = metadata.get<std::vector<int>>(key, {});
  if (sizes.size() <= 1)
    sizes.assign(layers, sizes.empty() ? read_size(metadata, key, usual) : sizes[0]);
  if (std::ssize(sizes) != layers)
    fail("{}: \"{}\" should have {} entries", metadata.source(), key, layers);
  for (const int size : sizes) {
    if (size < 1 || size > kMaxSize)
      fail("{}: \"{}\" should be between 1 and {}, not {}", metadata.source(), key, kMaxSize, size);
  }
  return sizes;
}

void read_gguf_layers(const Fields& metadata, const std::string& key, ModelSpec& spec) {
  const int blocks = read_layer_count(metadata, {key + "block_count"});
  spec.draft_layers = metadata.get(key + "nextn_predict_layers", 0);
  if (spec.draft_layers < 0 || spec.draft_layers >= blocks)
    refuse_key(metadata, key + "nextn_predict_layers");
  const int queries = read_size(metadata, key + "attention.head_count");
  const int size = read_size(metadata, key + "attention.key_length", spec.hidden / queries);
  // A model whose layers all have experts may name only their width.
  const std::vector widths =
      read_layer_sizes(metadata, key + "feed_forward_length", blocks,
                       metadata.find<int>(key + "expert_feed_forward_length"));
  const std::vector kv =
      read_layer_sizes(metadata, key + "attention.head_count_kv", blocks, queries);
  for (int layer = 0; layer < blocks - spec.draft_layers; ++layer)
    spec.layers.push_back({{{queries, kv[layer], size}}, {widths[layer]}});
}

Json keys_under(const std::string& prefix, const Json& json) {
  Json own = Json::object();
  for (const auto& entry : json.items()) {
    if (entry.key().starts_with(prefix)) own[entry.key().substr(prefix.size())] = entry.value();
  }
  return own;
}

void read_divisors(const checkpoint::Checkpoint& checkpoint, const GgufForm& form,
                   ModelSpec& spec) {
  const Rope main = spec.main_rope();
  const auto read = [&](std::string_view name) {
    std::vector divisors = TensorFinder(checkpoint).vector(std::string(name), main.dimensions / 2);
    check_divisors(main, divisors, fmt::format("{}: {}", checkpoint.path.string(), name));
    return divisors;
  };
  const auto has = [&](std::string_view name) { return checkpoint.tensors.contains(name); };
  const bool is_longrope = has(kShortDivisorsName) || has(kLongDivisorsName);
  if (!is_longrope && !has(kRopeDivisorsName)) return;
  if (is_longrope && (has(kRopeDivisorsName) || main.scaling != Rope::Scaling::None))
    fail("{} has LongRoPE's factors beside another scaling", checkpoint.path.string());
  const std::vector divisors = read(is_longrope ? kShortDivisorsName : kRopeDivisorsName);
  const std::vector long_divisors = is_longrope ? read(kLongDivisorsName) : std::vector<float>();
  for (LayerSpec& layer : spec.layers) {
    if (form.scales_only_full_layers && layer.attention.window != ops::kNoWindow) continue;
    Rope& rope = layer.attention.rope;
    rope.divisors = divisors;
    rope.long_divisors = long_divisors;
    if (!is_longrope) continue;
    rope.scaling = Rope::Scaling::LongRope;
    rope.factor = 1.0 * spec.declared_context / main.original_context;
  }
}

int count_token_types(const checkpoint::Tensor& table) {
  return table.shape.size() == 2
             ? static_cast<int>(std::clamp<std::int64_t>(table.shape[0], 1, kMaxSize))
             : 1;
}

}  // namespace

ModelSpec read_gguf_keys(const Json& json, const std::string& source, const GgufForm& form) {
  const Fields metadata(json, source);
  const std::string key = fmt::format("{}.", form.name);
  check_gguf_keys(metadata, key, form);
  ModelSpec spec;
  spec.hidden = read_size(metadata, key + "embedding_length");
  read_gguf_layers(metadata, key, spec);
  read_gguf_experts(metadata, key, form, spec);
  spec.vocabulary =
      metadata.has(key + "vocab_size")
          ? read_size(metadata, key + "vocab_size")
          : std::ssize(metadata.require<std::vector<std::string>>("tokenizer.ggml.tokens"));
  // `convert` cuts the standard key to the window, which llama.cpp does not apply.
  spec.declared_context =
      read_size(metadata, "chaski.context_length", read_size(metadata, key + "context_length"));
  read_gguf_windows(json, metadata, form, spec);
  form.imply(spec);
  check_implied_keys(metadata, key, spec);
  const bool has_alibi = spec.layers[0].attention.alibi != 0;
  if (!has_alibi && !spec.first_position_row) {
    spec.use_rope(
        read_gguf_rope(metadata, key, spec.layers[0].attention.heads.size, spec.declared_context));
  } else if (has_alibi && spec.declared_context == spec.hidden) {
    // What llama.cpp's converter writes for a Bloom, whose config has no context.
    spec.declared_context = 2048;
  }
  spec.norm_epsilon = static_cast<float>(
      metadata.require<double>(key + (spec.layer_norm ? "attention.layer_norm_epsilon"
                                                      : "attention.layer_norm_rms_epsilon")));
  form.read_own_keys(Fields(keys_under(key, json), fmt::format("{}: {}", source, form.name)), spec);
  return spec;
}

ModelSpec read_gguf_spec(const checkpoint::Checkpoint& checkpoint, const GgufForm& form) {
  ModelSpec spec = read_gguf_keys(*checkpoint.config, checkpoint.config_path, form);
  read_divisors(checkpoint, form, spec);
  const auto has = [&](std::string_view tensor) { return checkpoint.tensors.contains(tensor); };
  spec.tied_embeddings = !has("output.weight");
  if (spec.is_encoder() && has("token_types.weight"))
    spec.token_types = count_token_types(checkpoint.tensors.find("token_types.weight")->second);
  const std::string first = fmt::format("blk.{}.", spec.first_attention_layer());
  spec.use_biases(has(first + "attn_q.bias") || has(first + "attn_qkv.bias"),
                  has(first + "attn_output.bias"), has("blk.0.ffn_up.bias"));
  for (int index = 0; LayerSpec & own : spec.layers) {
    AttentionSpec& attention = own.attention;
    own.wiring.shared_norm = own.wiring.parallel && !has("blk.0.attn_norm_2.weight");
    const std::string layer = fmt::format("blk.{}.", index++);
    attention.values_from_keys =
        form.may_omit_values && !attention.borrows_kv && !has(layer + "attn_v.weight");
    if (form.has_optional_qk_norm) attention.qk_norm = has(layer + "attn_q_norm.weight");
  }
  return spec;
}

TensorNames gguf_names(const ModelSpec& spec, const GgufForm& form) {
  const bool has_two_input_norms = spec.layers[0].wiring.has_two_input_norms();
  const std::string shared = form.experts && form.experts->own_norms ? "" : "_shexp";
  return {
      .root = "",
      .embedding = "token_embd",
      .embedding_norm = "token_embd_norm",
      .position_embedding = "position_embd",
      .type_embedding = "token_types",
      .layer_input_table = "per_layer_token_embd",
      .layer_input_projection = "per_layer_model_proj",
      .layer_input_projection_norm = "per_layer_proj_norm",
      .layers = "blk",
      .final_norm = "output_norm",
      .head = "output",
      .pooler = "cls",
      .classifier = "cls.output",
      .attention_norm = has_two_input_norms ? "attn_norm_2" : "attn_norm",
      .query = "attn_q",
      .key = "attn_k",
      .value = "attn_v",
      .qkv = form.fused_qkv ? "attn_qkv" : "",
      .query_norm = "attn_q_norm",
      .key_norm = "attn_k_norm",
      .attention_output = "attn_output",
      .attention_output_norm = "post_attention_norm",
      .mlp_norm = std::string(has_two_input_norms ? "attn_norm" : form.mlp_norm),
      .gate = "ffn_gate",
      .up = "ffn_up",
      .gate_up = form.fused_gate ? "ffn_up" : "",
      .down = "ffn_down",
      .mlp_output_norm = spec.layers[0].wiring.post_norm ? "layer_output_norm" : "post_ffw_norm",
      .sinks_tensor = "attn_sinks.weight",
      .layer_scale_tensor = "layer_output_scale.weight",
      .layer_input_gate = "inp_gate",
      .layer_input_output = "proj",
      .layer_input_norm = "post_norm",
      .expert_layouts = {{"ffn_gate_inp", "ffn_gate.{}", "ffn_up.{}", "ffn_down.{}"},
                         {.router = "ffn_gate_inp",
                          .down = "ffn_down_exps",
                          .gate_up = "ffn_gate_up_exps"},
                         {"ffn_gate_inp", "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"}},
      .shared_gate_projection = "ffn_gate" + shared,
      .shared_up = "ffn_up" + shared,
      .shared_down = "ffn_down" + shared,
      .shared_expert_gate = "ffn_gate_inp_shexp",
      .choice_bias_tensor = "exp_probs_b.bias",
      .router_norm_tensor = "ffn_gate_inp.scale",
      .expert_scales_tensor = "ffn_down_exps.scale",
      .experts_norm = "pre_ffw_norm_2",
      .experts_output_norm = "post_ffw_norm_2",
      .shared_output_norm = "post_ffw_norm_1",
      .delta_net = {.qkv = "attn_qkv",
                    .gate = "attn_gate",
                    .strength = "ssm_beta",
                    .step = "ssm_alpha",
                    .strength_and_step = form.cycles_key_heads ? "" : "ssm_ba",
                    .output = "ssm_out",
                    .norm = "ssm_norm",
                    .convolution_tensor = "ssm_conv1d.weight",
                    .decay_tensor = "ssm_a",
                    .step_bias_tensor = "ssm_dt.bias",
                    .stores_decay_logs = false,
                    .cycles_key_heads = form.cycles_key_heads},
      .draft_head = {"", "nextn.enorm", "nextn.hnorm", "nextn.eh_proj", "nextn.shared_head_norm"},
      .rope_pairs = form.rope_pairs};
}

}  // namespace chaski::model
