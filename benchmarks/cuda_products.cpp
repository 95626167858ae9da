// Times our few-token product beside cuBLASLt's, which decides FewTokenProduct::kMostRows.
// usage: cuda_product_benchmark [OUTPUTSxINPUTS...]
#include <algorithm>
#include <vector>

#include <fmt/format.h>

#include "backend/cuda/device_memory.h"
#include "backend/cuda/open_gpu.h"

namespace chaski::backend::cuda {
namespace {

constexpr int kCopies = 8;  // so that the weights come from memory, not from the cache
constexpr FloatType kType = FloatType::BF16;

double best_seconds(Gpu& gpu, const std::function<void(int copy)>& multiply) {
  multiply(0);
  gpu.begin_capture();
  for (int copy = 0; copy < kCopies; ++copy) multiply(copy);
  const std::unique_ptr<Graph> graph = gpu.end_capture();
  double best = 1e9;
  for (int trial = 0; trial < 5; ++trial) {
    const std::unique_ptr<Marker> start = gpu.mark();
    graph->launch();
    best = std::min(best, gpu.mark()->seconds_since(*start) / kCopies);
  }
  return best;
}

void compare(Gpu& gpu, int outputs, int inputs) {
  const DeviceRows weights(gpu, kCopies * padded(outputs), inputs, kType);
  const DeviceRows in(gpu, FewTokenProduct::kMostRows, inputs, kType);
  const DeviceRows out(gpu, FewTokenProduct::kMostRows, outputs, kType);
  gpu.launch(DrawWeights{kCopies * padded(outputs), inputs, 1, weights.rows});
  gpu.launch(DrawWeights{FewTokenProduct::kMostRows, inputs, 2, in.rows});
  for (int rows = 1; rows <= FewTokenProduct::kMostRows; rows *= 2) {
    const auto product = [&](int copy) {
      return DenseProduct{rows, in.rows, weights.rows.from(copy * padded(outputs)), out.rows,
                          false};
    };
    const double ours =
        best_seconds(gpu, [&](int copy) { gpu.launch(FewTokenProduct{product(copy)}); });
    const double theirs = best_seconds(gpu, [&](int copy) { gpu.multiply(product(copy), 0); });
    const double gigabytes = 1e-9 * size_of(kType) * outputs * inputs;
    fmt::print("| {} × {} | {} | {:.0f} | {:.0f} |\n", outputs, inputs, rows, gigabytes / ours,
               gigabytes / theirs);
  }
}

}  // namespace
}  // namespace chaski::backend::cuda

int main(int count, char** words) try {
  std::vector<std::string> sizes(words + 1, words + count);
  if (sizes.empty()) sizes = {"6144x4096", "4096x4096", "14336x4096", "4096x14336", "128256x4096"};
  const auto gpu = chaski::backend::cuda::open_gpu();
  fmt::print("| Weights | Tokens | chaski, GB/s | cuBLASLt, GB/s |\n|---|---|---|---|\n");
  for (const std::string& size : sizes)
    chaski::backend::cuda::compare(*gpu, std::stoi(size),
                                   std::stoi(size.substr(size.find('x') + 1)));
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
