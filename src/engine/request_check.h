#pragma once

#include <span>
#include <string>
#include <string_view>

#include "chaski/request.h"
#include "model/spec.h"

namespace chaski::engine {

inline constexpr int kMaxChoices = 1024;
inline constexpr int kMaxBeams = 64;
inline constexpr int kMaxWords = 256;
inline constexpr int kMaxWordBytes = 1024;
inline constexpr int kMaxListedTokens = 8192;

/// Throws a FieldError for a value that no model could take.
void check(const SamplingParams& sampling);

/// Throws a FieldError for a token that is not in a vocabulary of that size. The first leaves out
/// the prompt.
void check_tokens(const Request& request, int vocabulary);
void check_tokens(std::string_view field, std::span<const TokenId> tokens, int vocabulary);

/// Throws a FieldError for what the model's pooling head cannot do with a prompt of this size.
void check(const PoolingParams& pooling, std::size_t prompt_size, const model::ModelSpec& spec);

void check_words(std::string_view field, std::span<const std::string> words);

}  // namespace chaski::engine
