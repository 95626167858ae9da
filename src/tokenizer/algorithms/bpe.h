#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/algorithms/merge_table.h"
#include "tokenizer/vocabulary.h"

namespace chaski::tokenizer {

struct BpeRules {
  /// Without a list, any two neighbours that spell a token merge, by its score, as in
  /// SentencePiece.
  std::optional<MergeTable> merges;
  bool ignore_merges = false;  ///< a word that is a token is taken whole

  // A character with no token becomes its bytes, or else the unknown token, or else nothing.
  bool byte_fallback = false;
  std::optional<TokenId> unknown;
  bool fuse_unknown = false;  ///< one unknown token for a run of such characters
};

/// Byte-pair encoding of single words.
class Bpe {
 public:
  class Encoder;

  /// Both arguments must outlive this.
  Bpe(const Vocabulary& vocabulary, const BpeRules& rules);

 private:
  const Vocabulary& vocabulary_;
  const BpeRules& rules_;
  std::array<std::optional<TokenId>, 256> byte_tokens_;
  /// No merge joins a space marker to another character before it, so words can be cut there.
  bool cuts_at_space_markers_;
};

/// The working memory for one text.
class Bpe::Encoder {
 public:
  /// Appends to `tokens`, which others may also append to but not change.
  Encoder(const Bpe& bpe, std::size_t text_size, std::vector<TokenId>& tokens);

  /// Takes O(n log n) time for a word of n characters.
  void append(std::string_view word);

 private:
  /// A link in the list of a word's parts.
  struct Symbol {
    TokenId token;  ///< negative for a character that has none
    int begin, end;
    int previous, next;
    Merge with_next;
  };

  /// Where the tokens of a recent word are.
  struct Recent {
    std::string word;
    std::size_t first = 0;
    std::size_t count = 0;
  };

  void append_or_repeat(std::string_view word);
  void append_merged(std::string_view word);
  void make_symbols(std::string_view word);
  void queue_merge(std::string_view word, int left);
  template <typename Emit>
  void fall_back(std::string_view character, bool follows_unknown, Emit&& emit) const;

  const Bpe& bpe_;
  std::vector<TokenId>& tokens_;
  std::vector<Recent> recent_;
  std::vector<Symbol> symbols_;
  std::vector<std::uint64_t> queue_;  ///< a heap of rank and position, so ties go to the leftmost
};

}  // namespace chaski::tokenizer
