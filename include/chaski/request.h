#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "chaski/structured_output.h"
#include "chaski/token.h"

namespace chaski {

namespace model {
struct Adapter;
}

/// When a beam search that has `beam_width` finished replies ends: transformers' False, True and
/// "never".
enum class EarlyStopping { WhenUnlikelyToGain, AtOnce, WhenUnableToGain };

/// The names and meanings are vLLM's. Logits are changed in this order: bias, penalties,
/// temperature, top-k, top-p, min-p.
struct SamplingParams {
  int n = 1;                      ///< how many replies
  std::optional<int> max_tokens;  ///< none means up to the context; 0 only scores the prompt
  int min_tokens = 0;             ///< no end token or stop comes before this many

  float temperature = 1;  ///< 0 is greedy
  int top_k = 0;          ///< 0 and -1 keep all
  float top_p = 1;
  float min_p = 0;
  std::optional<std::uint64_t> seed;

  float repetition_penalty = 1;  ///< on tokens of the prompt and of the reply
  float presence_penalty = 0;    ///< on tokens of the reply
  float frequency_penalty = 0;   ///< on tokens of the reply, for each time
  std::map<TokenId, float> logit_bias;
  std::vector<TokenId> allowed_token_ids;  ///< empty allows all
  /// The last token of each is ruled out once the reply ends with the rest.
  std::vector<std::vector<TokenId>> bad_sequences;
  std::vector<std::string> bad_words;  ///< each is such a sequence, with and without a space before

  std::vector<std::string> stop;
  std::vector<TokenId> stop_token_ids;
  std::vector<std::vector<TokenId>> stop_sequences;  ///< these stay in the text
  bool ignore_eos = false;
  bool include_stop_str_in_output = false;
  bool skip_special_tokens = true;

  /// Score each token of the reply or of the prompt, and list this many of the likeliest.
  std::optional<int> logprobs;
  std::optional<int> prompt_logprobs;
  /// The first token of the prompt to score. Those before it can come from the prefix cache.
  int prompt_logprobs_from = 1;
  bool keep_logits = false;  ///< each score also gets the whole row of logits

  /// Above 1, the replies are the `n` best of a beam search, which draws nothing at random.
  int beam_width = 1;
  float length_penalty =
      1;  ///< a beam's score is its log-probability over its length to this power
  EarlyStopping early_stopping = EarlyStopping::WhenUnlikelyToGain;

  StructuredOutput structured_output;

  bool operator==(const SamplingParams&) const = default;
};

/// What an embedding model or a reranker makes of a prompt.
struct PoolingParams {
  int second_text = 0;   ///< where the tokens of type 1 start, in a pair of texts; 0 for none
  int first_pooled = 0;  ///< the tokens before it are left out of the mean
  std::optional<int> dimensions;  ///< keeps so many of a vector's values, before it is normalised
  /// Whether a vector is scaled to length 1, or a score goes through a sigmoid. The checkpoint
  /// decides unless it is set.
  std::optional<bool> use_activation;
};

/// How texts become the prompts of an embedding model or a reranker.
struct PoolingOptions {
  /// What comes before each text or query: one of the model's named prompts, or any other text. By
  /// default it is the model's own default, if it has one.
  std::optional<std::string> prompt_name, instruction;
  /// Cuts a longer text to so many tokens, or with -1 to the model's length. Otherwise it is
  /// refused.
  std::optional<int> truncate_prompt_tokens;
  std::optional<int> dimensions;
  std::optional<bool> use_activation;
};

struct Request {
  std::vector<TokenId> prompt;
  SamplingParams sampling;
  int priority = 0;        ///< a lower one starts first
  std::string cache_salt;  ///< only requests with the same one share cached prefixes
  std::shared_ptr<const model::Adapter> adapter;  ///< from Engine::open_adapter
  /// For an embedding model or a reranker, which ignores `sampling`. The reply is a `vector`.
  std::optional<PoolingParams> pooling;
};

using RequestId = std::uint64_t;

/// What the model made of one position, before bias, penalties and temperature.
struct TokenScore {
  TokenId token = 0;
  float logprob = 0;
  int rank = 0;  ///< 1 for the likeliest
  std::vector<TokenLogprob> top;
  std::vector<float> logits;

  bool operator==(const TokenScore&) const = default;
};

enum class FinishReason { Stop, Length, Cancelled, Error };

/// "stop", "length", "abort" or "error", as vLLM spells them.
const char* name_of(FinishReason reason);

/// One reply, or the part of it that a step added.
struct Completion {
  std::string text;
  std::vector<TokenId> token_ids;  ///< an end token is listed here, but is not in the text
  std::vector<TokenScore> scores;
  /// From `prompt_logprobs_from` on. Only a request's first reply has them.
  std::vector<TokenScore> prompt_scores;
  int cached_tokens = 0;                     ///< of the prompt, taken from the prefix cache
  double queue_seconds = 0;                  ///< from being submitted to being first scheduled
  std::optional<double> cumulative_logprob;  ///< of a beam
  std::vector<float> vector;                 ///< an embedding, or a reranker's one score

  std::optional<FinishReason> finish_reason;
  /// Which of the request's own stop strings or stop tokens ended it.
  std::variant<std::monostate, std::string, TokenId> stop_reason;
  bool has_end_token = false;  ///< the last of `token_ids` is an end token or a stop token
  std::string error;
  bool is_request_at_fault = false;  ///< the error comes from its own grammar or rules

  void append(Completion later);
};

struct Event {
  RequestId request = 0;
  int choice = 0;  ///< which of the `n` replies
  Completion added;
};

}  // namespace chaski
