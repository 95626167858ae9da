#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/system/files.h"
#include "checkpoint/layout.h"
#include "checkpoint/pytorch/reader.h"
#include "checkpoint/safetensors/reader.h"
#include "model/config/config_keys.h"
#include "model/lora/stored_adapter.h"
#include "text/pattern.h"

namespace chaski::model {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "base_model.model.", kA = ".lora_A.weight",
                           kB = ".lora_B.weight";

// Any other key that is set makes a variant of LoRA, or changes more than the layers' matmuls.
constexpr KeyList kKnownKeys{
    // These are read.
    "alpha_pattern base_model_name_or_path bias exclude_modules init_lora_weights "
    "layers_to_transform lora_alpha modules_to_save peft_type target_modules use_rslora "
    // The tensors' names and shapes say the same as these.
    "layers_pattern r rank_pattern "
    // These matter only to training. The last three are ms-swift's.
    "astra_config auto_mapping corda_config ensure_weight_tying eva_config inference_mode "
    "loftq_config lora_dropout lora_ga_config megatron_config megatron_core merge_weights "
    "peft_version qalora_group_size revision runtime_config task_type lora_dtype lorap_emb_lr "
    "lorap_lr_ratio"};

void check_options(const Json& json, const Fields& config) {
  const auto refuse = [&](std::string_view key) {
    fail("{}: \"{:.60}\": {:.60} is not supported", config.source(), key, json[key].dump());
  };
  if (config.require<std::string>("peft_type") != "LORA") refuse("peft_type");
  if (config.get<std::string>("bias", "none") != "none") refuse("bias");
  // Other ways to start, such as PiSSA, change the base model too.
  const Json start = json.value("init_lora_weights", Json());
  if (start.is_string() && start != "gaussian" && start != "eva" && start != "orthogonal")
    refuse("init_lora_weights");
  for (const std::string& key : config.keys()) {
    if (config.is_set(key) && !kKnownKeys.contains(key)) refuse(key);
  }
}

text::Pattern whole_name(std::string_view expression, const Fields& config) {
  return text::Pattern::regex(fmt::format(R"(\A(?:{})\z)", expression), config.source());
}

bool matches(const text::Pattern& pattern, const std::string& module) {
  bool found = false;
  if (text::find_invalid_utf8(module)) return false;
  pattern.partition(module, [&](std::string_view /*part*/, bool is_match) { found |= is_match; });
  return found;
}

/// Each module's alpha. The first key of `alpha_pattern` that matches the end of its name wins.
class Alphas {
 public:
  /// `text` is the config's, which alone has the order of the keys.
  Alphas(const std::string& text, const Fields& config) : usual_(config.get("lora_alpha", 8.0)) {
    const std::optional<Fields> alphas = config.child("alpha_pattern");
    if (!alphas) return;
    const auto in_order = nlohmann::ordered_json::parse(text);
    for (const auto& entry : in_order["alpha_pattern"].items()) {
      patterns_.emplace_back(whole_name(fmt::format(R"((.*\.)?({}))", entry.key()), *alphas),
                             alphas->require<double>(entry.key()));
    }
  }

  double of(const std::string& module) const {
    for (const auto& [pattern, alpha] : patterns_) {
      if (matches(pattern, module)) return alpha;
    }
    return usual_;
  }

