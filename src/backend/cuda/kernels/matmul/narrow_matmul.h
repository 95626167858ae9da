#pragma once

#include "backend/cuda/kernels/runs.h"

namespace chaski::backend::cuda {

/// A matmul with few outputs, in float32, as routers and adapters have. A block multiplies a few
/// rows by a few rows of weights, and its threads share out the columns.
struct NarrowMatmul : Block<256> {
  static constexpr int kResidentBlocks = 2;
  static constexpr int kRows = 8;
  static constexpr int kOutputs = kLanes / kRows;
  using Shared = std::array<Floats<kLanes>, kWarps>;

  /// Calls `write(row, output, sum)` for each row below `rows` and each output below `outputs`.
  /// `row_of(row)` is a row's place in `in`.
  template <typename RowOf, typename Write>
  static CHASKI_DEVICE void multiply(const Rows& in, int rows, const RowOf& row_of,
                                     const Rows& weights, int outputs, Shared& shared,
                                     const Write& write) {
    Floats<kLanes> sums{};
    for (int column = ptx::thread() * kRun; column < in.stride; column += kThreads * kRun) {
      std::array<Floats<kRun>, kOutputs> factors;
#pragma unroll
      for (int output = 0; output < kOutputs; ++output)
        factors[output] = load_run(weights, std::min(output, outputs - 1), column);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        if (row >= rows) break;
        const Floats<kRun> inputs = load_run(in, row_of(row), column);
#pragma unroll
        for (int i = 0; i < kOutputs * kRun; ++i)
          sums[row * kOutputs + i / kRun] += inputs[i % kRun] * factors[i / kRun][i % kRun];
      }
    }
    if (warp() * kLanes * kRun < in.stride) add_across_lanes<kLanes / 2>(sums);
    shared[warp()][lane()] = sums[0];
    ptx::sync_block();
    const int row = ptx::thread() / kOutputs, output = ptx::thread() % kOutputs;
    if (row >= std::min(rows, +kRows) || output >= outputs) return;
    float total = 0;
#pragma unroll
    for (const Floats<kLanes>& of_warp : shared) total += of_warp[lane()];
    write(row, output, total);
  }

 private:
  /// Leaves lane i with the warp's total of sum i, as its first. Each round halves a lane's sums.
  template <int Distance>
  static CHASKI_DEVICE void add_across_lanes(Floats<kLanes>& sums) {
    const bool is_upper = (lane() & Distance) != 0;
#pragma unroll
    for (int i = 0; i < Distance; ++i) {
      const float low = sums[i], high = sums[i + Distance];
      sums[i] = (is_upper ? high : low) + shuffle(is_upper ? low : high, lane() ^ Distance);
    }
    if constexpr (Distance > 1) add_across_lanes<Distance / 2>(sums);
  }
};

}  // namespace chaski::backend::cuda
