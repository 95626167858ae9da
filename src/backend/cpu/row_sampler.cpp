#include "backend/cpu/row_sampler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>

#include "base/units.h"

namespace chaski::backend::cpu {
namespace {

using Limits = std::numeric_limits<float>;

// Weights are at most 1, and their bits sort as they do.
constexpr int kBucketShift = 19;
constexpr int kBuckets = (std::bit_cast<std::uint32_t>(1.0F) >> kBucketShift) + 1;

int bucket_of(float weight) {
  return static_cast<int>(std::bit_cast<std::uint32_t>(weight) >> kBucketShift);
}

float mass_above(const float* weights, int count, float floor) {
  std::array<float, kBandRows> sums{};
  for (int first = 0; first < count; first += kBandRows) {
    for (int i = 0; i < kBandRows; ++i)
      sums[i] += weights[first + i] >= floor ? weights[first + i] : 0;
  }
  float total = 0;
  for (const float sum : sums) total += sum;
  return total;
}

/// `value` is among the logits. They are searched a band at a time, which vectorises.
TokenId first_place_of(const float* logits, float value) {
  for (const float* band = logits;; band += kBandRows) {
    int matches = 0;
    for (int i = 0; i < kBandRows; ++i) matches += band[i] == value ? 1 : 0;
    if (matches > 0) return static_cast<TokenId>(std::find(band, band + kBandRows, value) - logits);
  }
}

std::vector<TokenLogprob> likeliest(std::span<const float> logits, std::size_t count) {
  const auto before = [](const TokenLogprob& a, const TokenLogprob& b) {
    return a.logprob != b.logprob ? a.logprob > b.logprob : a.token < b.token;
  };
  std::vector<TokenLogprob> best;  // a heap with the least likely on top
  for (TokenId token = 0; count > 0 && token < std::ssize(logits); ++token) {
    if (best.size() == count) {
      if (logits[token] <= best.front().logprob) continue;
      std::ranges::pop_heap(best, before);
      best.pop_back();
    }
    best.push_back({token, logits[token]});
    std::ranges::push_heap(best, before);
  }
  std::ranges::sort_heap(best, before);
  return best;
}

}  // namespace

int RowSampler::padded_size() const {
  return round_up(vocabulary_, kBandRows);
}

OutputResult RowSampler::run(const Step& step, const Step::Output& output, float* logits) {
  std::fill(logits + vocabulary_, logits + padded_size(), -Limits::infinity());
  const float peak = kernels_->largest(logits, padded_size());
  if (!std::isfinite(peak)) return {.failed = true};
  weights_.resize(padded_size());

  OutputResult result{.score = {.token = output.token}};
  if (output.token == Step::Output::kSample && output.adjustments == 0 &&
      output.first_mask_word < 0) {
    result.score.token = choose(output, logits, peak);
  } else if (output.token == Step::Output::kSample) {
    adjusted_.assign(logits, logits + padded_size());
    step.adjust(output, std::span(adjusted_).first(vocabulary_));
    result.score.token =
        choose(output, adjusted_.data(), kernels_->largest(adjusted_.data(), padded_size()));
  }
  if (result.score.token < 0) return {.failed = true};
  if (output.top_logprobs != Step::Output::kNoScore) score(output, logits, peak, result.score);
  return result;
}

TokenId RowSampler::choose(const Step::Output& output, const float* logits, float peak) {
  if (!std::isfinite(peak)) return -1;
  if (output.temperature == 0) return first_place_of(logits, peak);
  kernels_->exponentials(logits, padded_size(), peak, 1 / output.temperature, weights_.data());
  const auto mass = [&](float floor) { return mass_above(weights_.data(), padded_size(), floor); };

  float floor = Limits::min();
  if (output.top_k > 0) floor = cutoff(floor, output.top_k, [](float /*weight*/) { return 1.0; });
  if (output.top_p < 1) {
    floor = cutoff(floor, 1.0 * output.top_p * mass(floor), [](float weight) { return weight; });
  }
  floor = std::max(floor, output.min_p);

  double left = output.draw * mass(floor);
  TokenId chosen = -1;
  for (TokenId token = 0; token < vocabulary_ && left >= 0; ++token) {
    if (weights_[token] < floor) continue;
    chosen = token;
    left -= weights_[token];
  }
  return chosen;
}

/// The largest weight such that it and those above it measure `goal` together. A histogram narrows
/// the search, so that only one bucket is sorted.
template <typename Measure>
float RowSampler::cutoff(float floor, double goal, const Measure& measure) {
  std::array<double, kBuckets> histogram{};
  for (const float weight : weights_) {
    if (weight >= floor) histogram[bucket_of(weight)] += measure(weight);
  }
  int bucket = kBuckets - 1;
  for (; bucket > 0 && histogram[bucket] < goal; --bucket) goal -= histogram[bucket];

  undecided_.clear();
  for (const float weight : weights_) {
    if (bucket_of(weight) == bucket && weight >= floor) undecided_.push_back(weight);
  }
  std::ranges::sort(undecided_, std::greater());
  for (const float weight : undecided_) {
    goal -= measure(weight);
    if (goal <= 0) return weight;
  }
  return undecided_.empty() ? floor : undecided_.back();
}

void RowSampler::score(const Step::Output& output, const float* logits, float peak,
                       TokenScore& score) {
  const std::span row(logits, vocabulary_);
  const float log_total =
      std::log(kernels_->exponentials(logits, padded_size(), peak, 1, weights_.data()));
  const float own = logits[score.token];
  score.logprob = own - peak - log_total;
  score.rank = 1;
  for (const float logit : row) score.rank += logit > own ? 1 : 0;
  score.top = likeliest(row, output.top_logprobs);
  for (TokenLogprob& entry : score.top) entry.logprob = entry.logprob - peak - log_total;
  if (output.keep_logits) score.logits.assign(row.begin(), row.end());
}

}  // namespace chaski::backend::cpu
