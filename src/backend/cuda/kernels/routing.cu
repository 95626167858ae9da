// A router's logits and choices, and the pairs sorted by expert.
#include <limits>

#include "backend/cuda/kernels/matmul/narrow_matmul.h"

namespace chaski::backend::cuda {
namespace {

constexpr float kNoChoice = -std::numeric_limits<float>::infinity();

struct RouterLogitsKernel : NarrowMatmul {
  static CHASKI_DEVICE void run(const RouterLogits& task, Shared& shared) {
    take_turn();
    const int first_logit = ptx::block_x() * kOutputs, first_row = ptx::block_y() * kRows;
    multiply(
        task.in, task.rows - first_row, [&](int row) { return first_row + row; },
        task.weights.from(first_logit), task.logits - first_logit, shared,
        [&](int row, int logit, float sum) {
          task.routes.logits(first_row + row)[first_logit + logit] =
              sum + load_or_zeros<1>(task.bias, first_logit + logit)[0];
        });
  }
};

/// A warp has one row.
struct ChooseKernel : Block<kLanes> {
  /// What each expert is chosen by, and then the same for each group.
  using Shared = Floats<2 * ops::kMaxExperts>;

  static CHASKI_DEVICE float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

  static CHASKI_DEVICE void run(const ChooseExperts& choose, Shared& choices) {
    take_turn();
    const ops::Routing& routing = choose.routes.routing;
    const bool is_softmax = routing.scores == ops::Routing::Scores::Softmax;
    const float* logits = choose.routes.logits(ptx::block_x());
    float* weights = choose.routes.weights(ptx::block_x());
    int* experts = choose.routes.experts(ptx::block_x());

    float peak = kNoChoice;
    int not_finite = 0;
    for (int expert = lane(); expert < routing.experts; expert += kLanes) {
      const float logit = logits[expert];
      choices[expert] =
          is_softmax ? logit : sigmoid(logit) + load_or_zeros<1>(choose.choice_bias, expert)[0];
      not_finite +=
          std::fabs(logit) < -kNoChoice && std::fabs(choices[expert]) < -kNoChoice ? 0 : 1;
      peak = std::fmax(peak, logit);
    }
    if (across_lanes(not_finite, Sum()) > 0) {
      for (int place = lane(); place < routing.chosen; place += kLanes) {
        experts[place] = place;
        weights[place] = std::numeric_limits<float>::quiet_NaN();
      }
      return;
    }
    peak = across_lanes(peak, Largest());
    if (routing.chosen_groups < routing.groups) drop_groups(routing, choices);

    const auto score = [&](int expert) {
      return is_softmax ? std::exp(logits[expert] - peak) : sigmoid(logits[expert]);
    };
    float total = 0;
    for (int place = 0; place < routing.chosen; ++place) {
      const int expert = take_largest(routing.experts, choices);
      if (lane() != place % kLanes) continue;
      experts[place] = expert;
      weights[place] = score(expert);
      total += routing.normalizes ? weights[place] : 0;
    }
    for (int expert = lane(); is_softmax && !routing.normalizes && expert < routing.experts;
         expert += kLanes)
      total += score(expert);
    total = is_softmax || routing.normalizes ? across_lanes(total, Sum()) : 1;
    // Sigmoids can all be zero. transformers adds as much.
    const float factor = routing.scale / (total + 1e-20F);
    for (int place = lane(); place < routing.chosen; place += kLanes)
      weights[place] *= factor * (choose.scales != nullptr ? choose.scales[experts[place]] : 1);
  }

  /// The lowest index wins a tie. Each lane reads and writes only its own choices.
  static CHASKI_DEVICE int take_largest(int count, Shared& choices) {
    Ranked best = 0;
    for (int expert = lane(); expert < count; expert += kLanes)
      best = std::max(best, ranked(choices[expert], expert));
    const int expert = index_of(across_lanes(best, Largest()));
    if (lane() == expert % kLanes) choices[expert] = kNoChoice;
    return expert;
  }

