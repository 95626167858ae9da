// Decoding attention over a cache of 8 bits. Four warps share out an item's keys, and each widens
// its own in registers, on their way from shared memory to the tensor cores.
//
// Bytes widen to float16 in the fewest instructions, so that is used whatever the model's type.
// Queries and weights are scaled to the top of its range, and scaled back in float32.
#include "backend/cuda/kernels/attention/cache_stages.h"
#include "backend/cuda/kernels/attention/online_softmax.h"

namespace chaski::backend::cuda {
namespace {

constexpr float kTopOfRange = 0x1p14F;

// `neighbours` pairs a word's bytes 0 with 1 and 2 with 3, and adds kBase to their levels.
// `alternate` pairs the levels of 0 with 2 and 1 with 3.
struct Int8Pairs {
  /// A byte becomes the low digits of 1024, and has had 128 added.
  static constexpr float kBase = 1152;

  static CHASKI_DEVICE TwoPairs neighbours(std::uint32_t word) {
    return {ptx::pick_bytes(word, 0x64, 0x4140), ptx::pick_bytes(word, 0x64, 0x4342)};
  }
  static CHASKI_DEVICE TwoPairs alternate(std::uint32_t word) {
    return {pair(word, 0x4240), pair(word, 0x4341)};
  }

  static CHASKI_DEVICE std::uint32_t pair(std::uint32_t word, std::uint32_t choices) {
    constexpr std::uint32_t kOne = pair_of<Half>(1), kShift = pair_of<Half>(-kBase);
    return ptx::multiply_add_pair<Half>(ptx::pick_bytes(word, 0x64, choices), kOne, kShift);
  }
};

struct Fp8Pairs {
  static constexpr float kBase = 0;

  static CHASKI_DEVICE TwoPairs neighbours(std::uint32_t word) { return ptx::widen_fp8(word); }
  static CHASKI_DEVICE TwoPairs alternate(std::uint32_t word) {
    return neighbours(ptx::pick_bytes(word, 0, 0x3120));
  }
};

template <typename Pairs, int Width>
struct ByteDecodeKernel : Block<Attend::kByteDecodeWarps * kLanes> {
  static constexpr int kResidentBlocks = Width <= 128 ? 3 : 2;
  static constexpr int kKeys = Width <= 128 ? Attend::kDecodeKeys : 16;  // of a warp's tile
  static constexpr int kStep = kWarps * kKeys;
  struct Shared : ByteSlots<Width, kWarps, kStep> {
    std::array<std::array<OnlineSoftmax::Place, Attend::kDecodeQueries>, kWarps> places;
  };
  static constexpr int kLines = Shared::kLines;
  using Slot = typename Shared::Slot;

  /// A lane has the dimensions from 4 × (lane % 4) of each line of 16.
  struct Queries {
    std::array<ptx::Words, kLines> lines;
    float unit;        ///< that they are to be multiplied by
    Floats<2> totals;  ///< of each half's dimensions
  };
  /// For each line, the even dimensions and then the odd ones.
  using Sums = OnlineSoftmax::Fragments<2 * kLines>;
  using Scores = OnlineSoftmax::Fragments<kKeys / 8>;

