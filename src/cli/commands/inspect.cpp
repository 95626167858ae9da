#include <algorithm>
#include <array>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "backend/devices.h"
#include "base/json_text.h"
#include "base/units.h"
#include "chaski/version.h"
#include "cli/commands/commands.h"
#include "cli/flags/common.h"
#include "cli/output.h"
#include "model/cache_layout.h"
#include "model/config/built_in_shapes.h"
#include "model/footprint.h"

namespace chaski::cli {
namespace {

using Object = nlohmann::ordered_json;

Object describe(const backend::DeviceInfo& device) {
  if (!device.problem.empty()) return {{"problem", device.problem}};
  if (device.backend == "cuda") {
    return {{"name", device.name},
            {"multiprocessors", device.cores},
            {"available_bytes", device.available_memory}};
  }
  return {{"cores", device.cores},
          {"available_bytes", device.available_memory},
          {"isa", device.usable_paths.back()},
          {"usable_isas", device.usable_paths},
          {"built_isas", device.built_paths}};
}

Object describe_machine() {
  Object facts = {{"version", kVersion}};
  for (const backend::DeviceInfo& device : backend::list_devices()) {
    facts["backends"].push_back(device.backend);
    facts["devices"][device.backend] = describe(device);
  }
  facts["built_in_shapes"] = model::built_in_shape_names();
  return facts;
}

/// Null for a dense model.
Object describe_experts(const model::ModelSpec& spec) {
  const model::ExpertsSpec* experts = spec.experts();
  if (experts == nullptr) return {};
  const auto is_sparse = [](const model::LayerSpec& layer) { return layer.experts.has_value(); };
  return {{"layers", spec.sparse_layers()},
          {"count", experts->routing.experts},
          {"per_token", experts->routing.chosen},
          {"size", experts->width},
          {"shared_size", std::ranges::find_if(spec.layers, is_sparse)->mlp.width}};
}

/// Null for a model without delta nets.
Object describe_delta_nets(const model::ModelSpec& spec) {
  const ops::StateLayout state = state_layout_of(spec);
  if (state.delta_nets.empty()) return {};
  const ops::DeltaNetShape& net = state.delta_nets[0];
  return {{"layers", state.delta_nets.size()}, {"key_heads", net.key_heads},
          {"value_heads", net.value_heads},    {"key_size", net.key_size},
          {"value_size", net.value_size},      {"state_bytes", state.bytes(0)}};
}

/// Null for a model whose attention is dense.
Object describe_sparse_attention(const model::ModelSpec& spec) {
  const ops::IndexShape& index = spec.layers[0].attention.index;
  if (index.size == 0) return {};
  return {
      {"budget", index.chosen_runs * index.run}, {"run", index.run}, {"index_heads", index.heads}};
}

/// Null for a model that generates.
Object describe_pooling(const model::Model& model) {
  const std::optional<model::PoolingSpec>& head = model.spec.pooling;
  if (!head) return {};
  constexpr std::array kModes = {"mean", "cls", "last"};
  std::vector<std::string> prompts;
  prompts.reserve(model.pooling_text.prompts.size());
  for (const auto& [name, text] : model.pooling_text.prompts) prompts.push_back(name);
  return {{"mode", kModes.at(static_cast<int>(head->mode))},
          {"dense_layers", head->dense.size()},
          {"dimensions", head->outputs(model.spec.hidden)},
          {head->task == model::Task::Embed ? "normalised" : "sigmoid", head->uses_activation},
          {"prompts", prompts}};
}

Object describe(const model::Model& model) {
  const model::ModelSpec& spec = model.spec;
  const model::Footprint footprint = footprint_of(spec, model.weights, model.cache_type);
  const int window = spec.narrowest_window();
  const model::LayerSpec& first = spec.layers[0];
  const model::AttentionSpec& attention = first.attention;
  const auto slides = [](const auto& layer) { return layer.attention.window != ops::kNoWindow; };
  return {{"path", model.path.empty() ? Object() : Object(model.path.string())},
          {"architecture", spec.architecture},
          {"task", name_of(spec.task())},
          {"pooling", describe_pooling(model)},
          {"parameters", footprint.parameters},
          {"active_parameters", footprint.active_parameters},
          {"layers", spec.layer_count()},
          {"hidden_size", spec.hidden},
          {"feed_forward_size",
           first.mlp.width > 0 || !first.experts ? first.mlp.width : first.experts->width},
          {"experts", describe_experts(spec)},
          {"delta_nets", describe_delta_nets(spec)},
          {"sparse_attention", describe_sparse_attention(spec)},
          {"residual_streams", spec.streams},
          {"heads", attention.heads.queries},
          {"kv_heads", attention.heads.kv},
          {"head_size", attention.heads.size},
          {"vocabulary", spec.vocabulary},
          {"context", spec.default_context()},
          {"positions", attention.alibi != 0      ? "ALiBi"
                        : spec.first_position_row ? "learned"
                                                  : spec.main_rope().description()},
          {"sliding_window", window == ops::kNoWindow ? Object() : Object(window)},
          {"sliding_layers", std::ranges::count_if(spec.layers, slides)},
          {"tied_embeddings", !model.weights.head && !spec.pooling},
          {"tokenizer_size", model.tokenizer ? Object(model.tokenizer->size()) : Object()},
          {"end_tokens", model.end_tokens},
          {"weight_bytes", footprint.weight_bytes},
          {"draft_head_bytes", spec.draft_layer ? Object(footprint.draft_head_bytes) : Object()},
          {"ngram_table_bytes",
           footprint.ngram_table_bytes > 0 ? Object(footprint.ngram_table_bytes) : Object()},
          {"bytes_by_format", footprint.bytes_by_format},
          {"kv_cache_dtype", name_of(model.cache_type)},
          {"kv_bytes_per_token", footprint.kv_bytes_per_token},
          {"kv_bytes_per_context", kv_bytes_for(spec, model.cache_type, spec.default_context())}};
}

std::string plain(const Object& value, bool is_bytes) {
  if (value.is_string()) return value;
  if (value.is_null() || value.empty()) return "none";
  if (value.is_boolean()) return value ? "yes" : "no";
  if (!value.is_array()) return is_bytes ? format_bytes(value) : value.dump();
  std::vector<std::string> items;
  for (const Object& item : value) items.push_back(plain(item, is_bytes));
  return fmt::format("{}", fmt::join(items, ", "));
}

std::string table_of(const Object& facts, int indent = 0, bool are_bytes = false) {
  constexpr int kLabelWidth = 24;
  std::string table;
  for (const auto& entry : facts.items()) {
    std::string label = entry.key();
    const bool is_bytes = are_bytes || label.find("bytes") != std::string::npos;
    if (!are_bytes) std::ranges::replace(label, '_', ' ');
    label.insert(0, indent, ' ');
    table += entry.value().is_object()
                 ? label + "\n" + table_of(entry.value(), indent + 2, is_bytes)
                 : fmt::format("{:{}}{}\n", label, kLabelWidth, plain(entry.value(), is_bytes));
  }
  return table;
}

class Inspect final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.toggle("--json", json_, "Print one JSON object");
    declare_model(flags, model_);
  }

  void run() override {
    const Object facts =
        model_.model.empty() ? describe_machine() : describe(model::open_model(model_));
    // A path need not be UTF-8.
    print(json_ ? ordered_json_text(facts) + "\n" : table_of(facts));
  }

 private:
  ModelOptions model_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> inspect_command() {
  return std::make_unique<Inspect>();
}

}  // namespace chaski::cli
