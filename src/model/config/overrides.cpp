#include "model/config/overrides.h"

#include <memory>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/json_file.h"

namespace chaski::model {
namespace {

/// Rewrites Gemma 3's RoPE for each kind of layer in the spelling that has a key for each setting.
void flatten_rope_kinds(Json& config) {
  if (!config.value("rope_parameters", Json()).contains("full_attention")) return;
  Json kinds = config["rope_parameters"];
  for (const auto& [kind, key] :
       {std::pair("full_attention", "rope_theta"), {"sliding_attention", "rope_local_base_freq"}}) {
    if (!kinds[kind].contains("rope_theta")) continue;
    config[key] = kinds[kind]["rope_theta"];
    kinds[kind].erase("rope_theta");
  }
  config["rope_parameters"] = kinds;
}

/// RoPE has several spellings. An override must win over the config's other spellings, and a new
/// scaling must keep the config's base.
void make_room_for_rope(const Json& overrides, Json& config) {
  const bool replaces_scaling =
      overrides.contains("rope_scaling") || overrides.contains("rope_parameters");
  for (const char* holder : {"rope_parameters", "rope_scaling"}) {
    if (!config.value(holder, Json()).is_object()) continue;
    for (const char* key : {"rope_theta", "partial_rotary_factor"}) {
      if (!config[holder].contains(key) || !(replaces_scaling || overrides.contains(key))) continue;
      config[key] = Json(config[holder][key]);
      config[holder].erase(key);
    }
    if (replaces_scaling) config.erase(holder);
  }
}

void override_keys(const Json& overrides, Json& config) {
  flatten_rope_kinds(config);
  make_room_for_rope(overrides, config);
  if (overrides.contains("torch_dtype")) config.erase("dtype");
  config.update(overrides);
}

}  // namespace

void apply_overrides(const std::string& json, checkpoint::Checkpoint& checkpoint) {
  if (json.empty()) return;
  Json overrides = text::parse_user_json(json, "--hf-overrides");
  for (const std::string& key : Fields(overrides, "--hf-overrides").keys()) {
    if (checkpoint.convention != checkpoint::Convention::Gguf || key.find('.') != std::string::npos)
      continue;
    fail(
        "--hf-overrides: \"{:.60}\" is not a GGUF key; name the file's own keys, such as "
        "\"llama.rope.freq_base\"",
        key);
  }
  Json config = *checkpoint.config;
  if (config.value("text_config", Json()).is_object()) {
    // A key counts for the language model whether or not it is given inside `text_config`.
    Json inner = overrides.value("text_config", Json::object());
    if (!inner.is_object()) fail("--hf-overrides: \"text_config\" should be an object");
    overrides.erase("text_config");
    inner.update(overrides);
    for (const char* key : {"model_type", "vision_config"}) {
      if (overrides.contains(key)) inner.erase(key);
    }
    override_keys(inner, config["text_config"]);
  }
  override_keys(overrides, config);
  checkpoint.config = std::make_shared<const Json>(std::move(config));
}

}  // namespace chaski::model