  static CHASKI_DEVICE void drop_groups(const ops::Routing& routing, Shared& choices) {
    const int size = routing.experts / routing.groups;
    float* sums = &choices[routing.experts];
    ptx::sync_warp();
    for (int group = lane(); group < routing.groups; group += kLanes) {
      float best = kNoChoice, second = kNoChoice;
      for (int expert = group * size; expert < (group + 1) * size; ++expert) {
        second = std::fmax(second, std::fmin(best, choices[expert]));
        best = std::fmax(best, choices[expert]);
      }
      sums[group] = best + second;
    }
    ptx::sync_warp();
    for (int expert = lane(); expert < routing.experts; expert += kLanes) {
      const Ranked own = ranked(sums[expert / size], expert / size);
      int better = 0;
      for (int group = 0; group < routing.groups; ++group)
        better += ranked(sums[group], group) > own ? 1 : 0;
      if (better >= routing.chosen_groups) choices[expert] = kNoChoice;
    }
  }
};

/// One block does a counting sort.
struct SortKernel : Block<512> {
  struct Shared {
    int segments;
    /// Each expert's count of pairs, and later the next free place among them.
    std::array<std::uint32_t, ops::kMaxExperts> of_expert;
  };

  static CHASKI_DEVICE void run(const SortPairs& sort, Shared& shared) {
    const SortedPairs& sorted = sort.sorted;
    const ops::Routing& routing = sorted.routes.routing;
    for (int expert = ptx::thread(); expert < routing.experts; expert += kThreads)
      shared.of_expert[expert] = 0;
    take_turn();
    const int count = sorted.count();
    const auto pair_at = [&](int index) {
      const int row = index / routing.chosen;
      return Pair{row, sorted.routes.experts(row)[index - row * routing.chosen]};
    };
    ptx::sync_block();
#pragma unroll 4
    for (int index = ptx::thread(); index < count; index += kThreads)
      ptx::atomic_add(&shared.of_expert[pair_at(index).expert], 1U);
    ptx::sync_block();
    if (warp() == 0) cut_into_segments(sort, shared);
    ptx::sync_block();
    for (int index = shared.segments + ptx::thread(); index < sort.segment_count; index += kThreads)
      sort.segments[index] = {};
#pragma unroll 4
    for (int index = ptx::thread(); index < count; index += kThreads) {
      const Pair pair = pair_at(index);
      const auto place = static_cast<int>(ptx::atomic_add(&shared.of_expert[pair.expert], 1U));
      sorted.pairs[place] = pair;
      sorted.places[index] = place;
    }
  }

  /// Returns the sum of the earlier lanes' `own`, from `total` on, and adds all to `total`.
  static CHASKI_DEVICE int take_places(int own, int& total) {
    int sum = own;
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2) {
      const int earlier = shuffle(sum, (lane() - distance) & (kLanes - 1));
      if (lane() >= distance) sum += earlier;
    }
    const int first = total + sum - own;
    total += shuffle(sum, kLanes - 1);
    return first;
  }

  static CHASKI_DEVICE void cut_into_segments(const SortPairs& sort, Shared& shared) {
    const int experts = sort.sorted.routes.routing.experts;
    int pairs = 0, segments = 0, used = 0;
    for (int expert = lane(); expert < round_up(experts, +kLanes); expert += kLanes) {
      const int own = expert < experts ? static_cast<int>(shared.of_expert[expert]) : 0;
      const int first_pair = take_places(own, pairs);
      Segment* segment = sort.segments + take_places(divide_up(own, sort.segment_pairs), segments);
      for (int first = 0; first < own; first += sort.segment_pairs)
        *segment++ = {expert, first_pair + first, std::min(sort.segment_pairs, own - first)};
      if (expert < experts) shared.of_expert[expert] = first_pair;
      used += own > 0 ? 1 : 0;
    }
    used = across_lanes(used, Sum());
    if (lane() != 0) return;
    shared.segments = segments;
    *sort.experts_read += used;
  }
};

}  // namespace

void launch(Queue& queue, const RouterLogits& logits) {
  launch_grid<RouterLogitsKernel>(queue, divide_up(logits.logits, +NarrowMatmul::kOutputs),
                                  divide_up(logits.rows, +NarrowMatmul::kRows), logits);
}

void launch(Queue& queue, const ChooseExperts& choose) {
  const ops::Routing& routing = choose.routes.routing;
  launch_grid<ChooseKernel>(queue, choose.rows, 1, choose,
                            sizeof(float) * (routing.experts + routing.groups));
}

void launch(Queue& queue, const SortPairs& sort) {
  launch_grid<SortKernel>(queue, 1, 1, sort);
}

}  // namespace chaski::backend::cuda
