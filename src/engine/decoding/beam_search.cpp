#include "engine/decoding/beam_search.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace chaski::engine {
namespace {

std::vector<float> logprobs_of(const TokenScore& score) {
  std::vector<float> logprobs = score.logits;
  const float shift = score.top[0].logprob - logprobs[score.top[0].token];
  for (float& logprob : logprobs) logprob += shift;
  return logprobs;
}

/// As in transformers, a beam's rules act on its log-probabilities.
std::vector<TokenLogprob> likeliest_allowed(const Sequence& sequence, const TokenScore& score,
                                            std::size_t count) {
  backend::Step step;
  backend::Step::Output output{};
  sequence.token_rules().apply(sequence.reply_size(), output, step);
  std::vector<float> logprobs = logprobs_of(score);
  step.adjust(output, logprobs);
  std::vector<TokenLogprob> allowed;
  for (TokenId token = 0; token < std::ssize(logprobs); ++token) {
    if (std::isfinite(logprobs[token])) allowed.push_back({token, logprobs[token]});
  }
  count = std::min(count, allowed.size());
  std::ranges::partial_sort(allowed, allowed.begin() + count, {}, [](const TokenLogprob& one) {
    return std::pair(-one.logprob, one.token);
  });
  allowed.resize(count);
  return allowed;
}

}  // namespace

int BeamSearch::candidates_for(const SamplingParams& sampling, const SequenceRules& rules) {
  const auto endings = static_cast<int>(rules.end_tokens.size() + sampling.stop_token_ids.size());
  return std::max(2 * sampling.beam_width, sampling.beam_width + endings);
}

BeamSearch::BeamSearch(const SamplingParams& sampling, const SequenceRules& rules)
    : width_(sampling.beam_width),
      replies_(sampling.n),
      candidates_each_(candidates_for(sampling, rules)),
      length_penalty_(sampling.length_penalty),
      early_stopping_(sampling.early_stopping),
      beams_(1) {}

bool BeamSearch::offer(int beam, const Sequence& sequence, backend::OutputResult result) {
  Beam& own = beams_[beam];
  own.sequence = sequence;
  own.next = std::move(result.score);
  if (result.failed) {
    own.sequence->fail(failure_);
  } else {
    for (const auto& [token, logprob] :
         own.next.logits.empty() ? own.next.top
                                 : likeliest_allowed(sequence, own.next, candidates_each_))
      candidates_.push_back({beam, token, own.total + logprob});
  }
  return std::ranges::all_of(beams_, [](const Beam& one) { return one.sequence.has_value(); });
}

TokenScore BeamSearch::score_of(const Beam& beam, TokenId token) const {
  const TokenScore& next = beam.next;
  const SamplingParams& sampling = beam.sequence->request().sampling();
  TokenScore score{.token = token, .rank = 1, .top = next.top};
  if (const auto listed = std::ranges::find(next.top, token, &TokenLogprob::token);
      listed != next.top.end()) {
    score.logprob = listed->logprob;
    for (const TokenLogprob& other : next.top) score.rank += other.logprob > score.logprob ? 1 : 0;
  } else {
    score.logprob = logprobs_of(next)[token];
    for (const float logit : next.logits) score.rank += logit > next.logits[token] ? 1 : 0;
  }
  score.top.resize(std::min<std::size_t>(score.top.size(), sampling.logprobs.value_or(0)));
  if (sampling.keep_logits) score.logits = next.logits;
  return score;
}

float BeamSearch::score(float total, int length) const {
  return total / std::pow(static_cast<float>(length), length_penalty_);
}

std::vector<BeamSearch::Fork> BeamSearch::advance() {
  std::ranges::sort(candidates_, {}, [](const Candidate& one) {
    return std::tuple(-one.total, one.beam, one.token);
  });
  const Sequence& any = *beams_[0].sequence;
  const int length = any.reply_size() + 1;
  const int max_length = any.max_size() - any.prompt_size();
  std::vector<Fork> forks;
  std::vector<Beam> next;
  for (int place = 0; place < std::ssize(candidates_) && std::ssize(next) < width_; ++place) {
    if (length == max_length && place == width_) break;
    const auto [parent, token, total] = candidates_[place];
    Sequence sequence = *beams_[parent].sequence;
    Completion reply = beams_[parent].reply;
    const TokenScore chosen = score_of(beams_[parent], token);
    reply.cumulative_logprob = reply.cumulative_logprob.value_or(0) + chosen.logprob;
    sequence.add_token(chosen, reply);
    if (!sequence.is_finished()) {
      forks.push_back({parent, std::move(sequence)});
      next.push_back({std::move(reply), total});
    } else if (reply.finish_reason == FinishReason::Error) {
      failure_.error = reply.error;
      failure_.is_request_at_fault = reply.is_request_at_fault;
    } else if (place < width_) {
      finished_.emplace_back(score(total, length), std::move(reply));
    }
  }
  std::ranges::stable_sort(finished_, std::greater(), &std::pair<float, Completion>::first);
  finished_.resize(std::min<std::size_t>(finished_.size(), width_));
  beams_ = std::move(next);
  candidates_.clear();
  if (beams_.empty() || is_settled(length, max_length)) forks.clear();
  return forks;
}

bool BeamSearch::is_settled(int length, int max_length) const {
  if (std::ssize(finished_) < width_) return false;
  const bool hopes_for_length =
      early_stopping_ == EarlyStopping::WhenUnableToGain && length_penalty_ > 0;
  return early_stopping_ == EarlyStopping::AtOnce ||
         score(beams_[0].total, hopes_for_length ? max_length : length) <= finished_.back().first;
}

std::vector<Completion> BeamSearch::replies(FinishReason reason, const std::string& error) const {
  std::vector<Completion> best(replies_, {.finish_reason = reason, .error = error});
  if (finished_.empty() && !failure_.error.empty()) {
    best.assign(replies_, {.finish_reason = FinishReason::Error,
                           .error = failure_.error,
                           .is_request_at_fault = failure_.is_request_at_fault});
  }
  // A search that is cut short has no best beams.
  if (reason != FinishReason::Length) return best;
  for (std::size_t place = 0; place < std::min(best.size(), finished_.size()); ++place)
    best[place] = finished_[place].second;
  return best;
}

}  // namespace chaski::engine
