#pragma once

#include <string_view>
#include <vector>

#include "tokenizer/pre_tokenizer.h"
#include "tokenizer/vocabulary.h"

namespace chaski::tokenizer {

/// A published way to cut text for byte-level BPE, by the names that GGUF gives it.
struct NamedSplitting {
  std::vector<std::string_view> names;
  std::vector<std::string_view> patterns;
  bool ignore_merges = false;  ///< a word that is a token is taken whole
  bool adds_bos = false;       ///< unless the file says otherwise

  PreTokenizer pre_tokenizer() const;
};

const std::vector<NamedSplitting>& named_splittings();

/// Null for an unknown name.
const NamedSplitting* find_splitting(std::string_view name);

/// The splitting that a vocabulary was published with; null if it is not one that we can recognise.
const NamedSplitting* splitting_of_published(const Vocabulary& vocabulary);

}  // namespace chaski::tokenizer
