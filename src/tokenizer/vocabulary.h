#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chaski/token.h"

namespace chaski::tokenizer {

/// Tokens by id and by spelling. Ids may have gaps.
class Vocabulary {
 public:
  struct Entry {
    std::string spelling;    ///< empty in a gap
    float score = 0;         ///< SentencePiece makes the token with the highest first
    bool mergeable = false;  ///< encoding a word may produce it
    bool special = false;
  };

  /// `source` names the file in errors.
  explicit Vocabulary(std::string source) : source_(std::move(source)) {}

  const std::string& source() const { return source_; }
  int size() const { return static_cast<int>(entries_.size()); }
  bool contains(TokenId token) const { return token >= 0 && token < size(); }
  const Entry& operator[](TokenId token) const { return entries_[token]; }

  /// Of two tokens with one spelling, `find` gives the one set last.
  void set(std::int64_t token, Entry entry);
  void mark_special(TokenId token) { entries_[token].special = true; }

  std::optional<TokenId> find(std::string_view spelling) const;
  std::optional<TokenId> find_mergeable(std::string_view spelling) const;

 private:
  struct Slot {
    std::uint32_t hash = 0;
    TokenId token = -1;
  };

  std::size_t slot_for(std::string_view spelling, std::uint32_t hash) const;
  void grow_index();

  std::string source_;
  std::vector<Entry> entries_;
  // Open addressing, at most half full: loading and encoding are mostly look-ups here.
  std::vector<Slot> index_ = std::vector<Slot>(1024);
  std::size_t used_slots_ = 0;
};

}  // namespace chaski::tokenizer
