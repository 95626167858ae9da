// A block turns a row of logits into a token and its score, with no sort. Whatever threads add up
// in no fixed order is an integer, so a draw always gives the same token.
#include <limits>

#include "backend/cuda/kernels/epilogue.h"

namespace chaski::backend::cuda {
namespace {

constexpr float kLargest = std::numeric_limits<float>::max();
constexpr float kRuledOut = -std::numeric_limits<float>::infinity();
constexpr int kDigitBits = 10;  // three digits cover the bits of a weight, which is at most 1

CHASKI_DEVICE bool is_finite(float value) {
  return std::fabs(value) <= kLargest;
}

struct SampleKernel : Block<1 << kDigitBits> {
  struct Shared {
    BlockReducer<kWarps> reduce;
    std::array<std::uint32_t, kThreads> histogram;
    std::array<std::uint64_t, kWarps> of_warp;
  };

  static CHASKI_DEVICE void run(const Sample& sample, Shared& shared) {
    ptx::wait_for_earlier();
    const int row = ptx::block_x();
    const SampleTask& task = sample.tasks[row];
    const SampleKernel block{{}, sample, task.output, shared};
    const auto* logits = reinterpret_cast<const float*>(sample.logits.at(row));
    auto* scratch = reinterpret_cast<float*>(sample.scratch.at(row));

    const TokenId best = index_of(block.best_below(logits, ~Ranked{0}));
    Sampled result{is_finite(logits[best]) ? task.output.token : -1, 0, 0};
    if (is_finite(logits[best]) && task.output.token == Step::Output::kSample) {
      if (task.output.adjustments == 0 && task.output.first_mask_word < 0) {
        result.token = block.choose(logits, best, scratch);
      } else {
        block.adjust(logits, scratch);
        result.token =
            block.choose(scratch, index_of(block.best_below(scratch, ~Ranked{0})), scratch);
      }
    }
    if (result.token >= 0 && task.output.top_logprobs != Step::Output::kNoScore)
      block.score(logits, logits[best], sample.tops + task.first_top, result);
    if (ptx::thread() == 0) {
      sample.results[row] = result;
      sample.last_tokens[row] = std::max(result.token, 0);
    }
  }

  /// Calls `visit(token, value)` for this thread's share, which is the same in every pass.
  template <typename Visit>
  CHASKI_DEVICE void for_each(const float* row, const Visit& visit) const {
#pragma unroll 4
    for (int first = 4 * ptx::thread(); first < sample.vocabulary; first += 4 * kThreads) {
      const ptx::Words words = ptx::load(row + first);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (first + i < sample.vocabulary) visit(first + i, std::bit_cast<float>(words[i]));
      }
    }
  }

  template <typename Term>
  CHASKI_DEVICE float sum(const float* row, const Term& term) const {
    float own = 0;
    for_each(row, [&](TokenId /*token*/, float value) { own += term(value); });
    return shared.reduce(own, Sum());
  }

  CHASKI_DEVICE Ranked best_below(const float* logits, Ranked limit) const {
    Ranked best = 0;
    for_each(logits, [&](TokenId token, float logit) {
      const Ranked entry = ranked(logit, token);
      if (entry > best && (entry < limit || limit == ~Ranked{0})) best = entry;
    });
    return shared.reduce(best, Largest());
  }

  CHASKI_DEVICE void adjust(const float* logits, float* adjusted) const {
    for_each(logits, [&](TokenId token, float logit) {
      const bool is_allowed =
          output.first_mask_word < 0 ||
          (sample.masks[output.first_mask_word + token / 32] >> token % 32 & 1) != 0;
      adjusted[token] = is_allowed ? logit : kRuledOut;
    });
    ptx::sync_block();
    const Step::Adjustment* changes = sample.adjustments + output.first_adjustment;
    for (int first = ptx::thread(); first < output.adjustments; first += kThreads) {
      const TokenId token = changes[first].token;
      if (first > 0 && changes[first - 1].token == token) continue;
      for (int i = first; i < output.adjustments && changes[i].token == token; ++i) {
        const float biased = adjusted[token] + changes[i].bias;
        const float repetition = changes[i].repetition;
        const float penalised =
            (biased > 0 ? biased / repetition : biased * repetition) - changes[i].penalty;
        adjusted[token] = penalised > kLargest ? kLargest : penalised;
      }
    }
    ptx::sync_block();
  }

