#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chaski/token.h"

namespace chaski::text {
class MarkedText;
}

namespace chaski::tokenizer {

struct EncodeOptions {
  bool add_special = true;    ///< add BOS and the like, as the checkpoint asks
  bool parse_special = true;  ///< read "<s>" in the text as that token
  /// A longer word is refused, because merging takes some 50 bytes for each character.
  std::size_t max_word_length = std::numeric_limits<std::size_t>::max();
};

/// Text to ids and back. It is immutable, so threads may share one.
class Tokenizer {
 public:
  struct Definition;

  explicit Tokenizer(Definition definition);
  ~Tokenizer();
  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;

  /// One token for each byte, and no special tokens: for models that have no vocabulary.
  static Tokenizer of_bytes();

  /// Refuses text that is not UTF-8, naming the offset.
  std::vector<TokenId> encode(std::string_view text, EncodeOptions options = {}) const;

  /// The same, but a special token, or another added token that `is_control`, is read only where
  /// all of its spelling is trusted. Elsewhere it is ordinary text.
  std::vector<TokenId> encode_marked(const text::MarkedText& text,
                                     const std::function<bool(TokenId)>& is_control,
                                     EncodeOptions options) const;

  /// Always valid UTF-8.
  std::string decode(std::span<const TokenId> tokens, bool skip_special = true) const;

  /// The bytes that a token stands for inside a text; empty for an id with no entry.
  std::string_view bytes_of(TokenId token) const;
  /// As the vocabulary writes it, such as "▁the".
  std::string_view spelling(TokenId token) const;
  std::optional<TokenId> find(std::string_view spelling) const;
  bool is_special(TokenId token) const;
  /// Whether merging the pieces of plain text can give it.
  bool is_plain(TokenId token) const;

  /// Whether decoding drops the space that starts a text, because encoding adds one.
  bool strips_leading_space() const;

  /// One more than the largest id.
  int size() const;
  /// What `add_special` puts before a text.
  const std::vector<TokenId>& start_tokens() const;
  std::optional<TokenId> bos() const;
  std::optional<TokenId> eos() const;

  const Definition& definition() const;

 private:
  struct Parts;

  std::unique_ptr<const Parts> parts_;
};

}  // namespace chaski::tokenizer
