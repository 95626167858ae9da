#include "plan/hardware.h"

#include "backend/cuda/runtime/budget.h"
#include "base/system/host_limits.h"
#include "decoder/open_device.h"
#include "decoder/workload.h"
#include "engine/decoding/draft_options.h"
#include "engine/executor/runner.h"
#include "model/footprint.h"

namespace chaski::plan {
namespace {

// Not all of a card's memory is free once a process has opened it.
constexpr std::uint64_t kDriverBytes = 1 << 30;
// A tokenizer's tables, and what the allocator keeps from reading its file.
constexpr std::uint64_t kBytesPerSpelling = 400;

DeviceProfile on_card(const Device& device, const model::Model& share,
                      const EngineOptions& options) {
  constexpr int kAmpere = 80, kHopper = 90;
  const backend::cuda::Budget budget(
      {device.name, device.multiprocessors, device.fp8 ? kHopper : kAmpere},
      decoder::workload_of(share, false));
  const backend::BatchLimits sizes = engine::sizes_for(options, budget.default_batch());
  const std::uint64_t working = budget.working_bytes(sizes.rows);
  const bool in_fp8 = budget.matmul_needs().fp8_columns > 0;
  Peaks peaks{device.bandwidth,
              in_fp8 ? device.fp8 : device.fp16,
              device.fp16,
              device.fp16,
              share.spec.ranks <= device.linked_cards ? device.link : device.outer_link,
              in_fp8 ? "fp8" : "float16"};
  return {
      .description = device.name,
      .sizes = sizes,
      .needs = {.available = device.memory - std::min(device.memory, kDriverBytes),
                .weights = footprint_of(share.spec, share.weights, share.cache_type).weight_bytes,
                .working = working,
                .cache_per_token = budget.cache_bytes_per_token(),
                .state = budget.workload().state.bytes(
                    engine::max_draft_tokens(share.spec, options, true))},
      .runtime_bytes = kDriverBytes,
      .touched_bytes = [working](int /*rows*/, int /*outputs*/) { return working; },
      .peaks = [peaks = std::move(peaks)] { return peaks; },
      .obstacle = backend::cuda::obstacle_for(budget.workload())};
}

DeviceProfile on_this_machine(const model::Model& share, const EngineOptions& options) {
  // Taken once, before measuring the bandwidth adds to it.
  static const std::uint64_t program_bytes = peak_memory();
  const std::shared_ptr<backend::Device> device = decoder::open_device(share, options);
  engine::DeviceCapacity capacity = engine::capacity_of(share, options, *device);
  capacity.needs.can_leave_weights = false;
  const std::uint64_t tokenizer_bytes =
      share.path.empty() ? 0 : kBytesPerSpelling * share.spec.vocabulary;
  const auto measure = [device] {
    const auto [bytes, matmuls, arithmetic, attention] = device->measure_limits();
    const double head = arithmetic == "fp8" ? attention : matmuls;
    return Peaks{bytes, matmuls, head, attention, std::nullopt, arithmetic};
  };
  return {.description = capacity.description,
          .is_cpu = !capacity.is_gpu,
          .sizes = capacity.sizes,
          .needs = capacity.needs,
          .runtime_bytes = capacity.is_gpu ? kDriverBytes : program_bytes + tokenizer_bytes,
          .touched_bytes =
              [device, block = options.block_size](int rows, int outputs) {
                return device->touched_bytes({rows, block}, outputs);
              },
          .peaks = measure};
}

}  // namespace

DeviceProfile profile_on(const Device& device, const model::Model& share,
                         const EngineOptions& options) {
  return device.is_local() ? on_this_machine(share, options)
                           : on_card(device, for_card(share), options);
}

}  // namespace chaski::plan