  /// Negative if every token is ruled out. `weights` may be `logits`.
  CHASKI_DEVICE TokenId choose(const float* logits, TokenId best, float* weights) const {
    const float peak = logits[best];
    if (!is_finite(peak)) return -1;
    if (output.temperature == 0) return best;
    ptx::sync_block();
    const float sharpness = kLog2E / output.temperature;
    for_each(logits, [&](TokenId token, float logit) {
      weights[token] = logit == peak ? 1 : std::fmin(ptx::exp2((logit - peak) * sharpness), 1.0F);
    });
    ptx::sync_block();

    float floor = std::numeric_limits<float>::min();
    if (output.top_k > 0)
      floor = cutoff(weights, floor, output.top_k, [](float /*weight*/) { return 1U; });
    if (output.top_p < 1) {
      const float unit =
          0x1p31F / sum(weights, [&](float weight) { return weight >= floor ? weight : 0; });
      const auto goal = std::max(static_cast<std::uint32_t>(output.top_p * 0x1p31F), 1U);
      floor = cutoff(weights, floor, goal, [&](float weight) {
        return static_cast<std::uint32_t>(std::rint(weight * unit));
      });
    }
    return draw(weights, std::fmax(floor, output.min_p));
  }

  /// The largest weight such that it and those above it measure `goal` together, found a digit of
  /// its bits at a time.
  template <typename Measure>
  CHASKI_DEVICE float cutoff(const float* weights, float floor, std::uint32_t goal,
                             const Measure& measure) const {
    std::uint32_t found = 0;
    for (int shift = 2 * kDigitBits; shift >= 0; shift -= kDigitBits) {
      shared.histogram[ptx::thread()] = 0;
      ptx::sync_block();
      for_each(weights, [&](TokenId /*token*/, float weight) {
        const std::uint32_t digits = std::bit_cast<std::uint32_t>(weight) >> shift;
        if (weight >= floor && digits >> kDigitBits == found && measure(weight) != 0)
          ptx::atomic_add(&shared.histogram[digits % kThreads], measure(weight));
      });
      ptx::sync_block();
      const std::uint32_t own = shared.histogram[ptx::thread()];
      const std::uint32_t above = sum_of_later_threads(own);
      const bool is_mine = above < goal && above + own >= goal;
      const std::uint64_t answer =
          shared.reduce(is_mine ? std::uint64_t{goal - above} << 32 | ptx::thread() : 0, Largest());
      if (answer == 0) return floor;  // all together measure less
      found = found << kDigitBits | static_cast<std::uint32_t>(answer);
      goal = answer >> 32;
    }
    return std::bit_cast<float>(found);
  }

  CHASKI_DEVICE std::uint32_t sum_of_later_threads(std::uint32_t own) const {
    std::uint32_t total = own;
    for (int distance = 1; distance < kLanes; distance *= 2) {
      const std::uint32_t later = shuffle(total, (lane() + distance) % kLanes);
      if (lane() + distance < kLanes) total += later;
    }
    if (lane() == 0) shared.of_warp[warp()] = total;
    ptx::sync_block();
    for (int later = warp() + 1; later < kWarps; ++later) total += shared.of_warp[later];
    return total - own;
  }

  /// Lays the weights end to end, and narrows in on the one at `output.draw`, a warp's share at a
  /// time.
  CHASKI_DEVICE TokenId draw(const float* weights, float floor) const {
    TokenId first = 0;
    std::uint64_t left = 0;
    for (int count = sample.vocabulary; count > 1;) {
      const int share = divide_up(count, int{kWarps});
      std::uint64_t own = 0;
#pragma unroll 8
      for (int i = warp() * share + lane(); i < std::min((warp() + 1) * share, count);
           i += kLanes) {
        const float weight = weights[first + i];
        own += weight >= floor ? static_cast<std::uint64_t>(weight * 0x1p36F) : 0;
      }
      own = across_lanes(own, Sum());
      if (lane() == 0) shared.of_warp[warp()] = own;
      ptx::sync_block();
      if (count == sample.vocabulary) {
        const std::uint64_t mass = across_lanes(shared.of_warp[lane()], Sum());
        left =
            std::min(static_cast<std::uint64_t>(output.draw * static_cast<double>(mass)), mass - 1);
      }
      int chosen = 0;
      for (; left >= shared.of_warp[chosen]; ++chosen) left -= shared.of_warp[chosen];
      ptx::sync_block();
      first += chosen * share;
      count = std::min(share, count - chosen * share);
    }
    return first;
  }

  CHASKI_DEVICE void score(const float* logits, float peak, TokenLogprob* top,
                           Sampled& result) const {
    const float log_total =
        std::log(sum(logits, [&](float logit) { return std::exp(logit - peak); }));
    const float own = logits[result.token];
    result.logprob = own - peak - log_total;
    int likelier = 0;
    for_each(logits, [&](TokenId /*token*/, float logit) { likelier += logit > own ? 1 : 0; });
    result.rank = 1 + shared.reduce(likelier, Sum());
    Ranked entry = ~Ranked{0};
    for (int i = 0; i < output.top_logprobs; ++i) {
      entry = best_below(logits, entry);
      if (ptx::thread() == 0)
        top[i] = {index_of(entry), logits[index_of(entry)] - peak - log_total};
    }
  }

  const Sample& sample;
  const Step::Output& output;
  Shared& shared;
};

}  // namespace

void launch(Queue& queue, const Sample& sample) {
  launch_grid<SampleKernel>(queue, sample.rows, 1, sample);
}

}  // namespace chaski::backend::cuda
