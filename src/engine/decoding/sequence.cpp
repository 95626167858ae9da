#include "engine/decoding/sequence.h"

#include <algorithm>

#include "base/error.h"
#include "base/random.h"
#include "engine/decoding/beam_search.h"
#include "engine/pooling/vectors.h"
#include "grammar/matcher.h"
#include "grammar/reply_check.h"

namespace chaski::engine {
namespace {

using backend::Step;

// Below this, dividing by the temperature could overflow, and would change nothing but ties.
constexpr float kLowestTemperature = 1e-5F;

bool contains(const std::vector<TokenId>& tokens, TokenId token) {
  return std::ranges::find(tokens, token) != tokens.end();
}

}  // namespace

Step::Output sampled_output(const SamplingParams& params, int row, std::uint64_t random_key,
                            int position) {
  const bool greedy =
      params.temperature < kLowestTemperature || params.top_k == 1 || params.beam_width > 1;
  return {.row = row,
          .temperature = greedy ? 0 : params.temperature,
          .top_k = std::max(params.top_k, 0),
          .top_p = params.top_p,
          .min_p = params.min_p,
          .draw = random_fraction(random_key, position)};
}

Sequence::Sequence(std::shared_ptr<const PreparedRequest> request, int choice,
                   const SequenceRules& rules)
    : request_(std::move(request)),
      rules_(&rules),
      random_key_(random_bits(request_->seed, choice)),
      max_size_(prompt_size() + std::min(rules.max_size - prompt_size(),
                                         sampling().max_tokens.value_or(rules.max_size))),
      score_until_(choice == 0 && sampling().prompt_logprobs ? prompt_size() : 0),
      next_to_score_(sampling().prompt_logprobs_from - 1),
      tokens_(request_->prompt),
      token_rules_(*request_, rules),
      text_(rules.tokenizer, *request_) {}

bool Sequence::reply_ends_with(std::span<const TokenId> tokens) const {
  return tokens.size() + prompt_size() <= tokens_.size() &&
         std::ranges::equal(std::span(tokens_).last(tokens.size()), tokens);
}

void Sequence::trim(std::vector<TokenId>& draft) const {
  TokenRules ahead = token_rules_;
  const auto end = std::ranges::find_if(draft, [&](TokenId token) {
    if (token >= rules_->vocabulary) return true;
    ahead.push(token);
    return ahead.is_complete();
  });
  draft.erase(end, draft.end());
}

void Sequence::add_outputs(bool samples, std::span<const TokenId> draft, Step& step) {
  const Step::Chunk chunk = step.chunks.back();
  const int end = chunk.position + chunk.rows;
  for (; next_to_score_ < std::min(end, score_until_ - 1); ++next_to_score_) {
    step.outputs.push_back({.row = chunk.first_row + next_to_score_ - chunk.position,
                            .token = tokens_[next_to_score_ + 1],
                            .top_logprobs = *sampling().prompt_logprobs,
                            .keep_logits = sampling().keep_logits});
  }
  if (request_->pooling && end == prompt_size()) step.outputs.push_back(pooled_output(chunk));
  if (!samples) return;
  int left = static_cast<int>(draft.size());
  step.outputs.push_back(next_token_output(step.rows() - 1 - left, end - left, token_rules_, step));
  if (draft.empty()) return;
  TokenRules ahead = token_rules_;
  for (const TokenId token : draft) {
    ahead.push(token);
    --left;
    step.outputs.push_back(next_token_output(step.rows() - 1 - left, end - left, ahead, step));
  }
}

Step::Output Sequence::pooled_output(const Step::Chunk& chunk) const {
  using enum model::PoolingSpec::Mode;
  const model::PoolingSpec::Mode mode = rules_->pooling->mode;
  if (mode == Last) return {.row = chunk.first_row + chunk.rows - 1};
  ensure(chunk.position == 0, "a prompt that is pooled from its start is in one step");
  const int first = request_->pooling->first_pooled;
  return {.row = chunk.first_row + first, .pooled_rows = mode == Mean ? chunk.rows - first : 1};
}

Step::Output Sequence::next_token_output(int row, int position, const TokenRules& rules,
                                         Step& step) const {
  const SamplingParams& params = sampling();
  Step::Output output = sampled_output(params, row, random_key_, position);
  output.top_logprobs = params.logprobs.value_or(Step::Output::kNoScore);
  output.keep_logits = params.keep_logits;
  rules.apply(position - prompt_size(), output, step);
  if (!is_beam()) return output;
  output.top_logprobs = std::max(output.top_logprobs, BeamSearch::candidates_for(params, *rules_));
  // The device lists the likeliest tokens before any rule, so with rules the search needs them all.
  output.keep_logits |= output.adjustments > 0 || output.first_mask_word != Step::Output::kNoMask;
  return output;
}

Completion Sequence::accept(std::span<backend::OutputResult> results, bool sampled,
                            std::span<const TokenId> draft) {
  Completion added;
  const std::size_t scored = results.size() - (sampled ? 1 + draft.size() : 0);
  for (std::size_t index = 0; index < (is_beam() ? scored : results.size()) && !is_finished_;
       ++index) {
    if (index > scored && tokens_.back() != draft[index - scored - 1]) break;
    if (results[index].failed) {
      fail(added);
    } else if (request_->pooling) {
      added.vector = std::move(results[index].vector);
      finish_vector(*rules_->pooling, *request_->pooling, added.vector);
    } else if (index < scored) {
      added.prompt_scores.push_back(std::move(results[index].score));
    } else {
      add_token(std::move(results[index].score), added);
    }
  }
  return added;
}

void Sequence::fail(Completion& last) {
  const bool has_no_token =
      !token_rules_.problem().empty() || !token_rules_.allow_any(reply_size());
  last.is_request_at_fault = has_no_token;
  if (has_no_token) {
    const std::string& problem = token_rules_.problem();
    last.error = "no token can follow: " + (problem.empty() ? "every token is ruled out" : problem);
  } else {
    last.error = fmt::format(
        "the model's {} are not numbers; if its values are too large for float16, use --dtype "
        "bfloat16",
        request_->pooling ? "results" : "logits");
  }
  finish(FinishReason::Error, last);
}

void Sequence::add_token(TokenScore score, Completion& added) {
  const SamplingParams& params = sampling();
  const TokenId token = score.token;
  tokens_.push_back(token);
  added.token_ids.push_back(token);
  if (params.logprobs) added.scores.push_back(std::move(score));
  token_rules_.push(token);
  if (!token_rules_.problem().empty()) return fail(added);

  const bool is_end = !params.ignore_eos && contains(rules_->end_tokens, token);
  if (is_end || contains(params.stop_token_ids, token)) {
    added.has_end_token = true;
    if (!is_end) added.stop_reason = token;
    if (params.include_stop_str_in_output) text_.push(token, false, added.text);
    return is_end ? finish_checked(added) : finish(FinishReason::Stop, added);
  }
  const bool may_stop = reply_size() >= params.min_tokens;
  if (const std::string* stop = text_.push(token, may_stop, added.text)) {
    added.stop_reason = *stop;
    return finish(FinishReason::Stop, added);
  }
  for (const std::vector<TokenId>& stop : params.stop_sequences) {
    if (may_stop && reply_ends_with(stop)) return finish(FinishReason::Stop, added);
  }
  if (token_rules_.is_complete()) return finish_checked(added);
  if (std::ssize(tokens_) == max_size_) finish(FinishReason::Length, added);
}

void Sequence::finish_checked(Completion& last) {
  const PreparedSampling& prepared = *request_->prepared;
  if (prepared.matcher && !prepared.matcher->is_exact()) {
    tokenizer::Detokenizer detokenizer(*rules_->tokenizer, {}, true);
    std::string text;
    for (const TokenId token :
         std::span(tokens_).subspan(prompt_size(), reply_size() - (last.has_end_token ? 1 : 0)))
      text += detokenizer.push(token, std::ranges::binary_search(prepared.markers, token));
    last.error = grammar::find_miss(sampling().structured_output, text).value_or("");
    last.is_request_at_fault = !last.error.empty();
  }
  finish(last.error.empty() ? FinishReason::Stop : FinishReason::Error, last);
}

void Sequence::finish(FinishReason reason, Completion& last) {
  last.text += text_.finish();
  last.finish_reason = reason;
  is_finished_ = true;
}

}  // namespace chaski::engine
