#include "model/config/overrides.h"

#include <memory>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/json_file.h"

namespace chaski::model {
namespace {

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

}  // namespace

void apply_overrides(const std::string& json, checkpoint::Checkpoint& checkpoint) {
  if (json.empty()) return;
  const Json overrides = text::parse_user_json(json, "--hf-overrides");
  for (const std::string& key : Fields(overrides, "--hf-overrides").keys()) {
    if (checkpoint.convention != checkpoint::Convention::Gguf || key.find('.') != std::string::npos)
      continue;
    fail(
        "--hf-overrides: \"{:.60}\" is not a GGUF key; name the file's own keys, such as "
        "\"llama.rope.freq_base\"",
        key);
  }
  Json config = *checkpoint.config;
  make_room_for_rope(overrides, config);
  if (overrides.contains("torch_dtype")) config.erase("dtype");
  config.update(overrides);
  checkpoint.config = std::make_shared<const Json>(std::move(config));
}

}  // namespace chaski::model
