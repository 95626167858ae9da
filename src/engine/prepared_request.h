#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "chaski/request.h"

namespace chaski::grammar {
class Matcher;
}

namespace chaski::tokenizer {
class Tokenizer;
}

namespace chaski::engine {

/// A stop string, and the bytes that ReplyText looks for.
struct StopPattern {
  std::string stop;
  std::string bytes;
};

/// Sampling parameters in the form that a step uses. All prompts of one API call share one.
struct PreparedSampling {
  SamplingParams params;  ///< its bad words are among its bad sequences
  std::shared_ptr<grammar::Matcher> matcher;
  std::vector<std::uint32_t> allowed_mask;  ///< empty allows every token
  std::vector<StopPattern> stops;
  std::vector<TokenId> special_tokens_in_stops;  ///< sorted
  /// The special tokens that mark reasoning and calls, which the text always shows. Sorted.
  std::vector<TokenId> markers;

  /// The memory that it holds, without its matcher.
  std::uint64_t bytes() const;
};

/// Who sent a request to a server. The scheduler shares the engine between clients, and then
/// between each client's connections. Outside a server, every field is 0.
struct Sender {
  std::uint64_t client = 0;
  std::uint64_t connection = 0;
  std::uint64_t cache_scope = 0;  ///< only requests of one scope share cached prefixes
};

/// A checked request, which the engine's thread can start with no slow work.
struct PreparedRequest {
  std::vector<TokenId> prompt;
  std::shared_ptr<const PreparedSampling> prepared;
  int priority = 0;
  std::string cache_salt;
  std::shared_ptr<const model::Adapter> adapter;
  std::vector<TokenId> penalised_tokens;  ///< the prompt's, sorted, under a repetition penalty
  std::optional<PoolingParams> pooling;

  std::uint64_t seed = 0;
  Sender sender;
  /// While this is true, the request's sequences are not scheduled. It may be null.
  std::shared_ptr<const std::atomic<bool>> is_paused;

  const SamplingParams& sampling() const { return prepared->params; }
  void set_prompt(std::vector<TokenId> tokens);
};

/// `request` has been checked. `tokenizer` may be null if it has no stop strings or bad words.
PreparedRequest prepare(Request request, const tokenizer::Tokenizer* tokenizer, int vocabulary,
                        std::shared_ptr<grammar::Matcher> matcher);

}  // namespace chaski::engine
