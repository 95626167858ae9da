#pragma once

#include <array>
#include <string_view>

#include "tokenizer/tokenizer.h"

namespace chaski::bench {

inline constexpr std::array kRougeNames = {"rouge1", "rouge2", "rougeL", "rougeLsum"};
using Rouge = std::array<double, kRougeNames.size()>;

/// The F-measures of Lin (2004), over the tokenizer's pieces. For the last, a line is a sentence.
Rouge rouge_of(std::string_view reply, std::string_view reference,
               const tokenizer::Tokenizer& tokenizer);

}  // namespace chaski::bench
