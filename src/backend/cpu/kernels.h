#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "backend/cpu/layout.h"
#include "backend/cpu/panel_kernels.h"
#include "backend/cpu/training_kernels.h"
#include "base/numbers.h"
#include "ops/kinds.h"
#include "ops/state.h"

namespace chaski::backend::cpu {

/// One span of a band, times some tokens.
struct SpanMatmul {
  const quant::TileFormat* tile;  ///< null for floats
  FloatType float_type;
  const std::byte* weights;
  int header_bytes = 0;              ///< above 0 for compressed bfloat16
  int columns;                       ///< whole blocks
  std::span<const std::byte> ahead;  ///< weights to fetch meanwhile
  bool fetches_near = false;         ///< into the nearest cache, and not the second
  /// The core shifts and shuffles on pipes that its dot products leave free.
  bool has_spare_pipes = false;

  InputFormat input_format;
  const std::byte* inputs;  ///< [token], each a whole span wide
  int tokens;

  float* sums;         ///< [token][kBandRows], added to
  std::byte* scratch;  ///< kMatmulScratchBytes

  int blocks() const { return columns / kBlockColumns; }
};

/// Up to this many tokens at a time can unpack the weights in registers.
inline constexpr int kMaxDirectTokens = 3;
inline constexpr int kMatmulScratchBytes = kBandRows * kSpanColumns * sizeof(float);

/// sums[token][output] += inputs[token][column] × weights[column][output], for a small matrix.
struct PlainMatmul {
  static constexpr int kOutputUnit = 16;

  const std::byte* weights;
  FloatType type;  ///< F32 or F16
  int columns, outputs;
  const float* inputs;
  int input_stride;
  float* sums;
  int sum_stride;
  int tokens;
};

/// A softmax over some slots, for each row, before it is divided by its total.
struct SoftmaxSums {
  float* outputs;  ///< [row][padded_head_size()]: Σ exp(score − peak) × value
  float* peaks;    ///< the largest score, or one a little below it
  float* totals;   ///< Σ exp(score − peak), or 0 for a row that sees none of the slots
};

/// The queries of some tokens of a sequence, for the heads that share one head of the cache, over
/// one segment. A row is one head of one token.
struct AttentionTask {
  const float* queries;
  std::size_t query_stride;  ///< between tokens
  int tokens;
  int heads;
  int head_size;
  int first_position;
  float scale;
  float softcap;        ///< 0 for none
  int sliding_window;   ///< how many tokens each one sees, itself included
  int origin;           ///< see AttentionParams
  const float* slopes;  ///< ALiBi's, one for each head, or null

  ops::CacheType cache_type;
  const std::byte* keys;
  const std::byte* values;
  const float* key_scales;  ///< one for each slot, in a cache that has scales
  const float* value_scales;
  const int* blocks;  ///< negative for a block that the window hides
  int block_stride;
  int block_size;

  int segment;
  SoftmaxSums sums;  ///< written
  float* scratch;    ///< attention_scratch_floats()
  /// Null, or the positions that one token sees. It then attends as if they were all its sequence.
  const int* positions = nullptr;
};

/// Some queries of one head attend to all the keys and values of their sequence.
struct EncoderAttentionTask {
  static constexpr int kMaxQueries = 256;
  /// Keys and values are read in tiles of so many, from the sequence's start.
  static constexpr int kTileKeys = 256;
  static constexpr int kQueriesTogether = 24;
  /// With a power of two for a stride, a column of rows would fall into one set of the cache.
  static constexpr int kTileStride = kTileKeys + 16;

