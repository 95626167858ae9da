#pragma once

// Flash attention over the paged cache. A warp keeps the scores and sums of its queries in the
// tensor cores' registers, while tiles of keys and values pass through shared memory.
#include <limits>

#include "backend/cuda/kernels/cache_stages.h"
#include "backend/cuda/kernels/epilogue.h"

namespace chaski::backend::cuda {
namespace {

// Finite, so that a query that has seen no key yet does not subtract infinity from itself.
inline constexpr float kLowestScore = -1e30F;
inline constexpr float kHidden = -std::numeric_limits<float>::infinity();

// Neighbouring blocks take one item's KV heads.
CHASKI_DEVICE int kv_head(const Attend& attend) {
  return ptx::block_x() % attend.heads.kv;
}
CHASKI_DEVICE int item_index(const Attend& attend) {
  return ptx::block_x() / attend.heads.kv;
}

struct Query {
  int row, head, position;
};

CHASKI_DEVICE Query query_of(const Attend& attend, const WorkItem& item, int index) {
  const int group = attend.heads.group();
  const int token = (item.first_query + index) / group;
  return {item.first_row + token,
          kv_head(attend) * group + item.first_query + index - token * group,
          item.position + token};
}

CHASKI_DEVICE float* partial_of(const Attend& attend, int item, int query) {
  const int place = (item * attend.heads.kv + kv_head(attend)) * Attend::kDecodeQueries + query;
  return attend.partials + std::size_t{1} * place * Attend::partial_floats(attend.cache.width);
}

CHASKI_DEVICE void write_pair(const Attend& attend, const Query& query, int dimension, float low,
                              float high) {
  if (dimension >= attend.heads.size) return;
  const Rows& out = attend.out;
  const std::size_t pair =
      (std::size_t{1} * query.row * out.stride + query.head * attend.heads.size + dimension) / 2;
  const std::uint32_t both = narrow(out.type, low, high);
  reinterpret_cast<std::uint32_t*>(out.data)[pair] = both;
  if (attend.rounded.codes == nullptr) return;
  const float inverse = 1 / attend.rounded.fixed_scale;
  reinterpret_cast<std::uint16_t*>(attend.rounded.codes)[pair] =
      ptx::pack_fp8(widen(out.type, both) * inverse, widen(out.type, both >> 16) * inverse);
}

/// A warp has `RowTiles` × 16 queries. `Width` is the head's size, padded with zeros.
template <typename T, int Width, int Warps, int RowTiles, int Keys, bool HasBytes>
struct AttentionKernel : Block<Warps * kLanes> {
  static constexpr int kQueries = Warps * RowTiles * 16;
  static constexpr int kRuns = Width / kRun;

  struct Shared {
    SharedTile<kQueries, Width> queries;
    std::conditional_t<HasBytes, ByteStages<T, Width, Warps, Keys>, FloatStages<Width, Warps, Keys>>
        cache;
  };

  /// A lane's part of 16 queries × 8 columns each: two columns of two queries.
  template <int Columns>
  using Fragments = std::array<std::array<Floats<4>, Columns / 8>, RowTiles>;
  using ForEachQuery = std::array<Floats<2>, RowTiles>;

  struct Running {
    Fragments<Width> sums;
    ForEachQuery peak;
    ForEachQuery mass;  ///< of this lane's columns
  };

  static CHASKI_DEVICE int own_query(int tile, int half) {
    return (warp() * RowTiles + tile) * 16 + half * 8 + lane() / 4;
  }

  static CHASKI_DEVICE void sync() {
    if constexpr (Warps == 1) {
      ptx::sync_warp();
    } else {
      ptx::sync_block();
    }
  }

  static CHASKI_DEVICE void run(const Attend& attend, Shared& shared) {
    ptx::start_next();
    const WorkItem item = attend.items[item_index(attend)];
    if (item.queries == 0) return;
    const int earliest = query_of(attend, item, 0).position;
    const int latest = query_of(attend, item, item.queries - 1).position;
    const int first_tile = std::max(0, earliest + 1 - attend.window) / Keys;
    const int tiles = latest / Keys + 1 - first_tile;
    const int begin = (first_tile + tiles * item.split / item.splits) * Keys;
    const int end =
        std::min(latest + 1, (first_tile + tiles * (item.split + 1) / item.splits) * Keys);
    std::array<int, kStages> slots;
#pragma unroll
    for (int i = 0; i < kStages; ++i) slots[i] = find_slot(attend, item, begin + i * Keys, end);
    ptx::wait_for_earlier();

    const auto fetch = [&](int first_key, int own_slot, int stage) {
      if (first_key < end) shared.cache.fetch(attend.cache, kv_head(attend), own_slot, stage);
      ptx::commit_copies();
    };
    fetch_queries(attend, item, shared);
#pragma unroll
    for (int i = 0; i < kStages; ++i) fetch(begin + i * Keys, slots[i], i);

    Running running{};
#pragma unroll
    for (int tile = 0; tile < RowTiles; ++tile) running.peak[tile] = {kLowestScore, kLowestScore};
    const float scale = kLog2E * attend.scale;
    for (int key = begin, stage = 0; key < end; key += Keys, stage ^= 1) {
      const int next_slot = find_slot(attend, item, key + kStages * Keys, end);
      ptx::wait_for_copies<kStages - 1>();
      sync();
      if constexpr (HasBytes) {
        shared.cache.widen(attend.cache.type, stage);
        sync();
        fetch(key + kStages * Keys, next_slot, stage);
      }
      auto& [keys, values] = shared.cache.tiles(stage);
      Fragments<Keys> scores = score(shared.queries, keys);
      if constexpr (HasBytes) apply_scales(shared.cache.scales[0], scores);
      if (key + Keys - 1 > earliest || latest - key >= attend.window || attend.slopes != nullptr)
        apply_positions(attend, item, key, scale, scores);
      to_weights(scale, scores, running);
      if constexpr (HasBytes) apply_scales(shared.cache.scales[1], scores);
      add_values(scores, values, running.sums);
      if constexpr (!HasBytes) {
        sync();
        fetch(key + kStages * Keys, next_slot, stage);
      }
    }
    ptx::wait_for_copies<0>();
    write_results(attend, item, running);
  }

