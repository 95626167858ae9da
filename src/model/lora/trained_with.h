#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "chaski/token.h"

namespace chaski::chat {
struct ChatTemplate;
}

namespace chaski::model {

/// What `chaski train` saves beside an adapter, so that it is served as it was trained. Any part
/// may be empty.
struct TrainedWith {
  std::string chat_template, tool_template;
  std::vector<TokenId> end_tokens;
  std::string quantization;  ///< how the base was rounded as it loaded

  /// `own` with this template, if there is one.
  chat::ChatTemplate in_place_of(chat::ChatTemplate own) const;
  /// Replaces the folder's chat templates, if there is one here.
  void write_templates(const std::filesystem::path& folder) const;
};

/// Empty for an adapter that chaski did not train.
TrainedWith read_trained_with(const std::filesystem::path& adapter);
void write_trained_with(const TrainedWith& trained, const std::filesystem::path& adapter);

}  // namespace chaski::model
