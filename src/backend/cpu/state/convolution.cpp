#include "backend/cpu/state/convolution.h"

#include <algorithm>
#include <array>

namespace chaski::backend::cpu {
namespace {

constexpr int kTaskColumns = 512;

}  // namespace

CpuConvolution::CpuConvolution(const ops::ConvolutionShape& shape, std::span<const float> weights,
                               const StepLimits& limits)
    : shape_(shape), weights_(weights.size()), history_(shape.history(), limits) {
  for (int column = 0; column < shape.columns; ++column) {
    for (int tap = 0; tap < shape.taps; ++tap)
      weights_[tap * shape.columns + column] = weights[column * shape.taps + tap];
  }
}

void CpuConvolution::add(const Kernels& kernels, ThreadPool& pool, const ChunkOrder& chunks,
                         const FloatRows& in, FloatRows& out) {
  const int parts = divide_up(shape_.columns, kTaskColumns);
  chunks.for_each(pool, parts, [&](const Step::Chunk& chunk, int part, int /*thread*/) {
    const int first = part * kTaskColumns, count = std::min(kTaskColumns, shape_.columns - first);
    const CpuHistory::Rows rows{chunk, in};
    for (int row = 0; row < chunk.rows; ++row) {
      std::array<float, kTaskColumns> sums{};
      for (int tap = 0; tap < shape_.taps; ++tap) {
        const int age = (shape_.taps - 1 - tap) * shape_.dilation;
        const float* inputs = history_.row_at(rows, chunk.position + row - age);
        if (inputs == nullptr) continue;
        const float* weights = &weights_[tap * shape_.columns + first];
        for (int i = 0; i < count; ++i) sums[i] += weights[i] * inputs[first + i];
      }
      kernels.activate(ops::Activation::Silu, sums.data(), nullptr, count, sums.data());
      float* outputs = out.row(chunk.first_row + row) + first;
      for (int i = 0; i < count; ++i) outputs[i] += sums[i];
    }
    history_.keep(chunks.step(), rows, {first, count});
  });
}

}  // namespace chaski::backend::cpu