  /// Each warp fetches its share of a tile, and each lane looks up one key of that share. The
  /// slot is negative past the end and in a block that the window hides.
  static CHASKI_DEVICE int find_slot(const Attend& attend, const WorkItem& item, int first,
                                     int end) {
    const int key = first + warp() * (Keys / Warps) + lane() % (Keys / Warps);
    if (key >= end) return -1;
    const int block = key / attend.block_size;
    const int entry = attend.blocks[item.first_block + block * attend.block_stride];
    return (entry - block) * attend.block_size + key;
  }

  static CHASKI_DEVICE void fetch_queries(const Attend& attend, const WorkItem& item,
                                          Shared& shared) {
    for (int index = ptx::thread(); index < kQueries * kRuns; index += Warps * kLanes) {
      const int column = index % kRuns * kRun;
      const bool is_real = index / kRuns < item.queries && column < attend.cache.width;
      const std::byte* source = attend.queries.data;
      if (is_real) {
        const Query query = query_of(attend, item, index / kRuns);
        source = attend.queries.at(query.row, query.head * attend.cache.width + column);
      }
      ptx::copy_async(shared.queries.at(index / kRuns, index % kRuns), source, is_real);
    }
  }

  static CHASKI_DEVICE Fragments<Keys> score(SharedTile<kQueries, Width>& queries,
                                             SharedTile<Keys, Width>& keys) {
    Fragments<Keys> scores{};
#pragma unroll
    for (int run = 0; run < kRuns; run += 2) {
      std::array<ptx::Words, RowTiles> own;
#pragma unroll
      for (int tile = 0; tile < RowTiles; ++tile) {
        own[tile] = ptx::load_matrices<false>(
            queries.at((warp() * RowTiles + tile) * 16 + lane() % 16, run + lane() / 16));
      }
#pragma unroll
      for (int key = 0; key < Keys; key += 16) {
        const ptx::Words other = ptx::load_matrices<false>(
            keys.at(key + lane() / 16 * 8 + lane() % 8, run + lane() / 8 % 2));
#pragma unroll
        for (int tile = 0; tile < RowTiles; ++tile) {
          ptx::multiply_add<T>(own[tile], other[0], other[1], scores[tile][key / 8]);
          ptx::multiply_add<T>(own[tile], other[2], other[3], scores[tile][key / 8 + 1]);
        }
      }
    }
    return scores;
  }

  static CHASKI_DEVICE void apply_scales(const Floats<Keys>& scales, Fragments<Keys>& scores) {
#pragma unroll
    for (int i = 0; i < Keys / 4; ++i) {
      const float scale = scales[i / 2 * 8 + lane() % 4 * 2 + i % 2];
#pragma unroll
      for (int row = 0; row < 2 * RowTiles; ++row)
        scores[row / 2][i / 2][row % 2 * 2 + i % 2] *= scale;
    }
  }

  /// Hides keys in the future or outside the window, and adds ALiBi's bias.
  static CHASKI_DEVICE void apply_positions(const Attend& attend, const WorkItem& item,
                                            int first_key, float scale, Fragments<Keys>& scores) {
#pragma unroll
    for (int row = 0; row < 2 * RowTiles; ++row) {
      const Query query = query_of(attend, item, own_query(row / 2, row % 2));
      const float slope = attend.slopes != nullptr ? attend.slopes[query.head] * kLog2E / scale : 0;
#pragma unroll
      for (int i = 0; i < Keys / 4; ++i) {
        const int age = query.position - (first_key + i / 2 * 8 + lane() % 4 * 2 + i % 2);
        float& score = scores[row / 2][i / 2][row % 2 * 2 + i % 2];
        score = age >= 0 && age < attend.window ? score - slope * static_cast<float>(age) : kHidden;
      }
    }
  }

