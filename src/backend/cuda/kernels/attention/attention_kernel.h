#pragma once

// Flash attention over the paged cache. A warp keeps the scores and sums of its queries in the
// tensor cores' registers, while tiles of keys and values pass through shared memory.
#include "backend/cuda/kernels/attention/cache_stages.h"
#include "backend/cuda/kernels/attention/online_softmax.h"

namespace chaski::backend::cuda {
namespace {

/// A warp has `RowTiles` × 16 queries. `Width` is the head's size, padded with zeros. Registers
/// hold the sums of 256 dimensions, so for a wider head two warps take the same queries.
template <typename T, int Width, int RowWarps, int RowTiles, int Keys, bool HasBytes>
struct AttentionKernel {
  static constexpr int kParts = divide_up(Width, 256);
  static constexpr int kWarps = RowWarps * kParts;
  static constexpr int kThreads = kWarps * kLanes;
  static constexpr int kResidentBlocks = 1;
  static constexpr int kQueries = RowWarps * RowTiles * 16;
  static constexpr int kRuns = Width / kRun;
  static constexpr int kOwnRuns = kRuns / kParts;

  struct Shared {
    SharedTile<kQueries, Width> queries;
    std::conditional_t<HasBytes, ByteStages<T, Width, kWarps, Keys>,
                       FloatStages<Width, kWarps, Keys>>
        cache;
  };

  using Scores = std::array<OnlineSoftmax::Fragments<Keys / 8>, RowTiles>;
  using Sums = std::array<OnlineSoftmax::Fragments<kOwnRuns>, RowTiles>;
  using Softmaxes = std::array<OnlineSoftmax, RowTiles>;

  static CHASKI_DEVICE int first_query(int tile) {
    return (warp() / kParts * RowTiles + tile) * 16;
  }
  static CHASKI_DEVICE int first_run() { return warp() % kParts * kOwnRuns; }

  static CHASKI_DEVICE void sync() {
    if constexpr (kWarps == 1) {
      ptx::sync_warp();
    } else {
      ptx::sync_block();
    }
  }

  static CHASKI_DEVICE void run(const Attend& attend, Shared& shared) {
    ptx::start_next();
    const WorkItem item = attend.items[item_index(attend)];
    if (item.queries == 0) return;
    const KeyRange range(attend, item, Keys);
    // Each warp fetches its share of a tile, and each lane looks up one key of that share.
    const auto find_slot = [&](int first_key) {
      return range.slot_of(attend, item,
                           first_key + warp() * (Keys / kWarps) + lane() % (Keys / kWarps));
    };
    std::array<int, kStages> slots;
#pragma unroll
    for (int i = 0; i < kStages; ++i) slots[i] = find_slot(range.begin + i * Keys);
    ptx::wait_for_earlier();

    const HeadLines cache(attend.cache, kv_head(attend));
    const auto fetch = [&](int first_key, int own_slot, int stage) {
      if (first_key < range.end) shared.cache.fetch(cache, own_slot, stage);
      ptx::commit_copies();
    };
    fetch_queries(attend, item, shared);
#pragma unroll
    for (int i = 0; i < kStages; ++i) fetch(range.begin + i * Keys, slots[i], i);

    Softmaxes softmaxes{};
    Sums sums{};
#pragma unroll
    for (int tile = 0; tile < RowTiles; ++tile) {
      if (item.split == 0) softmaxes[tile].add_sinks(attend, item, first_query(tile));
    }
    for (int key = range.begin, stage = 0; key < range.end; key += Keys, stage ^= 1) {
      const int next_slot = find_slot(key + kStages * Keys);
      ptx::wait_for_copies<kStages - 1>();
      sync();
      if constexpr (HasBytes) {
        shared.cache.widen(attend.cache.type, stage);
        sync();
        fetch(key + kStages * Keys, next_slot, stage);
      }
      auto& [keys, values] = shared.cache.tiles(stage);
      Scores scores = score(shared.queries, keys);
      if constexpr (HasBytes) apply_scales(shared.cache.scales[0], scores);
#pragma unroll
      for (auto& own : scores) OnlineSoftmax::apply_softcap(attend, own);
      if (range.needs_positions(attend, key, Keys)) apply_positions(attend, item, key, scores);
#pragma unroll
      for (int tile = 0; tile < RowTiles; ++tile)
        softmaxes[tile].to_weights(attend, scores[tile], sums[tile]);
      if constexpr (HasBytes) apply_scales(shared.cache.scales[1], scores);
      add_values(scores, values, sums);
      if constexpr (!HasBytes) {
        sync();
        fetch(key + kStages * Keys, next_slot, stage);
      }
    }
    ptx::wait_for_copies<0>();
    write_results(attend, item, softmaxes, sums);
  }

