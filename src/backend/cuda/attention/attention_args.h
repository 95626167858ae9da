#pragma once

#include "backend/cuda/kernel_args.h"
#include "ops/positions.h"

// The kernels that write and read the KV cache.
namespace chaski::backend::cuda {

/// Copies blocks of the KV cache, in order, in each of its planes.
struct CopyBlocks {
  int count;
  const Step::BlockCopy* copies;
  std::byte* cache;
  int planes;
  std::size_t plane_bytes, block_bytes;
};

/// One store's keys and values: [KV head][slot][key, value][width]. In a cache of 8 bits, an
/// integer has 128 added, and a slot ends in 16 bytes that start with its two scales.
struct KvStore {
  std::byte* data;
  std::size_t slots;
  int width;  ///< the head's size, padded to a multiple of 16 bytes
  ops::CacheType type;

  constexpr int slot_bytes() const { return has_scales(type) ? 2 * width + 16 : 4 * width; }
  constexpr std::byte* at(int head, int slot) const {
    return data + (head * slots + slot) * slot_bytes();
  }
};

struct RopeAndCache {
  static constexpr int kNoSlot = -1;

  int rows;
  const int* positions;
  const int* slots;
  const float* frequencies;
  int pairs;
  float amplitude;
  ops::QueryScaling query_scaling;
  ops::Heads heads;
  Rows qkv;
  Rows queries;  ///< gets the turned queries, each as wide as the cache
  KvStore cache;
  float key_scale, value_scale;  ///< as in ops::CacheScales
  bool only_queries;             ///< an earlier layer has cached the keys and values
};

/// One block's share of attention, for each KV head. A query is a token with one of the heads that
/// share the KV head, so that they all meet its keys in one tile.
struct WorkItem {
  int first_row;    ///< of its chunk
  int position;     ///< of that row
  int first_block;  ///< where the sequence's table starts
  int first_query;  ///< in its chunk
  int queries = 0;  ///< 0 for an item that only fills the grid
  int split = 0;    ///< the items that share out the same queries' keys are neighbours
  int splits = 1;
};

struct Attend {
  static constexpr int kLargestHead = 512;
  static constexpr int kDecodeQueries = 16;
  static constexpr int kDecodeKeys = 32;
  /// From a cache of 8 bits, a decoding block has this many warps, for heads of up to that size.
  static constexpr int kByteDecodeWarps = 4;
  static constexpr int kLargestByteDecodeHead = 256;
  static constexpr int prefill_queries(int width) {
    return width <= 128 ? 128 : width <= 256 ? 64 : 32;
  }
  /// A split's result for one query: its sums of values, its largest score and its sum of weights.
  static constexpr int partial_floats(int width) { return width + 4; }

  bool is_prefill;  ///< its items have many queries each
  int item_count;
  const WorkItem* items;
  const int* blocks;  ///< negative for a block that the window hides
  int block_stride;
  int block_size;
  ops::Heads heads;
  int window;
  float scale;
  float softcap;
  int origin;
  const float* slopes;  ///< null without ALiBi
  const float* sinks;   ///< null without any
  Rows queries, out;
  KvStore cache;
  float* partials;  ///< [item][KV head][query], for items that are split
  Fp8Rows rounded;  ///< only with a fixed scale, since no block sees a whole row
};

/// Joins the results of split items.
struct JoinSplits {
  Attend attend;
};

}  // namespace chaski::backend::cuda
