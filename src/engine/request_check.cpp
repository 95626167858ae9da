#include "engine/request_check.h"

#include <limits>

#include "base/error.h"
#include "text/utf8.h"

namespace chaski::engine {
namespace {

template <typename T>
void check_range(std::string_view field, T value, T lowest, T highest) {
  if (!(value >= lowest && value <= highest)) {
    fail_field(field, "should be between {} and {}, not {}", lowest, highest, value);
  }
}

void check_at_least(std::string_view field, int value, int lowest) {
  if (value < lowest) fail_field(field, "should be at least {}, not {}", lowest, value);
}

void check_count(std::string_view field, std::size_t count, std::size_t most = kMaxListedTokens) {
  if (count > most) fail_field(field, "has more than {} tokens", most);
}

void check_sequences(std::string_view field, const std::vector<std::vector<TokenId>>& sequences,
                     int vocabulary) {
  std::size_t count = 0;
  for (const std::vector<TokenId>& tokens : sequences) {
    if (tokens.empty()) fail_field(field, "has a sequence with no tokens");
    check_count(field, count += tokens.size());
    check_tokens(field, tokens, vocabulary);
  }
}

}  // namespace

void check_words(std::string_view field, std::span<const std::string> words) {
  if (words.size() > kMaxWords) fail_field(field, "has more than {} strings", kMaxWords);
  for (const std::string& word : words) {
    if (word.empty() || word.size() > kMaxWordBytes) {
      fail_field(field, "strings should have 1 to {} bytes, not {}", kMaxWordBytes, word.size());
    }
    if (text::find_invalid_utf8(word)) fail_field(field, "strings should be UTF-8");
  }
}

void check(const SamplingParams& sampling) {
  check_range("n", sampling.n, 1, kMaxChoices);
  check_range("beam_width", sampling.beam_width, 1, kMaxBeams);
  check_range("length_penalty", sampling.length_penalty, -10.0F, 10.0F);
  if (sampling.beam_width > 1) {
    if (sampling.n > sampling.beam_width)
      fail_field("n", "should be at most the beam width, {}", sampling.beam_width);
    check_at_least("max_tokens", sampling.max_tokens.value_or(1), 1);
  }
  check_at_least("max_tokens", sampling.max_tokens.value_or(0), 0);
  check_range("min_tokens", sampling.min_tokens, 0,
              sampling.max_tokens.value_or(std::numeric_limits<int>::max()));
  check_range("temperature", sampling.temperature, 0.0F, 1e6F);
  check_at_least("top_k", sampling.top_k, -1);
  check_range("top_p", sampling.top_p, 0.0F, 1.0F);
  check_range("min_p", sampling.min_p, 0.0F, 1.0F);
  check_range("repetition_penalty", sampling.repetition_penalty, 1e-6F, 1e6F);
  check_range("presence_penalty", sampling.presence_penalty, -2.0F, 2.0F);
  check_range("frequency_penalty", sampling.frequency_penalty, -2.0F, 2.0F);
  for (const auto& [token, bias] : sampling.logit_bias) {
    if (!(bias <= std::numeric_limits<float>::max())) {
      fail_field("logit_bias", "for token {} should be a number or -inf, not {}", token, bias);
    }
  }
  check_count("logit_bias", sampling.logit_bias.size());
  check_count("stop_token_ids", sampling.stop_token_ids.size());
  check_words("stop", sampling.stop);
  check_words("bad_words", sampling.bad_words);
  check_at_least("logprobs", sampling.logprobs.value_or(0), 0);
  check_at_least("prompt_logprobs", sampling.prompt_logprobs.value_or(0), 0);
  check_at_least("prompt_logprobs_from", sampling.prompt_logprobs_from, 1);
  if (sampling.keep_logits && !sampling.logprobs && !sampling.prompt_logprobs) {
    fail_field("keep_logits", "needs logprobs or prompt_logprobs");
  }
}

void check(const PoolingParams& pooling, std::size_t prompt_size, const model::ModelSpec& spec) {
  const auto last = static_cast<int>(prompt_size) - 1;
  check_range("first_pooled", pooling.first_pooled, 0, last);
  check_range("second_text", pooling.second_text, 0, spec.token_types > 1 ? last + 1 : 0);
  if (!pooling.dimensions) return;
  if (spec.task() != model::Task::Embed) fail_field("dimensions", "is only for embedding models");
  check_range("dimensions", *pooling.dimensions, 1, spec.pooling.value().outputs(spec.hidden));
}

void check_tokens(std::string_view field, std::span<const TokenId> tokens, int vocabulary) {
  for (const TokenId token : tokens) {
    if (token < 0 || token >= vocabulary) {
      fail_field(field, "has the token {}, but the model's go from 0 to {}", token, vocabulary - 1);
    }
  }
}

void check_tokens(const Request& request, int vocabulary) {
  const SamplingParams& sampling = request.sampling;
  check_tokens("stop_token_ids", sampling.stop_token_ids, vocabulary);
  check_count("allowed_token_ids", sampling.allowed_token_ids.size(), vocabulary);
  check_tokens("allowed_token_ids", sampling.allowed_token_ids, vocabulary);
  check_sequences("stop_sequences", sampling.stop_sequences, vocabulary);
  check_sequences("bad_sequences", sampling.bad_sequences, vocabulary);
  for (const auto& [token, bias] : sampling.logit_bias)
    check_tokens("logit_bias", {&token, 1}, vocabulary);
  if (request.cache_salt.size() > kMaxWordBytes)
    fail_field("cache_salt", "has more than {} bytes", kMaxWordBytes);
}

}  // namespace chaski::engine
