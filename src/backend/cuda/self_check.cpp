#include "backend/cuda/self_check.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "backend/check/probes.h"
#include "backend/cpu/device.h"
#include "backend/cuda/device.h"
#include "base/error.h"

namespace chaski::backend::cuda {
namespace {

/// Lends a card, and notes the names of the kernels that it is given.
class TracingGpu final : public Gpu {
 public:
  TracingGpu(Gpu& gpu, std::vector<std::string>& kernels) : gpu_(gpu), kernels_(kernels) {}

  void launch(const Operation& operation) override {
    note(kernel_name(operation));
    gpu_.launch(operation);
  }
  void multiply(const DenseMatmul& matmul, int algorithm) override {
    note(std::string(kLibraryMatmul));
    gpu_.multiply(matmul, algorithm);
  }

  const Card& card() const override { return gpu_.card(); }
  std::uint64_t free_memory() const override { return gpu_.free_memory(); }
  Memory allocate(std::size_t bytes) override { return gpu_.allocate(bytes); }
  Memory allocate_pinned(std::size_t bytes) override { return gpu_.allocate_pinned(bytes); }
  void join(parallel::Group& group) override { gpu_.join(group); }
  void clear(std::byte* target, std::size_t bytes) override { gpu_.clear(target, bytes); }
  void copy(void* target, const void* source, std::size_t bytes) override {
    gpu_.copy(target, source, bytes);
  }
  std::unique_ptr<Marker> mark() override { return gpu_.mark(); }
  int count_algorithms(const DenseMatmul& matmul) override { return gpu_.count_algorithms(matmul); }
  int resident_blocks(const Operation& operation) override {
    return gpu_.resident_blocks(operation);
  }
  std::unique_ptr<Graph> capture(const std::function<void()>& work) override {
    return gpu_.capture(work);
  }

 private:
  void note(std::string name) {
    if (std::ranges::count(kernels_, name) == 0) kernels_.push_back(std::move(name));
  }

  Gpu& gpu_;
  std::vector<std::string>& kernels_;
};

/// NaN never agrees.
bool agree(const Probes::Result& result, const Probes::Result& expected) {
  for (std::size_t first = 0; first < expected.values.size(); first += expected.columns) {
    double error = 0, length = 0;
    for (std::size_t i = first; i < first + expected.columns; ++i) {
      const double wanted = expected.values[i], difference = result.values[i] - wanted;
      error += difference * difference;
      length += wanted * wanted;
    }
    if (!(std::sqrt(error) <= expected.tolerance * std::sqrt(length))) return false;
  }
  return true;
}

}  // namespace

void check_kernels(Gpu& gpu, const Workload& workload, bool takes_adapters) {
  const Probes probes(workload, takes_adapters);
  const EngineOptions options{.threads = 1, .enforce_eager = true};
  Workload exact = probes.workload();
  exact.dtype = FloatType::F32;
  std::vector<Probes::Result> expected;
  Trial on_cpu(cpu::open_device(std::move(exact), options), Probes::kLimits, Probes::kCacheBlocks);
  probes.run(on_cpu, [&](Probes::Result result) { expected.push_back(std::move(result)); });

  std::vector<std::string> kernels;  // since the last result
  auto next = expected.begin();
  const auto refuse = [&](std::string_view what) {
    fail("{} failed its start-up check: {} {} (kernel{}: {})", gpu.card().name, next->operation,
         what, kernels.size() == 1 ? "" : "s", fmt::join(kernels, ", "));
  };
  try {
    Trial on_card(
        open_device(std::make_unique<TracingGpu>(gpu, kernels), probes.workload(), options),
        Probes::kLimits, Probes::kCacheBlocks);
    probes.run(on_card, [&](const Probes::Result& result) {
      if (!agree(result, *next)) refuse("differs from the CPU's");
      kernels.clear();
      ++next;
    });
  } catch (const DeviceError& error) {
    refuse(fmt::format("ended in an error, {}", error.what()));
  }
}

}  // namespace chaski::backend::cuda
