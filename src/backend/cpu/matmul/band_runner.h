#pragma once

#include <span>
#include <vector>

#include "backend/cpu/float_rows.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/matmul/packed_matrix.h"

namespace chaski::backend::cpu {

/// How `kernels` want the inputs of weights in `encoding`. Only F32 for a `dtype` keeps them exact.
InputFormat input_format_for(const quant::Encoding& encoding, const Kernels& kernels,
                             FloatType dtype);

/// Some tokens' inputs, as one segment of weights needs them.
struct PreparedInput {
  InputFormat format;
  const std::vector<int>* order;
  std::byte* spans;
  std::size_t span_stride;

  bool is_like(const PreparedInput& other) const {
    return format == other.format && order == other.order;
  }
  std::byte* token(int index) const { return spans + index * span_bytes(format.type); }
};

/// One thread's share of a matmul: a few bands times some tokens. Each thread has its own memory.
class BandRunner {
 public:
  // With more tokens or bands, the sums would leave the L2 cache.
  static constexpr int kMaxTokens = 256;
  static constexpr int kMaxBands = 4;
  /// Up to so many tokens, the inputs stay in the cache, and weights are best read as one stream.
  static constexpr int kMaxStreamingTokens = 24;

  struct Job {
    const PackedMatrix* matrix;
    int band;
    const PreparedInput* input;

    const PackedMatrix::Band& weights() const { return matrix->bands()[band]; }
  };

  /// How a matmul is cut into tasks for the threads.
  struct Split {
    int token_cuts;
    int bands_together;  ///< in one task
  };

  /// A task runs each of its bands in so many `matrices`. There are at least `min_cuts`.
  static Split split_for(int threads, int bands, int matrices, int tokens, int min_cuts);

  BandRunner(const Kernels& kernels, int threads, FloatType dtype, int max_columns);

  static std::size_t bytes_for(int threads);

  /// Whether inputs come as whole rows, or as bands straight from another matmul.
  enum class Written { ByRows, ByBands };

  /// The layout for `tokens` inputs of `segment`, starting at `spans`.
  PreparedInput input_for(const quant::WeightRows::Shape& segment, std::byte* spans, int tokens,
                          Written written = Written::ByRows) const;

  /// Writes one token of `input`.
  void prepare(const float* row, int columns, const PreparedInput& input, int token, int thread);

  /// Returns the sums as [job][token][kBandRows], which last until the thread's next run. `next` is
  /// the band that the thread will read then; null means that each matrix simply goes on.
  float* run(std::span<const Job> jobs, int first_token, int tokens, int thread,
             const std::byte* next = nullptr) const;

 private:
  const Kernels& kernels_;
  FloatType dtype_;
  Pages thread_pages_;
  FloatRows reordered_;  ///< a row for each thread
};

}  // namespace chaski::backend::cpu