 private:
  double usual_;
  std::vector<std::pair<text::Pattern, double>> patterns_;
};

/// Whether a key that is one regex, or a list of the ends of names, selects the module.
bool selects(const Json& json, const Fields& config, const char* key, const std::string& module) {
  const auto names = config.get<std::vector<std::string>>(key, {});
  if (json.value(key, Json()).is_string())
    return names[0] == "all-linear" || matches(whole_name(names[0], config), module);
  return std::ranges::any_of(
      names, [&](const std::string& name) { return ("." + module).ends_with("." + name); });
}

/// PEFT passes over the tensors of a module that the config does not select.
void check_selected(const Json& json, const Fields& config, const std::string& module) {
  const auto refuse = [&](std::string_view key) {
    fail("{}: \"{}\" leaves out {:.200}, which has tensors; take both files from one adapter",
         config.source(), key, module);
  };
  if (selects(json, config, "exclude_modules", module)) refuse("exclude_modules");
  if (config.is_set("target_modules") && !selects(json, config, "target_modules", module))
    refuse("target_modules");
  const auto layers = config.get<std::vector<int>>("layers_to_transform", {});
  const auto is_in = [&](int layer) {
    return module.find(fmt::format(".{}.", layer)) != std::string::npos;
  };
  if (!layers.empty() && std::ranges::none_of(layers, is_in)) refuse("layers_to_transform");
}

checkpoint::Tensors read_tensors(const fs::path& folder) {
  std::error_code ignored;
  if (fs::exists(folder / "adapter_model.safetensors", ignored))
    return checkpoint::read_safetensors(folder / "adapter_model.safetensors");
  if (fs::exists(folder / "adapter_model.bin", ignored))
    return checkpoint::read_pytorch(folder / "adapter_model.bin");
  fail("{} has no adapter_model.safetensors or adapter_model.bin", folder.string());
}

/// Whether a tensor is of a module that was trained whole.
bool is_saved_whole(const Fields& config, const std::string& tensor) {
  const auto modules = config.get<std::vector<std::string>>("modules_to_save", {});
  // PEFT does not list a head that it keeps tied to a saved embedding.
  if (!modules.empty() && config.is_set("ensure_weight_tying") &&
      tensor.ends_with("lm_head.weight"))
    return true;
  return std::ranges::any_of(modules, [&](const std::string& module) {
    return tensor.find(module + ".") != std::string::npos;
  });
}

}  // namespace

bool has_adapter(const fs::path& folder) {
  const auto has = [&](const char* name) {
    std::error_code ignored;
    return fs::is_regular_file(folder / name, ignored);
  };
  return !folder.empty() && has("adapter_config.json") &&
         (has("adapter_model.safetensors") || has("adapter_model.bin"));
}

StoredAdapter read_peft_folder(const fs::path& path) {
  const fs::path config_path = path / "adapter_config.json";
  if (std::error_code ignored; !fs::is_regular_file(config_path, ignored))
    fail("{} should be a folder with an adapter_config.json, or a GGUF file", path.string());
  const std::string text = read_file(config_path);
  const Json json = parse_json(text, config_path.string());
  const Fields config(json, config_path.string());
  check_options(json, config);
  const Alphas alphas(text, config);

  const bool lists_kinds =
      json.value("target_modules", Json()).is_array() &&
      json["target_modules"].dump().find_first_of("0123456789") == std::string::npos;
  StoredAdapter folder{
      path, config.get<std::string>("base_model_name_or_path", ""),
      lists_kinds && !config.has("layers_to_transform") && !config.has("exclude_modules")};
  folder.trained_with = read_trained_with(path);
  const checkpoint::Tensors tensors = read_tensors(path);
  for (const auto& [name, tensor] : tensors) {
    if (name.starts_with(kPrefix) && checkpoint::is_of_a_tower(name.substr(kPrefix.size())))
      continue;
    const bool is_low_rank = name.ends_with(kA) || name.ends_with(kB);
    if (name.starts_with(kPrefix) && !is_low_rank && is_saved_whole(config, name)) {
      folder.replacements.emplace(name.substr(kPrefix.size()), tensor);
      continue;
    }
    if (!name.starts_with(kPrefix) || !is_low_rank)
      fail(
          "{}: the tensor {:.200} is not supported; an adapter may change only the layers' "
          "projections",
          path.string(), name);
    const std::string stem = name.substr(0, name.size() - kA.size());
    const std::string module = stem.substr(std::min(kPrefix.size(), stem.size()));
    StoredAdapter::Update& update =
        folder.add_update(module, tensors, stem + std::string(kA), stem + std::string(kB));
    check_selected(json, config, module);
    const int rank = update.a->rows();
    const double divisor = config.get("use_rslora", false) ? std::sqrt(rank) : rank;
    update.scale = static_cast<float>(alphas.of(module) / divisor);
  }
  return folder;
}

}  // namespace chaski::model
