#include "backend/cuda/limits.h"

#include <algorithm>
#include <limits>

#include "backend/cuda/runtime/device_memory.h"

namespace chaski::backend::cuda {
namespace {

constexpr int kTrials = 5;
constexpr std::size_t kBytesPerMultiprocessor = 8 << 20;  // far more than the caches hold

double measure_bandwidth(Gpu& gpu) {
  const int multiprocessors = gpu.card().multiprocessors;
  const std::size_t bytes = kBytesPerMultiprocessor * multiprocessors;
  const Memory memory = gpu.allocate(bytes + sizeof(std::uint64_t));
  gpu.clear(memory.get(), bytes + sizeof(std::uint64_t));
  const Fingerprint read{memory.get(), bytes, 8 * multiprocessors,
                         reinterpret_cast<std::uint64_t*>(memory.get() + bytes)};
  return static_cast<double>(bytes) / best_seconds(gpu, [&] { gpu.launch(read); });
}

/// On random numbers, because a card that multiplies zeros draws less power and runs faster.
double measure_arithmetic(Gpu& gpu, FloatType type, bool in_fp8) {
  const int size = kPadding * static_cast<int>(std::bit_floor(1U * gpu.card().multiprocessors));
  const DeviceRows factor(gpu, size, size, type);
  const DeviceRows out(gpu, size, size, type);
  gpu.launch(DrawWeights{size, size, {1}, factor.rows});
  const DenseMatmul matmul{size, factor.rows, factor.rows, out.rows, false, size, in_fp8};
  return 2.0 * size * size * size / best_seconds(gpu, [&] { gpu.multiply(matmul, 0); });
}

}  // namespace

double best_seconds(Gpu& gpu, const std::function<void()>& work) {
  double best = std::numeric_limits<double>::infinity();
  for (int trial = 0; trial < kTrials; ++trial) {
    const std::unique_ptr<Marker> start = gpu.mark();
    work();
    best = std::min(best, gpu.mark()->seconds_since(*start));
  }
  return best;
}

DeviceLimits measure_limits(Gpu& gpu, FloatType type, bool in_fp8) {
  const double operations = measure_arithmetic(gpu, type, false);
  return {measure_bandwidth(gpu), in_fp8 ? measure_arithmetic(gpu, type, true) : operations,
          std::string(in_fp8 ? "fp8" : name_of(type)), operations};
}

}  // namespace chaski::backend::cuda