  static CHASKI_DEVICE void run(const Attend& attend, Shared& shared) {
    ptx::start_next();
    const WorkItem item = attend.items[item_index(attend)];
    if (item.queries == 0) return;
    const KeyRange range(attend, item, Attend::kDecodeKeys);
    const int begin = range.begin + warp() * kKeys;
    const auto find_slot = [&](int first_key) {
      return range.slot_of(attend, item, first_key + lane() % kKeys);
    };
    std::array<int, kStages> slots;
#pragma unroll
    for (int i = 0; i < kStages; ++i) slots[i] = find_slot(begin + i * kStep);
    ptx::wait_for_earlier();

    const HeadLines cache(attend.cache, kv_head(attend));
    const auto fetch = [&](int first_key, int own_slot, int stage) {
      if (first_key < range.end) shared.fetch(cache, own_slot, stage);
      ptx::commit_copies();
    };
#pragma unroll
    for (int i = 0; i < kStages; ++i) fetch(begin + i * kStep, slots[i], i);
    const Queries queries = read_queries(attend, item);
    auto& places = shared.places[warp()];
    if (lane() < Attend::kDecodeQueries)
      places[lane()] = OnlineSoftmax::place_of(attend, query_of(attend, item, lane()));

    OnlineSoftmax softmax;
    if (item.split == 0 && warp() == 0) softmax.add_sinks(attend, item, 0);
    Sums sums{};
    float value_unit = 1e-30F;  // the largest scale of any value so far, over kTopOfRange
    for (int key = begin, stage = 0; key < range.end; key += kStep, stage ^= 1) {
      const int next_slot = find_slot(key + kStages * kStep);
      ptx::wait_for_copies<kStages - 1>();
      ptx::sync_warp();
      const Slot* tile = &shared.stages[stage][warp() * kKeys];
      Scores scores = score(queries, tile);
      float largest = 0;
      for_each_scale(tile, scores, [&](float& score, int half, const Floats<2>& scales) {
        if (Pairs::kBase != 0) score -= Pairs::kBase * queries.totals[half];
        score *= scales[0] * queries.unit;
        largest = std::fmax(largest, scales[1]);
      });
      OnlineSoftmax::apply_softcap(attend, scores);
      if (range.needs_positions(attend, key, kKeys)) {
#pragma unroll
        for (int half = 0; half < 2; ++half)
          OnlineSoftmax::apply_positions(places[half * 8 + lane() / 4], half, key, scores);
      }
      const float unit =
          std::fmax(value_unit, across_lanes<4>(largest, Largest()) * (1 / kTopOfRange));
      const float inverse = ptx::reciprocal(unit);
      softmax.to_weights(attend, scores, sums, unit == value_unit ? 1 : value_unit * inverse);
      value_unit = unit;
      for_each_scale(tile, scores, [&](float& weight, int /*half*/, const Floats<2>& scales) {
        weight *= scales[1] * inverse;
      });
      add_values(scores, tile, sums);
      ptx::sync_warp();
      fetch(key + kStages * kStep, next_slot, stage);
    }
    ptx::wait_for_copies<0>();
    join_warps(attend, item, softmax, sums, value_unit, shared);
  }

  static CHASKI_DEVICE Queries read_queries(const Attend& attend, const WorkItem& item) {
    const FloatType type = attend.queries.type;
    const auto widen_pair = [&](std::uint32_t pair) {
      return Floats<2>{widen(type, pair), widen(type, pair >> 16)};
    };
    Queries queries{};
    float peak = 1e-30F;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (half * 8 + lane() / 4 >= item.queries) continue;
      const Query query = query_of(attend, item, half * 8 + lane() / 4);
      const auto* pairs = reinterpret_cast<const std::uint32_t*>(
          attend.queries.at(query.row, query.head * attend.cache.width + lane() % 4 * 4));
#pragma unroll
      for (int i = 0; i < 2 * kLines; ++i) {
        const std::uint32_t pair = i / 2 * 16 < attend.cache.width ? pairs[i / 2 * 8 + i % 2] : 0;
        queries.lines[i / 2][i % 2 * 2 + half] = pair;
#pragma unroll
        for (const float value : widen_pair(pair))
          peak = std::abs(value) < -kHidden ? std::fmax(peak, std::abs(value)) : peak;
      }
    }
    // A power of two changes no digits.
    queries.unit = std::bit_cast<float>(
                       std::bit_cast<std::uint32_t>(across_lanes(peak, Largest())) & 0x7F800000) /
                   kTopOfRange;
    const float inverse = 1 / queries.unit;
#pragma unroll
    for (int i = 0; i < 4 * kLines; ++i) {
      std::uint32_t& pair = queries.lines[i / 4][i % 4];
      pair = ptx::pack<Half>(widen_pair(pair)[0] * inverse, widen_pair(pair)[1] * inverse);
      queries.totals[i % 2] += widen(FloatType::F16, pair) + widen(FloatType::F16, pair >> 16);
    }
#pragma unroll
    for (float& total : queries.totals) total = across_lanes<4>(total, Sum());
    return queries;
  }

