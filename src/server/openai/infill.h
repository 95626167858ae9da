#pragma once

#include <optional>
#include <vector>

#include "server/openai/body.h"

namespace chaski::server::openai {

/// A completion that fills in the middle: the tokens that stand around each prompt.
struct Infill {
  std::vector<TokenId> before, after;

  /// `prefix` is a text, in which the spelling of a special token stays text.
  std::vector<TokenId> prompt_for(const ServedModel& model, const Json& prefix) const;
};

/// Nothing without a `suffix`. It adds the tokens that end a middle to `sampling`.
std::optional<Infill> read_infill(const ServedModel& model, Body& body, SamplingParams& sampling);

}  // namespace chaski::server::openai
