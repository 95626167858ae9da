// Times our matmuls beside cuBLASLt's, which for quantised weights includes unpacking them. That
// decides FewTokenMatmul::kMaxRows and TileMatmul::kMaxRows.
// usage: cuda_product_benchmark [OUTPUTSxINPUTS...]
#include <algorithm>
#include <vector>

#include <fmt/format.h>

#include "backend/cuda/limits.h"
#include "backend/cuda/matmul/loader.h"
#include "backend/cuda/runtime/open_gpu.h"
#include "base/error.h"
#include "base/log.h"
#include "base/system/host_limits.h"
#include "model/loading/recipes.h"

namespace chaski::backend::cuda {
namespace {

constexpr int kCopies = 8;  // so that the weights come from memory, not from the cache
constexpr FloatType kType = FloatType::BF16;
constexpr int kMaxRows = 2 * TileMatmul::kMaxRows;

double microseconds(Gpu& gpu, const std::function<void(int copy)>& multiply) {
  multiply(0);
  const std::unique_ptr<Graph> graph = gpu.capture([&] {
    for (int copy = 0; copy < kCopies; ++copy) multiply(copy);
  });
  if (!graph) fail("a graph could not be captured");
  return 1e6 * best_seconds(gpu, [&] { graph->launch(); }) / kCopies;
}

void compare(Gpu& gpu, const quant::Format& format, int outputs, int inputs) {
  outputs = padded(outputs);
  Progress progress("loading", 0);
  const auto matrix =
      Loader(gpu, usable_cores())
          .load({{quant::random_rows(kCopies * outputs, inputs, format, 1)}}, kType, progress);
  const auto* floats = std::get_if<Rows>(&matrix->parts[0].weights);
  const auto* tiles = std::get_if<Tiles>(&matrix->parts[0].weights);
  const DeviceRows in(gpu, kMaxRows, inputs, kType);
  const DeviceRows out(gpu, kMaxRows, outputs, kType);
  const DeviceRows panel(gpu, outputs, inputs, kType);
  const SplitSums split_sums(gpu);
  gpu.launch(DrawWeights{kMaxRows, inputs, {2}, in.rows});

  for (int rows = 1; rows <= (tiles != nullptr ? kMaxRows : FewTokenMatmul::kMaxRows); rows *= 2) {
    const auto dense = [&](int copy) {
      return DenseMatmul{rows, in.rows,
                         tiles != nullptr ? panel.rows : floats->from(copy * outputs), out.rows,
                         false};
    };
    const double ours = microseconds(gpu, [&](int copy) {
      if (tiles == nullptr) return gpu.launch(FewTokenMatmul{dense(copy)});
      gpu.launch(TileMatmul{rows,
                            outputs,
                            in.rows,
                            out.rows,
                            false,
                            tiles->from(copy * outputs),
                            {},
                            {},
                            split_sums.splitting});
    });
    const double theirs = microseconds(gpu, [&](int copy) {
      if (tiles != nullptr) gpu.launch(Unpack{outputs, tiles->from(copy * outputs), panel.rows});
      gpu.multiply(dense(copy), 0);
    });
    const double kilobytes = 1e-3 * outputs * packed_row_bytes(format.encoding, inputs);
    fmt::print("| {} × {} | {} | {} | {:.0f} | {:.1f} | {:.1f} |\n", outputs, inputs, format.name,
               rows, kilobytes / ours, ours, theirs);
  }
}

void compare(Gpu& gpu, int outputs, int inputs) {
  for (const char* name : {"BF16", "Q4_K", "Q6_K"})
    compare(gpu, *quant::find_format(name), outputs, inputs);
  for (const char* name : {"w4a16", "w8a16"})
    compare(gpu, *model::load_time_format(name, inputs), outputs, inputs);
}

}  // namespace
}  // namespace chaski::backend::cuda

int main(int count, char** words) try {
  std::vector<std::string> sizes(words + 1, words + count);
  if (sizes.empty()) sizes = {"6144x4096", "4096x4096", "14336x4096", "4096x14336", "128256x4096"};
  chaski::set_quiet(true);
  const auto gpu = chaski::backend::cuda::open_gpu();
  fmt::print(
      "| Weights | Format | Tokens | chaski, GB/s | chaski, µs | cuBLASLt, µs |\n"
      "|---|---|---|---|---|---|\n");
  for (const std::string& size : sizes)
    chaski::backend::cuda::compare(*gpu, std::stoi(size),
                                   std::stoi(size.substr(size.find('x') + 1)));
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
