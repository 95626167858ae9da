#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "chaski/token.h"

namespace chaski::bench {

/// A data set's prompts and references of fewer tokens are passed over.
inline constexpr int kMinTokens = 4;

/// The first question of a conversation that the assistant answers.
struct Exchange {
  std::string system, prompt, reply;
  std::vector<TokenId> reply_tokens;  ///< only written, as a third turn
};

/// In an order that `seed` draws. Conversations with no such answer are left out, and so are
/// those that start with a call of a tool.
std::vector<Exchange> read_sharegpt(const std::filesystem::path& path, std::uint64_t seed);

std::string as_sharegpt(const std::vector<Exchange>& exchanges);

}  // namespace chaski::bench
