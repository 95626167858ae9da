#pragma once

#include <cstddef>
#include <vector>

#include "backend/cpu/kernels.h"
#include "backend/device.h"
#include "base/system/pages.h"
#include "base/thread_pool.h"

namespace chaski::backend::cpu {

/// Who packs matrices, and for which kernels.
struct Packer {
  const Kernels& kernels;
  ThreadPool& pool;
};

/// A matrix in the layout of layout.h.
class PackedMatrix final : public Matrix {
 public:
  /// Up to kBandRows rows of one segment.
  struct Band {
    const quant::WeightRows::Shape* segment;
    std::byte* bytes;  ///< null if the matrix is left in its file
    int first_row;
    int rows;
    const quant::WeightRows* source;
    int first_source_row;
    int header_bytes = 0;  ///< of each span, if the band is compressed bfloat16

    /// From one span in `bytes` to the next.
    std::size_t span_stride() const;
    /// Writes one span as it would be in `bytes`, but never compressed.
    void pack_span(int span, std::byte* out) const;
  };

  /// Left in its file, where it takes no memory of ours, and each span is packed whenever it is
  /// used.
  explicit PackedMatrix(const ops::LinearWeights& linear);

  /// In memory of its own. It releases the source's pages as it goes.
  PackedMatrix(const ops::LinearWeights& linear, Packer packer, Progress& progress);

  /// Moves it to `bytes()` of the caller's memory, which must last until `leave_in_file`.
  /// It touches only the first `held_bytes()`. `progress` may be null.
  void pack(std::byte* memory, Packer packer, Progress* progress);

  void leave_in_file();

  /// Drops the pages of its file from this process.
  void release_source() const;

  /// The most that it can take in memory.
  std::size_t bytes() const { return bytes_; }
  /// Less than that if some bands are compressed.
  std::size_t held_bytes() const { return held_bytes_; }
  static std::size_t bytes_for(const ops::LinearWeights& linear);

  int columns() const { return segments_[0].columns; }
  /// Those whose column orders are equal share one.
  const std::vector<quant::WeightRows::Shape>& segments() const { return segments_; }
  const std::vector<Band>& bands() const { return bands_; }
  const std::vector<float>& bias() const { return bias_; }

  void read_row(int row, float* weights) const;

 private:
  std::vector<quant::Weights> sources_;
  std::vector<quant::WeightRows::Shape> segments_;
  std::vector<Band> bands_;
  std::vector<float> bias_;
  std::size_t bytes_;
  std::size_t held_bytes_ = bytes_;
  Pages pages_;
};

/// Bytes that `columns` columns of one band take.
inline std::size_t band_bytes(const quant::Encoding& encoding, int columns) {
  return kBandRows * quant::packed_row_bytes(encoding, columns);
}

}  // namespace chaski::backend::cpu