  const float *queries, *keys, *values;
  std::size_t stride;  ///< between tokens, in all three
  int query_count, key_count;
  int head_size;
  float scale;
  float* out;
  std::size_t out_stride;
  float* scratch;  ///< encoder_scratch_floats()
};

/// scores[i] = Σ max(0, query · keys[i]) over the queries. Keys are padded with zeros.
struct IndexScores {
  const float* queries;
  int heads, size;
  std::span<const std::byte* const> keys;
  FloatType type;  ///< of the keys
  float* scores;
};

/// Some tokens of one value head of a gated delta net.
struct DeltaNetTask {
  const ops::DeltaNetShape* shape;
  int tokens;
  /// [taps − 1 + tokens][kept_columns()], from the oldest that the convolution reads.
  const float* inputs;
  const float* convolution;  ///< [tap][kept_columns()]
  // The matrix before and after the tokens, in the kernel's own order. They may be the same.
  const float* from;
  float* to;
  float* outputs;  ///< [token][padded_value_size()]
  float* scratch;  ///< [token][kept_columns()]
};

/// For each token t, out[rows[t]][column] += weights[t] × sums[t][column], in one band.
struct WeightedSums {
  const float* sums;  ///< [token][kBandRows]
  int tokens;
  const int* rows;
  const float* weights;
  float* out;
  std::size_t out_stride;
  int columns;  ///< what follows them stays as it is
};

/// `out` may be `in`. What follows its `count` values stays as it is.
struct NormTask {
  const float* in;
  float* out;
  int count;
  const float* scale;
  const float* bias;  ///< null for an RMS norm, which does not take the mean off either
  float epsilon;
  bool adds = false;
};

constexpr int padded_head_size(int head_size) {
  return (head_size + kRunSlots - 1) / kRunSlots * kRunSlots;
}

/// `rows` is tokens times heads.
constexpr std::size_t attention_scratch_floats(std::size_t rows, int head_size) {
  return (rows + kTileSlots) * (padded_head_size(head_size) + kTileSlots + 2 * kRunSlots);
}

constexpr int encoder_scratch_floats(int head_size) {
  using Task = EncoderAttentionTask;
  return (padded_head_size(head_size) + 1) * (2 * Task::kTileStride + 2 * Task::kMaxQueries) +
         Task::kQueriesTogether * Task::kTileStride;
}

/// The inner loops, compiled for one instruction set. They read and write rows of floats in whole
/// bands, so rows are padded to that.
struct Kernels {
  const char* name;
  bool multiplies_bfloat16;
  bool multiplies_two_levels;  ///< so `multiply` takes inputs of the type TwoLevel
  bool multiplies_int16;       ///< so `attend` takes a cache of int16

  /// Stores some columns of one token for `multiply`. `first` starts a block, or a span
  /// for TwoLevel.
  void (*prepare_input)(const InputFormat& format, const float* values, int first, int columns,
                        std::byte* spans, std::size_t span_stride);
  void (*multiply)(const SpanMatmul& matmul);
  void (*multiply_plain)(const PlainMatmul& matmul);
  // Both take a plain span of bfloat16; see compressed_span.h. They are null on a path that does
  // not compress.
  int (*count_exceptions)(const std::byte* plain, int columns) = nullptr;
  void (*compress_span)(const std::byte* plain, int columns, int header_bytes,
                        std::byte* out) = nullptr;
  void (*attend)(const AttentionTask& task);
  void (*attend_both_ways)(const EncoderAttentionTask& task);
  void (*score_index_keys)(const IndexScores& task);
  void (*run_delta_net)(const DeltaNetTask& task);

  void (*normalize)(const NormTask& task);
  /// out = activation(in) × factors, which may be null
  void (*activate)(ops::Activation activation, const float* in, const float* factors, int count,
                   float* out);
  /// gates = the gating of `gates` and `ups`
  void (*gate)(const ops::Gating& gating, float* gates, const float* ups, int count);

  void (*add_weighted)(const WeightedSums& task);

  /// Multiplies by `scale`, and then applies a soft cap unless `cap` is 0.
  void (*scale_and_cap)(float* values, int count, float scale, float cap);
  /// NaN if any value is.
  float (*largest)(const float* values, int count);
  /// Writes exp((value − shift) × scale), and returns their sum.
  float (*exponentials)(const float* values, int count, float shift, float scale, float* out);
  void (*round_floats)(const float* values, int count, FloatType type, std::byte* out);
  /// Rounds a head for a cache of int16, and returns its scale. A key has `bounds_norm`.
  float (*round_to_int16)(const float* values, int count, bool bounds_norm, std::int16_t* out);

  // Loops that find the machine's limits. Results go to `sink` so that they are not optimised away.
  void (*read_memory)(const std::byte* bytes, std::size_t count, int streams, float* sink);
  /// Returns how many operations it did.
  double (*do_arithmetic)(const InputFormat& format, int rounds, float* sink);

  PanelKernels panels;
  TrainingKernels training;
};

struct KernelPath {
  const Kernels* kernels;
  bool runs_here;
};

/// The paths in this build, slowest first.
std::vector<KernelPath> kernel_paths();

/// `name` is a path's, or "auto" for the fastest that runs here.
const Kernels& choose_kernels(std::string_view name);

}  // namespace chaski::backend::cpu
