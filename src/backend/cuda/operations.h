#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/step.h"
#include "base/numbers.h"
#include "model/kinds.h"

// What the host asks of a GPU. Each record is one kernel's argument, and its pointers are the
// device's.
namespace chaski::backend::cuda {

/// Both sizes of a matrix, and each row of activations, are padded with zeros to a multiple of
/// this.
inline constexpr int kPadding = 64;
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
  constexpr Rows from(int row) const { return {at(row), stride, type}; }
};

struct Embed {
  int rows;
  const TokenId* tokens;
  const TokenId* last_tokens;  ///< by output of the step before
  Rows table, out;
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
  std::uint64_t key;
  Rows out;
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
};

struct NormalizeHeads {
  int rows, heads, kv_heads;
  NormFactors query, key;
  Rows qkv;
};

/// What follows a product: biases, and then the activation.
struct Epilogue {
  const float* bias = nullptr;
  const float* gate_bias = nullptr;
  bool activates = false;
  model::Activation activation = model::Activation::Silu;
};

/// out = in × weightsᵀ, by the vendor's library.
struct DenseProduct {
  int rows;
  Rows in, weights, out;  ///< `weights` has `out.stride` rows
  bool adds;              ///< to what `out` holds, which is then float32
};

/// Applies an epilogue in place, after a DenseProduct.
struct Finish {
  int rows;
  Epilogue epilogue;
  Rows gate;  ///< null unless the activation is gated
  Rows out;
};

/// A whole product with its epilogue, at the speed at which the weights can be read.
struct FewTokenProduct {
  static constexpr int kMostRows = 16;

  DenseProduct product;
  Rows gate_weights;  ///< null unless the activation is gated
  Epilogue epilogue;
};

/// One layer's keys and values: [KV head][slot][key, value][width].
struct LayerCache {
  std::byte* data;
  std::size_t slots;
  int width;  ///< the head's size, padded to whole runs

  constexpr std::byte* at(int head, int slot) const {
    return data + (head * slots + slot) * 2 * width * sizeof(Half);
  }
};

struct Heads {
  int queries, kv;
  int size;

  constexpr int group() const { return queries / kv; }
};

struct RopeAndCache {
  static constexpr int kNoSlot = -1;

  int rows;
  const int* positions;
  const int* slots;
  const float* frequencies;
  int pairs;
  float amplitude;
  Heads heads;
  Rows qkv;
  Rows queries;  ///< gets the turned queries, each as wide as the cache
  LayerCache cache;
};

/// One block's share of attention, for each KV head. A query is a token with one of the heads that
/// share the KV head, so that they all meet its keys in one tile.
struct Piece {
  int first_row;    ///< of its chunk
  int position;     ///< of that row
  int first_block;  ///< where the sequence's table starts
  int first_query;  ///< in its chunk
  int queries = 0;  ///< 0 for a piece that only fills the grid
  int split = 0;    ///< the pieces that share out the same queries' keys are neighbours
  int splits = 1;
};

struct Attend {
  static constexpr int kLargestHead = 256;
  static constexpr int kNarrowQueries = 16;
  static constexpr int kNarrowKeys = 32;
  static constexpr int wide_queries(int width) { return width <= 128 ? 128 : 64; }
  /// A split's result for one query: its sums of values, its largest score and its sum of weights.
  static constexpr int partial_floats(int width) { return width + 4; }

  bool is_wide;  ///< wide pieces suit prompts, and narrow ones decoding
  int piece_count;
  const Piece* pieces;
  const int* blocks;
  int block_size;
  Heads heads;
  int window;
  const float* slopes;  ///< null without ALiBi
  Rows queries, out;
  LayerCache cache;
  float* partials;  ///< [piece][KV head][query], for pieces that are split
};

/// Joins the results of split pieces.
struct JoinSplits {
  Attend attend;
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
