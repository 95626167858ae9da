#include "plan/training/llama_factory.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <span>
#include <utility>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/nearest.h"
#include "text/json_file.h"
#include "train/job/recipe.h"

namespace chaski::plan {
namespace {

namespace fs = std::filesystem;
using train::Recipe;

constexpr auto kReadKeys = std::to_array<std::string_view>(
    {"cutoff_len", "deepspeed", "disable_gradient_checkpointing", "finetuning_type", "lora_rank",
     "lora_target", "model_name_or_path", "per_device_train_batch_size", "quantization_bit",
     "quantization_method", "stage"});
// LLaMA-Factory's own keys that would pass for misspellings of those.
constexpr auto kLookAlikeKeys = std::to_array<std::string_view>(
    {"galore_rank", "galore_target", "local_rank", "oft_rank", "oft_target"});
constexpr auto kDeepSpeedKeys = std::to_array<std::string_view>(
    {"device", "offload_optimizer", "offload_param", "stage", "zero_optimization"});

// Keys that change a job's memory in ways that the plan does not follow.
constexpr auto kUncountedKeys = std::to_array<const char*>(
    {"additional_target", "enable_liger_kernel", "fsdp", "lora_dropout", "optim", "pure_bf16",
     "use_apollo", "use_badam", "use_dora", "use_galore", "use_unsloth", "use_unsloth_gc"});

/// Levenshtein's distance.
std::size_t edits_between(std::string_view one, std::string_view other) {
  std::vector<std::size_t> edits(other.size() + 1);
  std::iota(edits.begin(), edits.end(), 0);
  for (const char letter : one) {
    std::size_t diagonal = edits[0]++;
    for (std::size_t i = 0; i < other.size(); ++i) {
      const std::size_t fewest =
          std::min({diagonal + (letter == other[i] ? 0 : 1), edits[i] + 1, edits[i + 1] + 1});
      diagonal = std::exchange(edits[i + 1], fewest);
    }
  }
  return edits.back();
}

/// These files have hundreds of keys, and more with each release. So only a key that is a few
/// letters from one in `known` is refused.
void check_spelling(const std::string& key, std::span<const std::string_view> known,
                    std::string_view place) {
  if (std::ranges::count(known, key) > 0 || std::ranges::count(kLookAlikeKeys, key) > 0) return;
  for (const std::string_view meant : known) {
    if (edits_between(plain_name(key), plain_name(meant)) <= (meant.size() < 9 ? 2 : 3))
      fail("{}: the key {:.60} is not known; did you mean {}?", place, key, meant);
  }
}

Recipe read_recipe(const fs::path& path) {
  Recipe recipe(path);
  for (const std::string& key : recipe.keys()) check_spelling(key, kReadKeys, recipe.place_of(key));
  return recipe;
}

/// The keys that the plan neither reads nor warns of.
std::vector<std::string> other_keys(const Recipe& recipe) {
  std::vector<std::string> others = recipe.keys();
  std::erase_if(others, [](const std::string& key) {
    return std::ranges::count(kReadKeys, key) + std::ranges::count(kUncountedKeys, key) > 0;
  });
  return others;
}

void warn_of_uncounted(const Recipe& recipe, const char* key) {
  if (recipe.is_set(key))
    log_warning("{}: the plan does not count what {} changes", recipe.place_of(key), key);
}

/// The plan knows only bitsandbytes' 4 and 8 bits, under LoRA.
std::optional<int> qlora_bits(const Recipe& recipe, const std::string& method) {
  const std::optional<int> bits = recipe.find<int>("quantization_bit");
  const std::string library = recipe.find<std::string>("quantization_method").value_or("bnb");
  if (method == "lora" && (bits == 4 || bits == 8) &&
      (library == "bnb" || library == "bitsandbytes"))
    return bits;
  warn_of_uncounted(recipe, "quantization_bit");
  return std::nullopt;
}

struct Zero {
  int stage = 0;
  std::string offload;
};

fs::path find_file(const fs::path& named, const fs::path& beside) {
  for (const fs::path& path : {named, beside / named}) {
    if (std::error_code ignored; fs::exists(path, ignored)) return path;
  }
  return {};
}

/// A part of a DeepSpeed config, with no misspelt key.
Fields checked(Fields fields) {
  for (const std::string& key : fields.keys()) check_spelling(key, kDeepSpeedKeys, fields.source());
  return fields;
}

Zero read_deepspeed(const fs::path& named, const fs::path& beside) {
  if (const fs::path path = find_file(named, beside); !path.empty()) {
    const Json json = text::read_json_file(path);
    const std::optional<Fields> zero =
        checked(Fields(json, path.string())).child("zero_optimization");
    if (!zero) return {};
    const auto offloads = [&](const char* key) {
      return zero->has(key) &&
             checked(*zero->child(key)).get<std::string>("device", "none") != "none";
    };
    const int stage = checked(*zero).get("stage", 0);
    if (offloads("offload_param")) return {stage, "all"};
    // `cpu_offload` is the key's older name.
    return {stage, offloads("offload_optimizer") || zero->is_set("cpu_offload") ? "optimizer" : ""};
  }
  for (const Zero& shipped : {Zero{0}, Zero{2}, Zero{3}, Zero{2, "optimizer"}, Zero{3, "all"}}) {
    if (named.filename() != fmt::format("ds_z{}_{}config.json", shipped.stage,
                                        shipped.offload.empty() ? "" : "offload_"))
      continue;
    log_note("{} is not here, so it is taken to be LLaMA-Factory's file of that name",
             named.string());
    return shipped;
  }
  fail("cannot find {}; run from where LLaMA-Factory runs, or give --zero-stage", named.string());
}

}  // namespace

std::string read_llama_factory(const fs::path& path, TrainingOptions& options) {
  const Recipe recipe = read_recipe(path);
  recipe.choice("stage", {"sft", "pt"});
  if (options.method.empty())
    options.method = recipe.choice("finetuning_type", {"lora", "full"}) == "lora" ? "lora" : "sft";
  if (!options.cutoff_len) options.cutoff_len = recipe.find<int>("cutoff_len");
  if (!options.batch_size)
    options.batch_size = recipe.find<int>("per_device_train_batch_size").value_or(8);
  if (options.method == "lora") {
    if (!options.lora_rank) options.lora_rank = recipe.find<int>("lora_rank");
    if (options.lora_target.empty()) options.lora_target = recipe.words("lora_target");
  }
  if (!options.quantization_bit) options.quantization_bit = qlora_bits(recipe, options.method);
  if (options.recompute.empty() && recipe.find<bool>("disable_gradient_checkpointing") == true)
    options.recompute = "none";
  if (!options.zero_stage) {
    const std::optional<std::string> file = recipe.find<std::string>("deepspeed");
    const Zero zero = file ? read_deepspeed(*file, path.parent_path()) : Zero();
    options.zero_stage = zero.stage;
    if (options.offload.empty()) options.offload = zero.offload;
  }
  for (const char* key : kUncountedKeys) warn_of_uncounted(recipe, key);
  if (const std::vector<std::string> others = other_keys(recipe); !others.empty())
    log_note("{}: the plan does not read {}", path.string(), fmt::join(others, ", "));
  return recipe.find<std::string>("model_name_or_path").value_or("");
}

RecipeInputs inputs_of_llama_factory(const fs::path& path) {
  // A pipe can be read only once, and the plan needs it.
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return {};
  const Recipe recipe = read_recipe(path);
  const std::optional<std::string> file = recipe.find<std::string>("deepspeed");
  return {recipe.find<std::string>("model_name_or_path").value_or(""),
          file ? find_file(*file, path.parent_path()) : fs::path()};
}

}  // namespace chaski::plan
