#pragma once

#include "train/compute/matmul.h"

namespace chaski::train {

/// Weights that training leaves as they are, in any format.
class FrozenMatrix {
 public:
  /// Until `load`, the weights stay in their file, and serve only `look_up` and dry runs.
  FrozenMatrix(const ops::LinearWeights& weights, Precision precision);

  /// About what `load` will take.
  std::uint64_t bytes(const backend::cpu::Kernels& kernels) const;
  /// The most that it can take, which is what `load` reports to its progress.
  std::uint64_t packed_bytes() const { return matrix_.bytes(); }
  /// `memory` has room for `packed_bytes`, and must outlive this. Returns the bytes that it took.
  std::size_t load(std::byte* memory, backend::cpu::Packer packer, Progress& progress);
  /// Drops the pages of its file from this process.
  void release_source() const { matrix_.release_source(); }

  int inputs() const { return matrix_.columns(); }
  int outputs() const { return matrix_.bands().back().first_row + matrix_.bands().back().rows; }
  const std::vector<float>& bias() const { return matrix_.bias(); }

  /// out = in × weightsᵀ + bias
  void forward(Workspace& workspace, const Rows& in, const Rows& out) const;
  /// Writes or adds gradient × weights.
  void backward(Workspace& workspace, const Rows& gradient, const Rows& of_input,
                Write write) const;

  /// These rows of the weights.
  Rows look_up(Workspace& workspace, std::span<const int> rows) const;

 private:
  /// Calls `visit(weights, first_output, column_order)` for each run of segments that can be one
  /// matmul.
  void for_each_part(const auto& visit) const;

  backend::cpu::PackedMatrix matrix_;
  Precision precision_;
};

}  // namespace chaski::train
