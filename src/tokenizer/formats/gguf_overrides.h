#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/json.h"
#include "tokenizer/tokenizer.h"

// The GGUF keys under "chaski.tokenizer.". Each holds, as JSON text, one part of a tokenizer that
// the standard keys cannot say, such as its normalizer. Other programs pass over them.
namespace chaski::tokenizer {

/// An array of ids, for a model with more end tokens than the three that have standard keys.
inline constexpr std::string_view kGgufEndTokensKey = "chaski.tokenizer.end_token_ids";

/// The keys and values that turn `standard`, as it was read from the standard keys, into `wanted`.
std::map<std::string, std::string> gguf_overrides(const Tokenizer::Definition& wanted,
                                                  const Tokenizer::Definition& standard);

/// Refuses a key that it does not know.
void apply_gguf_overrides(const Fields& metadata, Tokenizer::Definition& definition);

}  // namespace chaski::tokenizer
