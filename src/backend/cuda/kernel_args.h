#pragma once

#include <cstddef>
#include <cstdint>
#include <tuple>

#include "backend/cuda/matmul/tiles.h"
#include "backend/step.h"
#include "base/numbers.h"
#include "ops/kinds.h"
#include "ops/positions.h"
#include "quant/random_floats.h"

// What the host asks of a GPU. Each record is one kernel's argument, and its pointers are the
// device's.
namespace chaski::backend::cuda {

/// Both sizes of a matrix, and each row of activations, are padded with zeros to a multiple of
/// this.
inline constexpr int kPadding = kChunkColumns;
/// Elements that a thread moves at once: 16 bytes of a 16-bit type.
inline constexpr int kRun = 8;

struct Rows {
  std::byte* data = nullptr;
  int stride = 0;  ///< in elements, padding included
  FloatType type = FloatType::F32;

  constexpr std::size_t row_bytes() const { return std::size_t{1} * stride * size_of(type); }
  constexpr std::byte* at(int row, int column = 0) const {
    return data + row * row_bytes() + column * size_of(type);
  }
  constexpr Rows from(int row, int column = 0) const { return {at(row, column), stride, type}; }
};

/// A copy of some rows in FP8, with their stride.
struct Fp8Rows {
  std::byte* codes = nullptr;  ///< null where no copy is wanted
  float fixed_scale = 0;
  float* scales = nullptr;  ///< each row's own, unless the scale is fixed
};

struct Embed {
  int rows;
  const TokenId* tokens;
  const TokenId* last_tokens;  ///< by output of the step before
  Rows table, out;
  TokenId first_token;  ///< of the table
  int table_rows;

  /// Negative for a token of another rank.
  constexpr int table_row_of(int row) const {
    const TokenId token = tokens[row] >= 0 ? tokens[row] : last_tokens[Step::carried(tokens[row])];
    return token - first_token < table_rows ? token - first_token : -1;
  }
};

struct EmbedTiles {
  Embed embed;  ///< with no table of its own
  Tiles table;
  int columns;
  FloatType type;  ///< that they are unpacked to
};

/// Works on the first `columns` of each row, which need not be aligned.
struct MapColumns {
  enum class Kind {
    Copy,  ///< out = in
    Fill,  ///< the same, and the rest of `out` becomes zeros, which a failed row may have spoiled
    Gate,  ///< out *= sigmoid(in)
    GateByOne,  ///< the same by the first column of `in` alone
  };

  Kind kind;
  int rows, columns;
  Rows in, out;
};

/// Moves each output's row to the output's own place.
struct KeepRows {
  int rows;
  const int* sources;
  Rows moved;
};

/// The weights that quant::random_rows gives.
struct DrawWeights {
  int rows, columns;
  quant::RandomOrigin origin;
  Rows out;
};

/// Rounds weights as quant::rounded_rows does, but gives FP8 one scale for each row.
struct RoundWeights {
  int rows, columns;
  Rows in;
  Tiles out;          ///< zeros until now
  int first_row;      ///< in `out`
  float* row_scales;  ///< of `out`, for FP8
};

struct Unpack {
  int rows;
  Tiles in;
  Rows out;
};

/// Puts inputs in the order of their weights' columns.
struct Gather {
  int rows;
  const int* order;  ///< as long as a row of `out`; negative for a zero
  Rows in, out;
};

struct RoundRows {
  int rows;
  Rows in;
  Fp8Rows out;
};

/// Adds to `sum` a number that depends on every bit and its place.
struct Fingerprint {
  const std::byte* data;
  std::size_t bytes;  ///< a multiple of 16
  int blocks;
  std::uint64_t* sum;
};

struct NormFactors {
  const float* scale;  ///< padded with zeros
  const float* bias;   ///< null for RMSNorm
  int size;
  float epsilon;
};

struct Normalize {
  int rows;
  NormFactors factors;
  Rows in, out;
  bool adds;
  Fp8Rows rounded;
};

struct NormalizeHeads {
  int rows, heads, kv_heads;
  NormFactors query, key;
  Rows qkv;
};

/// What follows a matmul: biases, and then the activation.
struct Epilogue {
  const float* bias = nullptr;
  const float* gate_bias = nullptr;
  bool activates = false;
  ops::Activation activation = ops::Activation::Silu;
  bool is_gated = false;       ///< the activation is of the gate, and multiplies the sum
  float limit = 0, slope = 1;  ///< as in ops::Gating
};

/// out = in × weightsᵀ, by the vendor's library.
struct DenseMatmul {
  int rows;
  Rows in, weights, out;
  bool adds;                 ///< to what `out` holds, which is then float32
  int outputs = out.stride;  ///< the rows of `weights`
  bool is_fp8 = false;       ///< `in` and `weights` are, whatever their type says
  // With FP8, the library may multiply each sum by a scale of its input, one of its weights, and
  // `factor`. Only some cards offer that.
  const float* input_scales = nullptr;
  const float* weight_scales = nullptr;
  float factor = 1;