  static CHASKI_DEVICE void fetch_queries(const Attend& attend, const WorkItem& item,
                                          Shared& shared) {
    for (int index = ptx::thread(); index < kQueries * kRuns; index += kThreads) {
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

  static CHASKI_DEVICE Scores score(SharedTile<kQueries, Width>& queries,
                                    SharedTile<Keys, Width>& keys) {
    Scores scores{};
#pragma unroll
    for (int run = 0; run < kRuns; run += 2) {
      std::array<ptx::Words, RowTiles> own;
#pragma unroll
      for (int tile = 0; tile < RowTiles; ++tile) {
        own[tile] = ptx::load_matrices<false>(
            queries.at(first_query(tile) + lane() % 16, run + lane() / 16));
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

  static CHASKI_DEVICE void apply_scales(const Floats<Keys>& scales, Scores& scores) {
#pragma unroll
    for (int i = 0; i < Keys / 4; ++i) {
      const float scale = scales[i / 2 * 8 + lane() % 4 * 2 + i % 2];
#pragma unroll
      for (int row = 0; row < 2 * RowTiles; ++row)
        scores[row / 2][i / 2][row % 2 * 2 + i % 2] *= scale;
    }
  }

  static CHASKI_DEVICE void apply_positions(const Attend& attend, const WorkItem& item,
                                            int first_key, Scores& scores) {
#pragma unroll
    for (int row = 0; row < 2 * RowTiles; ++row) {
      const Query query = query_of(attend, item, first_query(row / 2) + row % 2 * 8 + lane() / 4);
      OnlineSoftmax::apply_positions(OnlineSoftmax::place_of(attend, query), row % 2, first_key,
                                     scores[row / 2]);
    }
  }

  static CHASKI_DEVICE void add_values(const Scores& weights, SharedTile<Keys, Width>& values,
                                       Sums& sums) {
#pragma unroll
    for (int key = 0; key < Keys; key += 16) {
      std::array<ptx::Words, RowTiles> own;
#pragma unroll
      for (int tile = 0; tile < RowTiles; ++tile)
        own[tile] = OnlineSoftmax::as_factor<T>(weights[tile], key);
#pragma unroll
      for (int run = 0; run < kOwnRuns; run += 2) {
        const ptx::Words other =
            ptx::load_matrices<true>(values.at(key + lane() % 16, first_run() + run + lane() / 16));
#pragma unroll
        for (int tile = 0; tile < RowTiles; ++tile) {
          ptx::multiply_add<T>(own[tile], other[0], other[1], sums[tile][run]);
          ptx::multiply_add<T>(own[tile], other[2], other[3], sums[tile][run + 1]);
        }
      }
    }
  }

  static CHASKI_DEVICE void write_results(const Attend& attend, const WorkItem& item,
                                          const Softmaxes& softmaxes, const Sums& sums) {
#pragma unroll
    for (int row = 0; row < 2 * RowTiles; ++row) {
      const int tile = row / 2;
      const int half = row % 2;
      const float mass = across_lanes<4>(softmaxes[tile].mass[half], Sum());
      const int index = first_query(tile) + half * 8 + lane() / 4;
      if (index >= item.queries) continue;
      const auto for_each_pair = [&](const auto& write) {
#pragma unroll
        for (int run = 0; run < kOwnRuns; ++run)
          write((first_run() + run) * kRun + lane() % 4 * 2, sums[tile][run][half * 2],
                sums[tile][run][half * 2 + 1]);
      };
      if (kQueries > Attend::kDecodeQueries || item.splits == 1) {
        const Query query = query_of(attend, item, index);
        const float inverse = 1 / mass;
        for_each_pair([&](int dimension, float low, float high) {
          write_pair(attend, query, dimension, low * inverse, high * inverse);
        });
        continue;
      }
      for_each_pair([&](int dimension, float low, float high) {
        PartialPair{{low, high}, softmaxes[tile].peak[half], mass}.write(attend, item, index,
                                                                         dimension, false);
      });
    }
  }
};

template <typename T, bool HasBytes, int Width>
void launch_with_width(Queue& queue, const Attend& attend) {
  // Registers hold the sums of 32 queries only for small heads, and widening takes some more.
  constexpr int kRowTiles = Width <= (HasBytes ? 64 : 128) ? 2 : 1;
  constexpr int kRowWarps = Attend::prefill_queries(Width) / kRowTiles / 16;
  constexpr int kKeys = Width <= 256 ? Attend::kDecodeKeys : 16;
  constexpr int kPrefillKeys = Width <= (HasBytes ? 128 : 64) ? 64 : kKeys;
  const int blocks = attend.heads.kv * attend.item_count;
  if (attend.is_prefill)
    return launch_grid<AttentionKernel<T, Width, kRowWarps, kRowTiles, kPrefillKeys, HasBytes>>(
        queue, blocks, 1, attend);
  if constexpr (HasBytes && Width <= Attend::kLargestByteDecodeHead) {
    decode_from_bytes(queue, attend);
  } else {
    launch_grid<AttentionKernel<T, Width, 1, 1, kKeys, HasBytes>>(queue, blocks, 1, attend);
  }
}

template <typename T, bool HasBytes>
void launch_as(Queue& queue, const Attend& attend) {
  if (attend.cache.width <= 64) return launch_with_width<T, HasBytes, 64>(queue, attend);
  if (attend.cache.width <= 128) return launch_with_width<T, HasBytes, 128>(queue, attend);
  if (attend.cache.width <= 256) return launch_with_width<T, HasBytes, 256>(queue, attend);
  launch_with_width<T, HasBytes, Attend::kLargestHead>(queue, attend);
}

}  // namespace
}  // namespace chaski::backend::cuda
