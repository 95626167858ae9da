#pragma once

#include <limits>

#include "backend/cuda/kernels/epilogue.h"

// How a block of any attention kernel finds its queries and keys, and leaves its results.
namespace chaski::backend::cuda {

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

/// The keys that a block goes through, from the start of a tile.
struct KeyRange {
  int begin, end;
  int earliest, latest;  ///< positions of the item's queries

  CHASKI_DEVICE KeyRange(const Attend& attend, const WorkItem& item, int tile_keys)
      : earliest(query_of(attend, item, 0).position),
        latest(query_of(attend, item, item.queries - 1).position) {
    const int first_tile = std::max(0, earliest + 1 - attend.window) / tile_keys;
    const int tiles = latest / tile_keys + 1 - first_tile;
    begin = (first_tile + tiles * item.split / item.splits) * tile_keys;
    end = std::min(latest + 1, (first_tile + tiles * (item.split + 1) / item.splits) * tile_keys);
  }

  /// Whether some scores of these keys are hidden or biased.
  CHASKI_DEVICE bool needs_positions(const Attend& attend, int first, int count) const {
    return first + count - 1 > earliest || latest - first >= attend.window ||
           first < attend.origin || attend.slopes != nullptr;
  }

  /// Negative past the end and in a block that the window hides.
  CHASKI_DEVICE int slot_of(const Attend& attend, const WorkItem& item, int key) const {
    if (key >= end) return -1;
    const auto block = static_cast<int>(static_cast<unsigned>(key) / attend.block_size);
    const int entry = attend.blocks[item.first_block + block * attend.block_stride];
    return (entry - block) * attend.block_size + key;
  }
};

/// Two dimensions of a query's result over some keys.
struct PartialPair {
  Floats<2> sums{};
  float peak = kLowestScore;
  float mass = 0;

  /// Takes in one that is laid out as Attend::partial_floats says.
  CHASKI_DEVICE void join(const float* partial, int width, int dimension) {
    const float higher = std::fmax(peak, partial[width]);
    const float kept = ptx::exp2(peak - higher);
    const float added = ptx::exp2(partial[width] - higher);
    peak = higher;
    mass = mass * kept + partial[width + 1] * added;
    sums = {sums[0] * kept + partial[dimension] * added,
            sums[1] * kept + partial[dimension + 1] * added};
  }

  /// As the output, or as the share of an item that is split.
  CHASKI_DEVICE void write(const Attend& attend, const WorkItem& item, int query, int dimension,
                           bool is_whole) const {
    if (is_whole)
      return write_pair(attend, query_of(attend, item, query), dimension, sums[0] / mass,
                        sums[1] / mass);
    const int width = attend.cache.width;
    if (dimension >= width) return;
    float* partial = partial_of(attend, item_index(attend), query);
    partial[dimension] = sums[0];
    partial[dimension + 1] = sums[1];
    if (dimension != 0) return;
    partial[width] = peak;
    partial[width + 1] = mass;
  }
};

// These are in files of their own, so that they compile side by side.
void attend_to_bytes(Queue& queue, const Attend& attend);
void decode_from_bytes(Queue& queue, const Attend& attend);

}  // namespace chaski::backend::cuda
