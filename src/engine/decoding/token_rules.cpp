#include "engine/decoding/token_rules.h"

#include <algorithm>
#include <limits>

#include "base/units.h"
#include "chaski/error.h"
#include "grammar/matcher.h"

namespace chaski::engine {
namespace {

using backend::Step;
using grammar::Matcher;

constexpr float kRuledOut = -std::numeric_limits<float>::infinity();

void allow(const std::vector<TokenId>& tokens, std::span<std::uint32_t> mask) {
  for (const TokenId token : tokens) mask[token / 32] |= 1U << token % 32;
}

}  // namespace

TokenRules::TokenRules(const PreparedRequest& request, const SequenceRules& rules)
    : request_(&request),
      sampling_(&request.sampling()),
      rules_(&rules),
      matcher_(request.prepared->matcher.get()),
      state_(Matcher::kStart) {}

bool TokenRules::has_penalties() const {
  return sampling_->repetition_penalty != 1 || sampling_->presence_penalty != 0 ||
         sampling_->frequency_penalty != 0;
}

bool TokenRules::depend_on_the_reply() const {
  return has_penalties() || !sampling_->bad_sequences.empty() || matcher_;
}

void TokenRules::push(TokenId token) {
  if (has_penalties()) ++times_in_reply_[token];
  if (!sampling_->bad_sequences.empty()) reply_.push_back(token);
  try {
    if (matcher_) state_ = matcher_->after(state_, token);
  } catch (const Error& error) {
    problem_ = error.what();
    state_ = Matcher::kDead;
  }
}

bool TokenRules::is_complete() const {
  return matcher_ && matcher_->must_end(state_);
}

std::vector<TokenId> TokenRules::ending_tokens() const {
  std::vector<TokenId> tokens = sampling_->stop_token_ids;
  if (!sampling_->ignore_eos)
    tokens.insert(tokens.end(), rules_->end_tokens.begin(), rules_->end_tokens.end());
  return tokens;
}

bool TokenRules::allow_any(int length) const {
  Step step;
  Step::Output output{};
  apply(length, output, step);
  std::vector<float> logits(rules_->vocabulary);
  step.adjust(output, logits);
  return std::ranges::any_of(logits, [](float logit) { return logit > kRuledOut; });
}

void TokenRules::add_mask(std::vector<std::uint32_t>& words) const {
  const std::vector<std::uint32_t>& listed = request_->prepared->allowed_mask;
  if (!matcher_) {
    words.insert(words.end(), listed.begin(), listed.end());
    return;
  }
  const std::size_t first = words.size();
  const std::size_t count = divide_up(rules_->vocabulary, 32);
  try {
    matcher_->append_mask(state_, words);
  } catch (const Error& error) {
    problem_ = error.what();
  }
  words.resize(first + count);
  const std::span mask = std::span(words).last(count);
  if (problem_.empty() && matcher_->may_end(state_)) {
    allow(ending_tokens(), mask);
  } else if (!sampling_->ignore_eos) {
    // Reasoning may hold any special token, but the reply must go on to its answer.
    for (const TokenId token : rules_->end_tokens) mask[token / 32] &= ~(1U << token % 32);
  }
  if (!listed.empty()) std::ranges::transform(mask, listed, mask.begin(), std::bit_and());
}

/// Each token of the prompt or the reply gets one adjustment.
void TokenRules::add_penalties(std::vector<Step::Adjustment>& adjustments) const {
  const SamplingParams& params = *sampling_;
  const std::vector<TokenId>& in_prompt = request_->penalised_tokens;
  auto next = in_prompt.begin();
  for (const auto& [token, times] : times_in_reply_) {
    for (; next != in_prompt.end() && *next <= token; ++next) {
      if (*next < token) adjustments.push_back({*next, 0, params.repetition_penalty});
    }
    adjustments.push_back({token, 0, params.repetition_penalty,
                           params.frequency_penalty * times + params.presence_penalty});
  }
  for (; next != in_prompt.end(); ++next)
    adjustments.push_back({*next, 0, params.repetition_penalty});
}

void TokenRules::apply(int length, Step::Output& output, Step& step) const {
  const SamplingParams& params = *sampling_;
  output.first_adjustment = static_cast<int>(step.adjustments.size());
  for (const auto& [token, bias] : params.logit_bias) step.adjustments.push_back({token, bias});
  add_penalties(step.adjustments);
  for (const std::vector<TokenId>& bad : params.bad_sequences) {
    if (bad.size() - 1 <= reply_.size() &&
        std::equal(bad.rbegin() + 1, bad.rend(), reply_.rbegin()))
      step.adjustments.push_back({bad.back(), kRuledOut});
  }
  if (length < params.min_tokens) {
    for (const TokenId token : ending_tokens()) step.adjustments.push_back({token, kRuledOut});
  }
  output.adjustments = static_cast<int>(step.adjustments.size()) - output.first_adjustment;
  if (!matcher_ && params.allowed_token_ids.empty()) return;
  output.first_mask_word = static_cast<int>(step.masks.size());
  add_mask(step.masks);
}

}  // namespace chaski::engine
