#pragma once

#include "backend/cuda/kernels/runs.h"
#include "quant/rounding.h"

namespace chaski::backend::cuda {

/// The largest magnitude in a row, for the whole block.
template <int Warps>
CHASKI_DEVICE float peak_of(const Rows& rows, int row, BlockReducer<Warps>& reduce) {
  float peak = 0;
  for (int column = ptx::thread() * kRun; column < rows.stride; column += Warps * kLanes * kRun) {
#pragma unroll
    for (const float value : load_run(rows, row, column)) peak = std::fmax(peak, std::abs(value));
  }
  return reduce(peak, Largest());
}

/// The block makes the copy of a row of `stride` values, whose runs `read(column)` gives. `peak()`
/// gives their largest magnitude.
template <int Warps, typename Read, typename Peak>
CHASKI_DEVICE void round_runs(int row, int stride, const Fp8Rows& copy, const Read& read,
                              const Peak& peak) {
  float scale = copy.fixed_scale;
  if (scale == 0) {
    scale = quant::fp8_scale(peak());
    if (ptx::thread() == 0) copy.scales[row] = scale;
  }
  const float inverse = 1 / std::fmax(scale, 1e-30F);
  auto* codes = reinterpret_cast<std::uint64_t*>(copy.codes + std::size_t{1} * row * stride);
  for (int run = ptx::thread(); run < stride / kRun; run += Warps * kLanes) {
    const Floats<kRun> values = read(run * kRun);
    std::uint64_t eight = 0;
#pragma unroll
    for (int i = 0; i < kRun; i += 2)
      eight |= std::uint64_t{ptx::pack_fp8(values[i] * inverse, values[i + 1] * inverse)} << 8 * i;
    codes[run] = eight;
  }
}

/// The block makes a row's copy, if one is wanted. A thread reads every so many runs from its own
/// on, so it needs no barrier after writing just those.
template <int Warps>
CHASKI_DEVICE void round_row(const Rows& rows, int row, const Fp8Rows& copy,
                             BlockReducer<Warps>& reduce) {
  if (copy.codes == nullptr) return;
  round_runs<Warps>(
      row, rows.stride, copy, [&](int column) { return load_run(rows, row, column); },
      [&] { return peak_of(rows, row, reduce); });
}

}  // namespace chaski::backend::cuda
