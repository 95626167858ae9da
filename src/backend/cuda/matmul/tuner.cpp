#include "backend/cuda/matmul/tuner.h"

#include <algorithm>
#include <limits>

#include "backend/cuda/runtime/device_memory.h"

namespace chaski::backend::cuda {
namespace {

constexpr int kTrials = 3;
// Clearing this much drives the weights out of the L2 cache, as the other layers would.
constexpr std::size_t kFlushBytesPerMultiprocessor = 512 << 10;

// Another order of adding changes about one 16-bit result in 5,000, which fewer would not show.
constexpr int kMinResults = 1 << 16;

struct Outcome {
  double seconds = std::numeric_limits<double>::infinity();
  std::uint64_t fingerprint = 0;
};

/// `matmul.out` starts `scratch_bytes`, which are followed by room for the fingerprint.
Outcome try_algorithm(Gpu& gpu, const DenseMatmul& matmul, std::size_t scratch_bytes,
                      int algorithm) {
  Outcome outcome;
  for (int trial = 0; trial < kTrials; ++trial) {
    gpu.clear(matmul.out.data, scratch_bytes + sizeof outcome.fingerprint);
    const std::unique_ptr<Marker> start = gpu.mark();
    gpu.multiply(matmul, algorithm);
    outcome.seconds = std::min(outcome.seconds, gpu.mark()->seconds_since(*start));
  }
  auto* sum = reinterpret_cast<std::uint64_t*>(matmul.out.data + scratch_bytes);
  gpu.launch(Fingerprint{matmul.out.data, matmul.rows * matmul.out.row_bytes(),
                         4 * gpu.card().multiprocessors, sum});
  gpu.copy(&outcome.fingerprint, sum, sizeof *sum);
  gpu.mark()->wait();
  return outcome;
}

}  // namespace

void Tuner::tune(DenseMatmul matmul) {
  const auto [entry, is_new] = fastest_.emplace(matmul.kind(), 0);
  const std::size_t bytes = std::max(matmul.rows * matmul.out.row_bytes(),
                                     kFlushBytesPerMultiprocessor * gpu_.card().multiprocessors);
  const std::size_t inputs = std::size_t{1} * matmul.rows * matmul.in.stride;
  if (!is_new || std::int64_t{matmul.rows} * matmul.outputs < kMinResults ||
      gpu_.count_algorithms(matmul) < 2 || gpu_.free_memory() < 2 * (bytes + 3 * inputs))
    return;
  const Memory scratch = gpu_.allocate(bytes + sizeof(std::uint64_t));
  matmul.out.data = scratch.get();

  // The inputs are random, since every algorithm gives the same bits for zeros.
  const DeviceRows drawn(gpu_, matmul.rows, matmul.in.stride,
                         matmul.is_fp8 ? FloatType::BF16 : matmul.in.type);
  gpu_.launch(DrawWeights{matmul.rows, matmul.in.stride, {1}, drawn.rows});
  matmul.in.data = drawn.rows.data;
  const Memory rounded =
      matmul.is_fp8 ? gpu_.allocate(inputs + matmul.rows * sizeof(float)) : nullptr;
  if (rounded) {
    auto* const scales = reinterpret_cast<float*>(rounded.get() + inputs);
    gpu_.launch(RoundRows{matmul.rows, drawn.rows, {rounded.get(), 0, scales}});
    matmul.in.data = rounded.get();
    if (matmul.input_scales != nullptr) matmul.input_scales = scales;
  }

  Outcome best = try_algorithm(gpu_, matmul, bytes, 0);
  for (int algorithm = 1; algorithm < gpu_.count_algorithms(matmul); ++algorithm) {
    const Outcome outcome = try_algorithm(gpu_, matmul, bytes, algorithm);
    if (outcome.fingerprint != best.fingerprint || outcome.seconds >= best.seconds) continue;
    best = outcome;
    entry->second = algorithm;
  }
}

int Tuner::algorithm_for(const DenseMatmul& matmul) const {
  const auto found = fastest_.find(matmul.kind());
  return found == fastest_.end() ? 0 : found->second;
}

}  // namespace chaski::backend::cuda
