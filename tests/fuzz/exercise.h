#pragma once

#include <filesystem>
#include <string_view>

#include "chaski/structured_output.h"
#include "checkpoint/checkpoint.h"
#include "tokenizer/tokenizer.h"

// Uses what a parser has accepted, as the engine would.
namespace chaski::testing {

/// The same file each time, with new bytes.
std::filesystem::path as_file(std::string_view name, std::string_view bytes);

void exercise(const checkpoint::Tensors& tensors);
void exercise(const tokenizer::Tokenizer& tokenizer);
void exercise(const StructuredOutput& format, std::uint64_t seed);

}  // namespace chaski::testing
