#include "backend/cuda/matmul/tuner.h"

#include <algorithm>
#include <limits>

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
  if (!is_new || matmul.rows * matmul.outputs < kMinResults || gpu_.free_memory() < 2 * bytes)
    return;
  const Memory scratch = gpu_.allocate(bytes + sizeof(std::uint64_t));
  matmul.out.data = scratch.get();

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
