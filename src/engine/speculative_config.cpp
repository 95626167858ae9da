#include "engine/speculative_config.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "engine/inert_options.h"

namespace chaski::engine {
namespace {

void note_inert_key(const std::string& key) {
  std::string name = key;
  std::ranges::replace(name, '_', '-');
  const auto* inert = std::ranges::find(kInertOptions, name, &InertOption::name);
  if (inert == kInertOptions.end()) {
    fail(
        "--speculative-config cannot set {:.100}; it takes method, model and "
        "num_speculative_tokens",
        key);
  }
  log_note("{} changes nothing: {}", key, inert->reason);
}

}  // namespace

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

}  // namespace chaski::engine
