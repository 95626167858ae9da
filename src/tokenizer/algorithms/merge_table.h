#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/vocabulary.h"

namespace chaski::tokenizer {

/// What two neighbouring tokens become. The lowest rank is merged first.
struct Merge {
  static constexpr std::uint32_t kNever = std::numeric_limits<std::uint32_t>::max();

  std::uint32_t rank = kNever;
  TokenId result = -1;
};

/// A list of merges, found by their pair of tokens.
class MergeTable {
 public:
  /// Has room for `count` merges.
  explicit MergeTable(std::size_t count);

  /// Adds the merge of the next rank. Both parts and their result must be in `vocabulary`.
  void add(std::string_view left, std::string_view right, const Vocabulary& vocabulary);

  /// The same, for a merge written as "left right".
  void add(std::string_view pair, const Vocabulary& vocabulary);

  Merge find(TokenId left, TokenId right) const { return slots_[slot_for(left, right)].merge; }

  /// The two parts of each merge, by rank.
  std::vector<std::pair<TokenId, TokenId>> pairs() const;

 private:
  struct Slot {
    TokenId left = -1;
    TokenId right = -1;
    Merge merge;
  };

  std::size_t slot_for(TokenId left, TokenId right) const;

  std::vector<Slot> slots_;
  std::uint32_t count_ = 0;
};

}  // namespace chaski::tokenizer
