#pragma once

#include <span>
#include <string>

#include "base/json.h"
#include "chaski/request.h"
#include "text/tokenizer.h"

namespace chaski::server::openai {

/// Writes log-probabilities in the shapes that the API has for them.
class ScoreWriter {
 public:
  ScoreWriter(const text::Tokenizer& tokenizer, bool spells_ids)
      : tokenizer_(tokenizer), spells_ids_(spells_ids) {}

  /// A token that is not whole characters is spelled as OpenAI does, such as "bytes:\xe9".
  std::string spell(TokenId token) const;

  /// Adds to the lists of a completion's `logprobs`, and moves `offset` past the token. A prompt's
  /// first token has no score, and only its `token` counts.
  void add_to_lists(const TokenScore& score, bool is_scored, int most_listed, std::size_t& offset,
                    Json& lists) const;

  Json for_chat(std::span<const TokenScore> scores) const;

  /// vLLM's `prompt_logprobs`.
  Json for_prompt(std::span<const TokenScore> scores, int most_listed) const;

 private:
  const text::Tokenizer& tokenizer_;
  bool spells_ids_;
};

}  // namespace chaski::server::openai
