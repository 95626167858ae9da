#pragma once

#include <string_view>
#include <vector>

#include "text/pre_tokenizer.h"

namespace chaski::text {

/// A published way to cut text for byte-level BPE, by the names that GGUF gives it.
struct NamedSplitting {
  std::vector<std::string_view> names;
  std::vector<std::string_view> patterns;
  bool like_llama3 = false;  ///< adds BOS, and takes a word whole if it is a token

  PreTokenizer pre_tokenizer() const;
};

const std::vector<NamedSplitting>& named_splittings();

/// Null for an unknown name.
const NamedSplitting* find_splitting(std::string_view name);

}  // namespace chaski::text
