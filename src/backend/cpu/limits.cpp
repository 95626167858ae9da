#include "backend/cpu/limits.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/stopwatch.h"
#include "base/system/host_limits.h"
#include "base/system/pages.h"

namespace chaski::backend::cpu {
namespace {

constexpr std::size_t kPieceBytes = 4 << 20;
// Well past the caches, which grow with the cores. Each page's first touch takes time too.
constexpr int kMinPieces = 96, kPiecesPerThread = 32, kMaxPieces = 256;
constexpr int kArithmeticRounds = 500'000;
constexpr int kTrials = 6;

/// The best rate of some trials: other work on the machine can only lower it.
template <typename Piece>
double best_rate(ThreadPool& pool, int pieces, const Piece& piece) {
  std::vector<double> amounts(pieces);
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const Stopwatch stopwatch;
    pool.for_each(pieces, [&](int index, int /*thread*/) {
      float sink = 0;
      amounts[index] = piece(index, &sink);
    });
    best = std::max(best, amounts[0] * pieces / stopwatch.seconds());
  }
  return best;
}

double bandwidth(const Kernels& kernels, ThreadPool& pool) {
  const int wanted = std::clamp(kPiecesPerThread * pool.size(), kMinPieces, kMaxPieces);
  const int pieces = std::clamp<std::uint64_t>(available_memory() / 2 / kPieceBytes, 1, wanted);
  const Pages pages(pieces * kPieceBytes, Pages::Size::Huge);
  pool.for_each(pieces, [&](int index, int /*thread*/) {
    std::memset(pages.data() + index * kPieceBytes, 1, kPieceBytes);
  });
  // Some processors keep more reads in flight on several streams, and some on one.
  double best = 0;
  for (const int streams : {1, 4}) {
    best = std::max(best, best_rate(pool, pieces, [&](int index, float* sink) {
                      kernels.read_memory(pages.data() + index * kPieceBytes, kPieceBytes, streams,
                                          sink);
                      return static_cast<double>(kPieceBytes);
                    }));
  }
  return best;
}

}  // namespace

DeviceLimits measure_limits(const Kernels& kernels, ThreadPool& pool, const InputFormat& format) {
  constexpr std::array kNames = {"float32", "bfloat16", "int8"};
  const auto operations = [&](const InputFormat& kind) {
    return best_rate(pool, 4 * pool.size(), [&](int /*index*/, float* sink) {
      return kernels.do_arithmetic(kind, kArithmeticRounds, sink);
    });
  };
  return {bandwidth(kernels, pool), operations(format), kNames[static_cast<int>(format.type)],
          operations({InputFormat::Type::Float32})};
}

}  // namespace chaski::backend::cpu
