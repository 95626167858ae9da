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

void check_stops(const std::vector<std::string>& stops) {
  if (stops.size() > kMostStops) fail_field("stop", "has more than {} strings", kMostStops);
  for (const std::string& stop : stops) {
    if (stop.empty() || stop.size() > kMostStopBytes) {
      fail_field("stop", "strings should have 1 to {} bytes, not {}", kMostStopBytes, stop.size());
    }
    if (text::find_invalid_utf8(stop)) fail_field("stop", "strings should be UTF-8");
  }
}

}  // namespace

void check(const SamplingParams& sampling) {
  check_range("n", sampling.n, 1, kMostChoices);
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
  check_stops(sampling.stop);
  check_at_least("logprobs", sampling.logprobs.value_or(0), 0);
  check_at_least("prompt_logprobs", sampling.prompt_logprobs.value_or(0), 0);
  if (sampling.keep_logits && !sampling.logprobs && !sampling.prompt_logprobs) {
    fail_field("keep_logits", "needs logprobs or prompt_logprobs");
  }
}

void check_tokens(const Request& request, int vocabulary) {
  const auto check_token = [&](std::string_view field, TokenId token) {
    if (token < 0 || token >= vocabulary) {
      fail_field(field, "has the token {}, but the model's go from 0 to {}", token, vocabulary - 1);
    }
  };
  if (request.prompt.empty()) fail_field("prompt", "is empty; give it at least one token");
  for (const TokenId token : request.prompt) check_token("prompt", token);
  for (const TokenId token : request.sampling.stop_token_ids) check_token("stop_token_ids", token);
  for (const auto& [token, bias] : request.sampling.logit_bias) check_token("logit_bias", token);
}

}  // namespace chaski::engine
