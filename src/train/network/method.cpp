#include "train/network/method.h"

#include <algorithm>
#include <cmath>
#include <set>

#include <fmt/ranges.h>

#include "base/error.h"
#include "convert/folder_writer.h"
#include "model/config/architecture.h"
#include "model/config/wrappers.h"
#include "model/loading/stored_segments.h"
#include "model/lora/adapter.h"
#include "model/lora/stored_adapter.h"

namespace chaski::train {
namespace {

void check_trainable(const model::ModelSpec& spec) {
  const auto has_more = [](const model::LayerSpec& layer) {
    return layer.ngrams || layer.attention.index.size > 0;
  };
  if (spec.streams > 1 || std::ranges::any_of(spec.layers, has_more))
    fail(
        "{} cannot be trained: its streams, block-sparse attention and n-gram tables have no "
        "backward pass",
        spec.architecture);
}

/// The modules of every dense projection.
std::vector<std::string> modules_of(const model::ModelSpec& spec, const model::TensorNames& names) {
  check_trainable(spec);
  std::vector<std::string> modules;
  for (const model::Projection& projection : projections_of(spec)) {
    const std::ptrdiff_t first = std::ssize(modules);
    for (const model::StoredSegment& segment : stored_segments(spec, names, projection)) {
      if (std::count(modules.begin() + first, modules.end(), segment.module) == 0)
        modules.push_back(segment.module);
    }
  }
  // A fused gate and up projection is in two projections.
  modules.erase(std::ranges::unique(modules).begin(), modules.end());
  return modules;
}

bool is_target(const std::string& module, const std::string& target) {
  return target == "all" || ("." + module).ends_with("." + target);
}

}  // namespace

std::string lora_a_name(const std::string& module) {
  return "base_model.model." + module + ".lora_A.weight";
}

std::string lora_b_name(const std::string& module) {
  return "base_model.model." + module + ".lora_B.weight";
}

model::TensorNames names_for_training(const model::Model& model, bool is_full) {
  model::TensorNames names = architecture_of(model.spec).names(model.spec);
  if (model.path.empty() || model.options.load_format == "dummy") return names;
  const checkpoint::Checkpoint checkpoint = model::open_checkpoint(model.options);
  if (is_full && checkpoint.convention != checkpoint::Convention::HuggingFace)
    fail("full training needs a Hugging Face folder, which {} is not; use finetuning_type: lora",
         model.options.model);
  if (is_full) return names_in(checkpoint, model.spec);
  if (model::wrapped_type_of(checkpoint)) names.root = "model.language_model.";
  return names;
}

Method full_method(const model::Model& model) {
  check_trainable(model.spec);
  for (const model::LayerSpec& layer : model.spec.layers) {
    if (layer.experts || layer.delta_net)
      fail("full training is not supported for a model with {}; use finetuning_type: lora",
           layer.experts ? "experts" : "delta nets");
  }
  for_each_dense_linear(model.weights, [&](const ops::LinearWeights& linear) {
    for (const quant::Weights& segment : linear.segments) {
      if (!segment->is_float())
        fail("full training needs float weights, and these are {}; use finetuning_type: lora",
             segment->shape().format);
    }
  });
  return {.is_full = true};
}

Method lora_method(const model::Model& model, const model::TensorNames& names,
                   const LoraOptions& options) {
  const std::vector<std::string> modules = modules_of(model.spec, names);
  for (const std::string& target : options.targets) {
    if (std::ranges::any_of(modules,
                            [&](const std::string& own) { return is_target(own, target); }))
      continue;
    std::set<std::string> kinds;
    for (const std::string& module : modules) kinds.insert(module.substr(module.rfind('.') + 1));
    fail("lora_target: the model has no dense projection {:.100}; use all, or some of {}", target,
         fmt::join(kinds, ", "));
  }
  const double divisor = options.uses_rslora ? std::sqrt(options.rank) : options.rank;
  Method method{.dropout = static_cast<float>(options.dropout)};
  for (const std::string& module : modules) {
    if (std::ranges::any_of(options.targets,
                            [&](const std::string& own) { return is_target(module, own); }))
      method.adapted.push_back({module, options.rank, static_cast<float>(options.alpha / divisor)});
  }
  return method;
}

Method lora_method(const model::Model& model, const model::TensorNames& names,
                   const model::StoredAdapter& adapter, float dropout) {
  if (!adapter.gguf_architecture.empty() || !adapter.replacements.empty())
    fail("training can go on only from a PEFT folder without modules_to_save, which {} is not",
         adapter.path.string());
  adapter_for(model.spec, adapter);  // It refuses one for another model.
  const model::TensorNames own = names_in(adapter, model.spec);
  Method method{.dropout = dropout};
  for (const std::string& module : modules_of(model.spec, names)) {
    const auto found = adapter.updates.find(convert::renamed(module, names, own));
    if (found != adapter.updates.end())
      method.adapted.push_back({module, found->second.a->rows(), found->second.scale});
  }
  return method;
}

}  // namespace chaski::train
