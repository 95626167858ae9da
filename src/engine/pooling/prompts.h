#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "chaski/engine.h"
#include "chat/template.h"

namespace chaski::engine {

/// Turns texts into the requests of an embedding model or a reranker. Errors are FieldErrors.
class PoolingPrompts {
 public:
  /// A text, and its name in messages, such as "input[3]".
  struct Text {
    std::string field;
    std::string_view text;
  };
  using Visit = std::function<void(Request)>;

  /// `engine` must outlive this. With `parses_special_tokens`, their spellings in a query or a
  /// document count as those tokens. In a text by itself they always do.
  PoolingPrompts(const Engine& engine, PoolingOptions options, bool parses_special_tokens = false);

  Request to_embed(const Text& text) const { return single(text, prompt_); }
  /// For ids that have their special tokens and any prompt already.
  Request to_embed(const std::string& field, std::vector<TokenId> tokens) const;

  /// Visits the requests whose results `scores_from` takes. There is one query, or one for each
  /// document.
  void to_score(std::span<const Text> queries, std::span<const Text> documents,
                const Visit& visit) const;

  /// Refuses a text that is not UTF-8, or is far too long to fit, without encoding it.
  void check_text(const Text& text, bool may_be_cut = true) const;

 private:
  using Tokens = std::vector<TokenId>;

  Request single(const Text& text, const std::string& prompt) const;
  Request pair(const Tokens& query, const Text& document) const;
  /// `write` gives the tokens around a text. Only that text is cut.
  Request framed(const Text& text, const std::function<Tokens(std::string_view)>& write) const;
  Tokens write_pair(std::string_view query, std::string_view document) const;
  Tokens write_messages(
      const std::string& prompt,
      std::initializer_list<std::pair<const char*, std::string_view>> messages) const;
  /// The tokens of a query or a document, with no special tokens around them.
  Tokens encode_bare(const Text& text) const;
  std::string normalized(std::string_view text) const;

  /// Refuses more tokens than the limit, unless they may be cut.
  void check_size(const std::string& field, std::size_t tokens) const;
  /// Cuts the tokens before the last `kept`, if there are too many in all.
  void fit(const std::string& field, Tokens& tokens, std::size_t kept, std::size_t fewest) const;
  Request request_for(Tokens tokens) const;

  const model::Model& model_;
  const tokenizer::Tokenizer& tokenizer_;
  const PoolingOptions options_;
  const bool parses_special_tokens_;
  const int context_;
  int limit_;  ///< the most tokens in a request
  std::string prompt_;
  std::optional<chat::ChatTemplate> chat_;
};

/// Each text, named by `field` and its index.
std::vector<PoolingPrompts::Text> named_texts(std::string_view field,
                                              std::span<const std::string> texts);

}  // namespace chaski::engine
