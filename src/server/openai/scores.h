#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "chaski/request.h"
#include "server/http/http.h"
#include "tokenizer/tokenizer.h"

namespace chaski::server::openai {

/// Appends log-probabilities to a response, a token at a time, in the shapes that the API has for
/// them.
class ScoreWriter {
 public:
  ScoreWriter(const tokenizer::Tokenizer& tokenizer, bool spells_ids)
      : tokenizer_(tokenizer), spells_ids_(spells_ids) {}

  /// A token that is not whole characters is spelled as OpenAI does, such as "bytes:\xe9".
  std::string spell(TokenId token) const;

  /// A completion's `logprobs`. If the prompt is echoed, `first` is its first token, which has no
  /// score, and `prompt` has the rest. `offset` moves past the tokens.
  void append_lists(std::optional<TokenId> first, std::span<const TokenScore> prompt,
                    std::span<const TokenScore> reply, int max_listed, std::size_t& offset,
                    HttpResponse& response) const;

  void append_for_chat(std::span<const TokenScore> scores, HttpResponse& response) const;

  /// vLLM's `prompt_logprobs`.
  void append_for_prompt(std::span<const TokenScore> scores, int max_listed,
                         HttpResponse& response) const;

  /// The most text that a token usually takes in any of these, with so many others listed.
  static std::uint64_t planned_bytes(int listed) { return std::uint64_t{112} * (listed + 1); }

 private:
  const tokenizer::Tokenizer& tokenizer_;
  bool spells_ids_;
};

}  // namespace chaski::server::openai
