#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/cuda/matmul/tiles.h"
#include "backend/step.h"
#include "base/numbers.h"
#include "ops/kinds.h"
#include "quant/random_floats.h"

// What the host asks of a GPU. Each record is one kernel's argument, and its pointers are the
// device's. Matmuls, attention, experts and states have theirs in their own folders.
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
