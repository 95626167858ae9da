#pragma once

#include <string>
#include <string_view>

#include "checkpoint/checkpoint.h"

// Evidence of which code a checkpoint was made for, in families that transformers lacks.
namespace chaski::model {

/// The text of a file beside the weights, or empty. Code is only searched, and never run.
std::string text_beside(const checkpoint::Checkpoint& checkpoint, std::string_view file);

/// The classes that the config's `auto_map` names, separated by spaces.
std::string mapped_classes(const Fields& config);

/// The hub repositories of `maker` that the config says its code or weights came from, in lower
/// case. The name of a local folder or of another owner's repository is no evidence.
std::string maker_repositories(const Fields& config, std::string_view maker);

inline bool holds(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

}  // namespace chaski::model
