// Times the matrix matmuls alone, for each format and some token counts:
//
//   product_benchmark [ISA [FORMAT...]]

#include <algorithm>
#include <memory>
#include <vector>

#include "backend/cpu/limits.h"
#include "backend/cpu/matmul/dispatcher.h"
#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "base/system/host_limits.h"

namespace chaski::backend::cpu {
namespace {

constexpr int kMaxTokens = 512;
constexpr std::size_t kWeightBytes = 256 << 20;  // so that no cache keeps them
constexpr double kSecondsEach = 0.4;

void time_format(const Kernels& kernels, ThreadPool& pool, const quant::Format& format, int rows,
                 int columns) {
  Progress progress("packing", 1);
  const std::size_t bytes = rows * quant::packed_row_bytes(format.encoding, columns);
  std::vector<std::unique_ptr<PackedMatrix>> copies(kWeightBytes / bytes);
  const ops::LinearWeights linear{{quant::random_rows(rows, columns, format, 0)}};
  for (auto& copy : copies)
    copy = std::make_unique<PackedMatrix>(linear, Packer{kernels, pool}, progress);
  FloatRows inputs(kMaxTokens, columns);
  FloatRows outputs(kMaxTokens, rows);
  for (int token = 0; token < kMaxTokens; ++token) {
    for (int i = 0; i < columns; ++i) inputs.row(token)[i] = random_fraction(token, i) - 0.5;
  }

  MatmulDispatcher dispatcher(kernels, pool, FloatType::F16, kMaxTokens, columns);
  fmt::print("{:8} {:4} x {:4}", format.name, rows, columns);
  std::size_t turn = 0;
  for (const int tokens : {1, 2, 4, 8, 16, 64, kMaxTokens}) {
    std::vector<double> times;
    for (const Stopwatch total; total.seconds() < kSecondsEach;) {
      const Stopwatch one;
      dispatcher.multiply({inputs, 0, tokens}, *copies[turn++ % copies.size()],
                          MatmulDispatcher::Write::Replace, outputs);
      times.push_back(one.seconds());
    }
    // Other work on the machine only ever adds time.
    std::ranges::sort(times);
    const double seconds = times[times.size() / 4];
    if (tokens == 1) fmt::print(" {:5.1f} GB/s; Gop/s:", copies[0]->held_bytes() / seconds / 1e9);
    fmt::print(" {:4.0f} at {},", 2e-9 * tokens * rows * columns / seconds, tokens);
  }
  fmt::print("\n");
}

void time_formats(std::string_view isa, const std::vector<std::string_view>& names) {
  set_quiet(true);
  const Kernels& kernels = choose_kernels(isa);
  ThreadPool pool(usable_cores());
  const DeviceLimits limits =
      measure_limits(kernels, pool, {.type = InputFormat::Type::Int8, .narrow = true});
  fmt::print("{} on {} threads reads {:.1f} GB/s and does {:.0f} Gop/s in int8\n", kernels.name,
             pool.size(), limits.bytes_per_second / 1e9, limits.operations_per_second / 1e9);
  for (const quant::Format& format : quant::formats()) {
    if (!names.empty() && std::ranges::count(names, format.name) == 0) continue;
    time_format(kernels, pool, format, 8192, 2048);
    time_format(kernels, pool, format, 2048, 8192);
  }
}

}  // namespace
}  // namespace chaski::backend::cpu

int main(int argc, char** argv) try {
  chaski::backend::cpu::time_formats(argc > 1 ? argv[1] : "auto",
                                     {argv + std::min(argc, 2), argv + argc});
} catch (const std::exception& error) {
  chaski::write_log_line("error: ", error.what());
  return 1;
}
