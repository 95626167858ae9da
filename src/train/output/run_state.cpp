#include "train/output/run_state.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/json_text.h"
#include "base/system/files.h"

namespace chaski::train {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LogEntry, is_evaluation, step, epoch, seconds, tokens, loss,
                                   gradient_norm, rate)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Setting, name, value)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunState, settings, step, tokens, seconds, loss_sum,
                                   unlogged_loss_sum, unlogged_steps, history)

namespace {

constexpr int kStateFormat = 1;
constexpr const char* kStateName = "chaski_state.json";

}  // namespace

void write_run_state(const RunState& state, const std::filesystem::path& checkpoint) {
  Json json = state;
  json["format_version"] = kStateFormat;
  write_file(checkpoint / kStateName, json_text(json, 1) + "\n");
}

RunState read_run_state(const std::filesystem::path& checkpoint) {
  const std::filesystem::path path = checkpoint / kStateName;
  if (std::error_code ignored; !std::filesystem::exists(path, ignored))
    fail(
        "{} cannot be resumed: it has no {}, so another program wrote it, or save_only_model was "
        "set. To go on "
        "from its weights, name it as the adapter or the model, and give another output_dir",
        checkpoint.string(), kStateName);
  const Json json = read_json(path);
  if (Fields(json, path.string()).require<int>("format_version") != kStateFormat)
    fail("{} is from a later release of chaski; update it", path.string());
  try {
    RunState state = json;
    if (state.step < 0 || state.unlogged_steps < 0)
      fail("{} is damaged: a count is negative", path.string());
    return state;
  } catch (const Json::exception& error) {
    fail("{} is damaged: {}", path.string(), error.what());
  }
}

}  // namespace chaski::train