  /// Turns scores into weights against the new peak, and brings what came before to that peak.
  static CHASKI_DEVICE void to_weights(float scale, Fragments<Keys>& scores, Running& running) {
#pragma unroll
    for (int row = 0; row < 2 * RowTiles; ++row) {
      const int tile = row / 2;
      const int half = row % 2;
      float peak = kHidden;
#pragma unroll
      for (int i = 0; i < Keys / 4; ++i)
        peak = std::fmax(peak, scores[tile][i / 2][half * 2 + i % 2]);
      peak = std::fmax(running.peak[tile][half], across_lanes<4>(peak, Largest()) * scale);
      const float kept = ptx::exp2(running.peak[tile][half] - peak);
      running.peak[tile][half] = peak;
      running.mass[tile][half] *= kept;
#pragma unroll
      for (int i = 0; i < Width / 4; ++i) running.sums[tile][i / 2][half * 2 + i % 2] *= kept;
#pragma unroll
      for (int i = 0; i < Keys / 4; ++i) {
        float& score = scores[tile][i / 2][half * 2 + i % 2];
        score = ptx::exp2(score * scale - peak);
        running.mass[tile][half] += score;
      }
    }
  }

  static CHASKI_DEVICE void add_values(const Fragments<Keys>& weights,
                                       SharedTile<Keys, Width>& values, Fragments<Width>& sums) {
#pragma unroll
    for (int key = 0; key < Keys; key += 16) {
      // Two neighbouring results of one matmul have the layout of the next one's first factor.
      std::array<ptx::Words, RowTiles> own;
#pragma unroll
      for (int i = 0; i < 4 * RowTiles; ++i) {
        const Floats<4>& source = weights[i / 4][key / 8 + i % 4 / 2];
        own[i / 4][i % 4] = ptx::pack<T>(source[i % 2 * 2], source[i % 2 * 2 + 1]);
      }
#pragma unroll
      for (int run = 0; run < kRuns; run += 2) {
        const ptx::Words other =
            ptx::load_matrices<true>(values.at(key + lane() % 16, run + lane() / 16));
#pragma unroll
        for (int tile = 0; tile < RowTiles; ++tile) {
          ptx::multiply_add<T>(own[tile], other[0], other[1], sums[tile][run]);
          ptx::multiply_add<T>(own[tile], other[2], other[3], sums[tile][run + 1]);
        }
      }
    }
  }

  static CHASKI_DEVICE void write_results(const Attend& attend, const WorkItem& item,
                                          const Running& running) {
#pragma unroll
    for (int row = 0; row < 2 * RowTiles; ++row) {
      const int tile = row / 2;
      const int half = row % 2;
      const float mass = across_lanes<4>(running.mass[tile][half], Sum());
      const int index = own_query(tile, half);
      if (index >= item.queries) continue;
      const auto for_each_pair = [&](const auto& write) {
#pragma unroll
        for (int run = 0; run < kRuns; ++run) {
          const Floats<4>& sums = running.sums[tile][run];
          write(run * kRun + lane() % 4 * 2, sums[half * 2], sums[half * 2 + 1]);
        }
      };
      if (Warps > 1 || item.splits == 1) {
        const Query query = query_of(attend, item, index);
        const float inverse = 1 / mass;
        for_each_pair([&](int dimension, float low, float high) {
          write_pair(attend, query, dimension, low * inverse, high * inverse);
        });
        continue;
      }
      float* partial = partial_of(attend, item_index(attend), index);
      for_each_pair([&](int dimension, float low, float high) {
        if (dimension >= attend.cache.width) return;
        partial[dimension] = low;
        partial[dimension + 1] = high;
      });
      if (lane() % 4 == 0) {
        partial[attend.cache.width] = running.peak[tile][half];
        partial[attend.cache.width + 1] = mass;
      }
    }
  }
};

template <typename T, bool HasBytes, int Width>
void launch_with_width(Queue& queue, const Attend& attend) {
  // Registers hold the sums of 32 queries only for heads of up to 128.
  constexpr int kRowTiles = Attend::prefill_queries(Width) / 64;
  using Prefill = AttentionKernel<T, Width, 4, kRowTiles, 32 * kRowTiles, HasBytes>;
  using Decode = AttentionKernel<T, Width, 1, 1, Attend::kDecodeKeys, HasBytes>;
  static_assert(Decode::kQueries == Attend::kDecodeQueries);
  if (attend.is_prefill)
    return launch_grid<Prefill>(queue, attend.heads.kv * attend.item_count, 1, attend);
  launch_grid<Decode>(queue, attend.heads.kv * attend.item_count, 1, attend);
}

template <typename T, bool HasBytes>
void launch_as(Queue& queue, const Attend& attend) {
  if (attend.cache.width <= 64) return launch_with_width<T, HasBytes, 64>(queue, attend);
  if (attend.cache.width <= 128) return launch_with_width<T, HasBytes, 128>(queue, attend);
  launch_with_width<T, HasBytes, Attend::kLargestHead>(queue, attend);
}

}  // namespace

/// In a file of its own, so that the two halves compile side by side.
void attend_to_bytes(Queue& queue, const Attend& attend);

}  // namespace chaski::backend::cuda