  /// All but the addresses and the factor.
  using Kind = std::tuple<int, int, int, int, FloatType, FloatType, bool, bool, bool>;
  Kind kind() const {
    return {rows,       outputs, in.stride,
            out.stride, in.type, out.type,
            adds,       is_fp8,  weight_scales != nullptr};
  }
};

/// What the sums of an FP8 matmul have yet to be multiplied by.
struct SumScales {
  const float* of_rows = nullptr;  ///< null for any other matmul
  const float* of_gate_rows = nullptr;
  Fp8Rows inputs;
};

/// Applies an epilogue after a DenseMatmul, or scales or adds any rows.
struct Finish {
  int rows;
  Epilogue epilogue;
  Rows sums;
  Rows gate;  ///< null unless the activation is gated
  Rows out;   ///< may be where the sums are
  bool adds = false;
  SumScales scales;
  Fp8Rows rounded;
  float factor = 1;   ///< multiplies the epilogue's result
  float softcap = 0;  ///< is applied last, unless it is 0
};

/// A whole matmul with its epilogue, at the speed at which the weights can be read.
struct FewTokenMatmul {
  static constexpr int kMaxRows = 16;

  DenseMatmul matmul;
  Rows gate_weights;  ///< null unless the activation is gated
  Epilogue epilogue;
};

/// What blocks need to share out a matmul's columns. They do so only as long as that leaves no
/// multiprocessor more than kMaxBlocks.
struct Splitting {
  static constexpr int kMaxBlocks = 3;
  static constexpr int kMaxBlockSums = 128 * 64;

  int multiprocessors;
  float* partials;          ///< the sums of that many blocks
  std::uint32_t* arrivals;  ///< two zeros for each multiprocessor, and so again afterwards
};

/// Neighbouring inputs of a grouped matmul, which all go to one expert.
struct Segment {
  int expert;
  int first_pair;
  int pairs;  ///< 0 for a segment that only fills the grid
};

/// Makes a TileMatmul grouped. Its weights and biases are then those of all experts, one below the
/// other, and its `rows` is the most pairs in a segment.
struct Grouping {
  const Segment* segments = nullptr;
  int count = 0;
  // By expert, in the place of TileLayout::unit.
  const float* units = nullptr;
  const float* gate_units = nullptr;
};

/// A whole matmul of quantised weights and any number of tokens. Each 64 unpack the weights anew.
struct TileMatmul {
  /// By an estimate for an H100, more tokens do better with one unpacking and cuBLASLt.
  static constexpr int kMaxRows = 256;

  int rows, outputs;
  Rows in, out;
  bool adds;
  Tiles weights;
  Tiles gate_weights;  ///< in the same layout; null unless the activation is gated
  Epilogue epilogue;
  Splitting splitting;
  Grouping grouping;
};

/// One matmul of one adapter, as ops::LowRank has it.
struct LowRankWeights {
  int rank = 0;
  Rows a, b;
};

/// A few rows that have one adapter, and so share its weights.
struct AdapterTile {
  static constexpr int kRows = 8;

  int slot = 0;
  int count = 0;  ///< 0 for a tile that only fills the grid
  std::array<int, kRows> rows{};
};

/// The two halves of an adapter's matmul: `narrow` = in × aᵀ, and then out += narrow × b.
struct Shrink {
  int tile_count, max_rank;
  const AdapterTile* tiles;
  const LowRankWeights* weights;  ///< by slot
  Rows in;
  float* narrow;  ///< [tile][max_rank][row of the tile]
};

struct Expand {
  Shrink shrunk;
  Rows out;
};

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

/// Leaves each rank with the sum of all ranks' rows.
struct AllReduce {
  int rows;
  Rows summed;
};

/// `all` gets each rank's rows, one rank after another.
struct AllGather {
  int rows;
  Rows own, all;
};

/// Puts the rows that AllGather gave side by side, as far as `out` is wide.
struct JoinColumns {
  int rows;
  Rows in, out;
};

struct SampleTask {
  Step::Output output;  ///< its adjustments are sorted by token
  int first_top;
};

struct Sampled {
  TokenId token;  ///< negative if it failed
  float logprob;
  int rank;
};

struct Sample {
  int rows;
  int vocabulary;
  const SampleTask* tasks;
  const Step::Adjustment* adjustments;
  const std::uint32_t* masks;
  Rows logits, scratch;
  Sampled* results;
  TokenLogprob* tops;
  TokenId* last_tokens;
};

}  // namespace chaski::backend::cuda
