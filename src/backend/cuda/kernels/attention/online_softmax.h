#pragma once

#include "backend/cuda/kernels/attention/attention_items.h"

namespace chaski::backend::cuda {

/// The softmax of 16 queries, over one tile of keys after another. It works on the tensor cores'
/// fragments: of each 8 columns, a lane has two neighbours for two queries, which are its halves.
struct OnlineSoftmax {
  template <std::size_t Count>
  using Fragments = std::array<Floats<4>, Count>;

  Floats<2> peak = {kLowestScore, kLowestScore};
  Floats<2> mass{};  ///< of this lane's columns

  /// Starts from the sinks of the item's queries from `first_query` on, if the layer has any. One
  /// of those who share out an item's keys calls it.
  CHASKI_DEVICE void add_sinks(const Attend& attend, const WorkItem& item, int first_query) {
    if (attend.sinks == nullptr) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      peak[half] =
          kLog2E * attend.sinks[query_of(attend, item, first_query + half * 8 + lane() / 4).head];
      mass[half] = lane() % 4 == 0 ? 1 : 0;
    }
  }

  /// The scores have yet to be multiplied by the layer's scale.
  template <std::size_t Count>
  static CHASKI_DEVICE void apply_softcap(const Attend& attend, Fragments<Count>& scores) {
    if (attend.softcap == 0) return;
    const float cap = attend.softcap * ptx::reciprocal(attend.scale);
    const float steepness = 2 * kLog2E * ptx::reciprocal(cap);
#pragma unroll
    for (int i = 0; i < 4 * int{Count}; ++i) {
      float& score = scores[i / 4][i % 4];
      score = cap - 2 * cap * ptx::reciprocal(1 + ptx::exp2(steepness * score));
    }
  }

  /// What `apply_positions` needs to know of a query.
  struct Place {
    int position;
    float visible;  ///< positions
    float slope;
  };

  static CHASKI_DEVICE Place place_of(const Attend& attend, const Query& query) {
    return {
        query.position,
        static_cast<float>(std::min(attend.window, query.position + 1 - attend.origin)),
        attend.slopes != nullptr ? attend.slopes[query.head] * ptx::reciprocal(attend.scale) : 0};
  }

  /// Hides keys in the future, outside the window or before the origin, and adds ALiBi's bias.
  template <std::size_t Count>
  static CHASKI_DEVICE void apply_positions(Place place, int half, int first_key,
                                            Fragments<Count>& scores) {
    const auto oldest = static_cast<float>(place.position - first_key - lane() % 4 * 2);
#pragma unroll
    for (int i = 0; i < 2 * int{Count}; ++i) {
      const int later = i / 2 * 8 + i % 2;
      const float age = oldest - static_cast<float>(later);
      float& score = scores[i / 2][half * 2 + i % 2];
      // The bits of a negative age are above those of any positive one.
      const bool is_visible =
          std::bit_cast<std::uint32_t>(age) < std::bit_cast<std::uint32_t>(place.visible);
      score = is_visible ? score - place.slope * age : kHidden;
    }
  }

  /// Turns scores into weights against the new peak. It brings what came before to that peak, and
  /// multiplies the earlier `sums` by `factor` as well.
  template <std::size_t Count, std::size_t SumCount>
  CHASKI_DEVICE void to_weights(const Attend& attend, Fragments<Count>& scores,
                                Fragments<SumCount>& sums, float factor = 1) {
    const float scale = kLog2E * attend.scale;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float highest = kHidden;
#pragma unroll
      for (int i = 0; i < 2 * int{Count}; ++i)
        highest = std::fmax(highest, scores[i / 2][half * 2 + i % 2]);
      highest = std::fmax(peak[half], across_lanes<4>(highest, Largest()) * scale);
      const float kept = ptx::exp2(peak[half] - highest);
      peak[half] = highest;
      mass[half] *= kept;
#pragma unroll
      for (int i = 0; i < 2 * int{SumCount}; ++i) sums[i / 2][half * 2 + i % 2] *= kept * factor;
#pragma unroll
      for (int i = 0; i < 2 * int{Count}; ++i) {
        float& score = scores[i / 2][half * 2 + i % 2];
        score = ptx::exp2(score * scale - highest);
        mass[half] += score;
      }
    }
  }

  /// The weights of 16 keys, as the first factor of a matmul. Two neighbouring results of one
  /// matmul have the layout of the next one's.
  template <typename T, std::size_t Count>
  static CHASKI_DEVICE ptx::Words as_factor(const Fragments<Count>& weights, int first_key) {
    ptx::Words words;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Floats<4>& source = weights[first_key / 8 + i / 2];
      words[i] = ptx::pack<T>(source[i % 2 * 2], source[i % 2 * 2 + 1]);
    }
    return words;
  }
};

}  // namespace chaski::backend::cuda
