#include "cli/flags/vllm.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "engine/inert_options.h"

namespace chaski::cli {
namespace {

using engine::InertOption;

void note_inert_key(const std::string& key) {
  std::string name = key;
  std::ranges::replace(name, '_', '-');
  const auto* inert = std::ranges::find(engine::kInertOptions, name, &InertOption::name);
  if (inert == engine::kInertOptions.end()) {
    fail(
        "--speculative-config cannot set {:.100}; it takes method, model and "
        "num_speculative_tokens",
        key);
  }
  log_note("{} changes nothing: {}", key, inert->reason);
}

void apply_speculative_config(const std::string& text, EngineOptions& options) {
  const std::string flag = "--speculative-config";
  if (!options.speculative_model.empty() || options.num_speculative_tokens)
    fail("give {}, or --speculative-model and --num-speculative-tokens, not both", flag);
  const Json object = parse_json(text, flag);
  if (!object.is_object()) fail(R"({} takes a JSON object, such as {{"method": "ngram"}})", flag);
  const Fields config(object, flag);
  const auto method = config.get<std::string>("method", "draft_model");
  if (method == "draft_model") {
    options.speculative_model = config.require<std::string>("model");
  } else if (method == "ngram" || method.ends_with("mtp")) {  // such as qwen3_next_mtp
    options.speculative_model = method == "ngram" ? "ngram" : "mtp";
    if (config.get("model", method) != method) fail("{}: {} takes no model", flag, method);
  } else {
    fail("{}: the method should be ngram, mtp or draft_model, not {:.100}", flag, method);
  }
  options.num_speculative_tokens = config.find<int>("num_speculative_tokens");
  for (const std::string& key : config.keys()) {
    if (key != "method" && key != "model" && key != "num_speculative_tokens") note_inert_key(key);
  }
}

}  // namespace

void VllmFlags::declare(Flags& flags) {
  flags.heading("For vLLM's command lines");
  flags.value("--speculative-config", speculative_config_,
              "JSON with method, model and num_speculative_tokens");
  flags.value("--pipeline-parallel-size", pipeline_parallel_size_, "Only 1");
  for (const auto& [name, kind, reason] : engine::kInertOptions) {
    const std::string flag = fmt::format("--{}", name);
    const std::string help = fmt::format("Changes nothing: {}", reason);
    if (kind == InertOption::Flag::Switch) flags.toggle(flag, inert_[name].is_on, help);
    if (kind == InertOption::Flag::Value) flags.value(flag, inert_[name].value, help);
  }
}

void VllmFlags::apply(EngineOptions& options) const {
  if (pipeline_parallel_size_ != 1)
    fail("there is no pipeline parallelism; use --tensor-parallel-size, which also spans hosts");
  if (!speculative_config_.empty()) apply_speculative_config(speculative_config_, options);
  for (const auto& [name, kind, reason] : engine::kInertOptions) {
    const auto given = inert_.find(name);
    if (given != inert_.end() && (given->second.is_on || !given->second.value.empty()))
      log_note("--{} changes nothing: {}", name, reason);
  }
}

}  // namespace chaski::cli