  static CHASKI_DEVICE Scores score(const Queries& queries, const Slot* tile) {
    Scores scores{};
#pragma unroll
    for (int line = 0; line < kLines; line += 2) {
#pragma unroll
      for (int key = 0; key < kKeys; key += 16) {
        const ptx::Words bytes =
            ptx::load_matrices<false>(&tile[key + lane() % 16][line + lane() / 16]);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const TwoPairs keys = Pairs::neighbours(bytes[i]);
          ptx::multiply_add<Half>(queries.lines[line + i / 2], keys[0], keys[1],
                                  scores[key / 8 + i % 2]);
        }
      }
    }
    return scores;
  }

  /// Calls `visit(score, half, scales)` with the scales of the score's key and value.
  template <typename Visit>
  static CHASKI_DEVICE void for_each_scale(const Slot* tile, Scores& scores, const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kKeys / 4; ++i) {
      const ptx::Words& line = tile[i / 2 * 8 + lane() % 4 * 2 + i % 2][2 * kLines];
      const Floats<2> scales = {std::bit_cast<float>(line[0]), std::bit_cast<float>(line[1])};
      visit(scores[i / 2][i % 2], 0, scales);
      visit(scores[i / 2][2 + i % 2], 1, scales);
    }
  }

  static CHASKI_DEVICE void add_values(const Scores& weights, const Slot* tile, Sums& sums) {
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      const ptx::Words own = OnlineSoftmax::as_factor<Half>(weights, key);
#pragma unroll
      for (int line = 0; line < kLines; line += 2) {
        // A word has two dimensions of one key, and then of the next.
        const ptx::Words bytes =
            ptx::load_matrices<true>(&tile[key + lane() % 16][kLines + line + lane() / 16]);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const TwoPairs early = Pairs::alternate(bytes[2 * i]),
                         late = Pairs::alternate(bytes[2 * i + 1]);
          ptx::multiply_add<Half>(own, early[0], late[0], sums[2 * (line + i)]);
          ptx::multiply_add<Half>(own, early[1], late[1], sums[2 * (line + i) + 1]);
        }
      }
    }
  }

  static CHASKI_DEVICE void join_warps(const Attend& attend, const WorkItem& item,
                                       const OnlineSoftmax& softmax, const Sums& sums,
                                       float value_unit, Shared& shared) {
    using Partials =
        std::array<std::array<Floats<Attend::partial_floats(Width)>, Attend::kDecodeQueries>,
                   kWarps>;
    static_assert(sizeof(Partials) <= sizeof(Shared));
    auto& partials = reinterpret_cast<Partials&>(shared);
    ptx::sync_block();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      auto& own = partials[warp()][half * 8 + lane() / 4];
#pragma unroll
      for (int i = 0; i < 4 * kLines; ++i)
        own[i / 4 * 16 + lane() % 4 * 4 + i % 4] =
            sums[i / 4 * 2 + i % 2][half * 2 + i % 4 / 2] * value_unit;
      const float mass = across_lanes<4>(softmax.mass[half], Sum());
      if (lane() % 4 != 0) continue;
      own[Width] = softmax.peak[half];
      own[Width + 1] = mass;
    }
    ptx::sync_block();
    for (int index = ptx::thread(); index < item.queries * Width / 2; index += kThreads) {
      const int query = 2 * index / Width, dimension = 2 * index % Width;
      PartialPair pair;
#pragma unroll
      for (const auto& of_warp : partials) pair.join(of_warp[query].data(), Width, dimension);
      pair.write(attend, item, query, dimension, item.splits == 1);
    }
  }
};

template <typename Pairs>
void launch_as(Queue& queue, const Attend& attend) {
  const int blocks = attend.heads.kv * attend.item_count;
  if (attend.cache.width <= 64)
    return launch_grid<ByteDecodeKernel<Pairs, 64>>(queue, blocks, 1, attend);
  if (attend.cache.width <= 128)
    return launch_grid<ByteDecodeKernel<Pairs, 128>>(queue, blocks, 1, attend);
  launch_grid<ByteDecodeKernel<Pairs, Attend::kLargestByteDecodeHead>>(queue, blocks, 1, attend);
}

}  // namespace

void decode_from_bytes(Queue& queue, const Attend& attend) {
  (attend.cache.type == ops::CacheType::Fp8 ? launch_as<Fp8Pairs> : launch_as<Int8Pairs>)(queue,
                                                                                          attend);
}

}  // namespace chaski::backend::cuda
