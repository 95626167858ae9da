#pragma once

#include "backend/cuda/matmul/device_matrix.h"
#include "backend/cuda/matmul/fp8_inputs.h"

namespace chaski::backend::cuda {

/// Chooses the kernels for each matmul, and keeps the memory that they work in.
class MatmulDispatcher {
 public:
  /// Up to so many tokens, reading the weights takes longer than 16-bit arithmetic, so rounding the
  /// inputs to FP8 would gain nothing.
  static constexpr int kMaxUnroundedRows = 32;

  struct Task {
    int rows;
    Rows in;
    const DeviceMatrix& weights;
    Rows out;
    bool adds = false;
    std::optional<ops::Activation> activation;
    const DeviceMatrix* gate = nullptr;
    std::optional<float> consumer_scale;  ///< if the matmul that reads `out` takes FP8
  };

  /// What some matrices need beside themselves.
  struct Needs {
    int gathered_columns = 0;
    int fp8_columns = 0;
    int sum_columns = 0;  ///< of a gate, or of a matmul that is added to the residual
    std::uint64_t panel_bytes = 0;

    void add(const Card& card, const ops::LinearWeights& linear, FloatType type);
    std::uint64_t sum_bytes(int max_rows) const;
    std::uint64_t bytes(const Card& card, int max_rows) const;
  };

  MatmulDispatcher(Gpu& gpu, Launcher& launcher, FloatType type, int max_rows, int sum_columns);

  /// For each matrix, before any graph is captured.
  void make_room_for(const ops::LinearWeights& linear);

  /// The scale that so many inputs of `weights` are rounded to FP8 with, if they are.
  static std::optional<float> fp8_scale_for(int rows, const DeviceMatrix& weights) {
    return rows > kMaxUnroundedRows ? weights.input_scale : std::nullopt;
  }
  Fp8Inputs& fp8_inputs() { return fp8_inputs_; }

  void multiply(const Task& task);

 private:
  using Part = DeviceMatrix::Part;

  /// The library's part of an FP8 matmul, and where that leaves its results.
  struct Fp8Plan {
    std::vector<DenseMatmul> matmuls;
    Rows sums, gates;
  };

  /// If it `is_scaled`, the library applies the scales and adds to the residual.
  Fp8Plan plan_in_fp8(const Task& task, const Fp8Rows& inputs, bool is_scaled) const;
  void multiply_in_fp8(const Task& task, float input_scale, const Epilogue& epilogue);
  /// Only our own kernels take a gate or an epilogue.
  void multiply_part(const Task& task, const Part& part, const Part* gate = nullptr,
                     Epilogue epilogue = {});
  void multiply_by_panels(const DenseMatmul& whole, const Tiles& weights);

  Gpu& gpu_;
  Launcher& launcher_;
  FloatType type_;
  int max_rows_;
  Needs needs_;
  Fp8Inputs fp8_inputs_;
  GrowingMemory sums_{GrowingMemory::Place::Device};
  GrowingMemory gathered_{GrowingMemory::Place::Device}, panel_{GrowingMemory::Place::Device};
  std::optional<SplitSums> split_sums_;
};

}  // namespace chaski::backend::cuda
