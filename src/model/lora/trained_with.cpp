#include "model/lora/trained_with.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/system/files.h"
#include "chat/template.h"
#include "text/text_file.h"

namespace chaski::model {
namespace {

constexpr int kTrainingFormat = 1;
constexpr const char* kTrainingName = "chaski_training.json";
constexpr const char* kTemplateName = "chat_template.jinja";
constexpr const char* kToolTemplateName = "additional_chat_templates/tool_use.jinja";

}  // namespace

chat::ChatTemplate TrainedWith::in_place_of(chat::ChatTemplate own) const {
  if (chat_template.empty()) return own;
  return {"the adapter's chat template", chat_template, tool_template,
          std::move(own.special_tokens)};
}

void TrainedWith::write_templates(const std::filesystem::path& folder) const {
  if (chat_template.empty()) return;
  write_file(folder / kTemplateName, chat_template);
  // A template for tools in the tokenizer's config would otherwise still be used.
  const std::filesystem::path tools = folder / kToolTemplateName,
                              config = folder / "tokenizer_config.json";
  if (std::filesystem::exists(config)) {
    if (Json keys = read_json(config); keys.erase("chat_template") > 0)
      write_file(config, keys.dump(2) + "\n");
  }
  std::filesystem::remove_all(tools.parent_path());
  if (tool_template.empty()) return;
  std::filesystem::create_directories(tools.parent_path());
  write_file(tools, tool_template);
}

TrainedWith read_trained_with(const std::filesystem::path& adapter) {
  const std::filesystem::path path = adapter / kTrainingName;
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return {};
  const Json json = read_json(path);
  const Fields fields(json, path.string());
  if (fields.require<int>("format_version") != kTrainingFormat)
    fail("{} is from a later release of chaski; update it", path.string());
  const auto read_if = [&](const char* key, const char* name) {
    return fields.get(key, false) ? text::read_text_file(adapter / name) : "";
  };
  return {
      read_if("has_chat_template", kTemplateName), read_if("has_tool_template", kToolTemplateName),
      fields.get<std::vector<int>>("end_tokens", {}), fields.get<std::string>("quantization", "")};
}

void write_trained_with(const TrainedWith& trained, const std::filesystem::path& adapter) {
  trained.write_templates(adapter);
  const Json json = {{"format_version", kTrainingFormat},
                     {"has_chat_template", !trained.chat_template.empty()},
                     {"has_tool_template", !trained.tool_template.empty()},
                     {"end_tokens", trained.end_tokens},
                     {"quantization", trained.quantization}};
  write_file(adapter / kTrainingName, json.dump(2) + "\n");
}

}  // namespace chaski::model
