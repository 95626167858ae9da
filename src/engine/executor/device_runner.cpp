#include <algorithm>
#include <array>
#include <exception>
#include <mutex>

#include "base/error.h"
#include "base/shared_pool.h"
#include "base/system/host_limits.h"
#include "base/system/pages.h"
#include "decoder/decoder.h"
#include "decoder/open_device.h"
#include "engine/decoding/draft_options.h"
#include "engine/executor/runner.h"
#include "model/cache_layout.h"
#include "model/footprint.h"
#include "parallel/group.h"

namespace chaski::engine {
namespace {

/// The bytes of the adapters' slots, and of the rows between an adapter's two matmuls.
std::uint64_t adapter_bytes(const model::Model& model, const EngineOptions& options,
                            std::uint64_t rows) {
  if (!options.max_loras || !options.max_lora_rank) return 0;
  return *options.max_loras * max_adapter_weights(model.spec, *options.max_lora_rank) *
             size_of(model.dtype) +
         rows * 3 * *options.max_lora_rank * sizeof(float);
}

class DeviceRunner final : public Runner {
 public:
  DeviceRunner(model::Model model, const EngineOptions& options,
               const backend::RankPlacement& placement)
      : model_(std::move(model)),
        device_(decoder::open_device(model_, options, placement)),
        capacity_(capacity_of(model_, options, *device_)),
        locks_pages_(options.mlock),
        group_(placement.group),
        threads_(capacity_.is_gpu ? nullptr : placement.threads) {}

  const DeviceCapacity& capacity() const override { return capacity_; }

  backend::HeldShares load(const Loading& loading) override {
    if (loading.resident_weights) device_->limit_weights(*loading.resident_weights);
    device_->reserve(loading.limits, loading.cache_blocks);
    Progress progress("loading", capacity_.needs.weights);
    decoder_.emplace(model_.spec, model_.weights, *device_,
                     decoder::Workspace::Settings{loading.context, loading.limits.adapters > 0},
                     progress);
    check_unchanged(model_.files);
    const auto has_table = [](const model::LayerSpec& layer) { return layer.ngrams.has_value(); };
    runs_from_files_ =
        loading.resident_weights || std::ranges::any_of(model_.spec.layers, has_table);
    device_->warm_up([&](const backend::Step& step) { decoder_->run(step); });
    if (locks_pages_) lock_pages();
    return device_->held_shares();
  }

  void load_adapter(int slot, const model::Adapter& adapter) override {
    const std::unique_lock turn = take_turn();
    device_->upload_adapter(slot, adapter.matmuls);
  }

  bool is_asynchronous() const override { return device_->is_asynchronous(); }
  void start(const backend::Step& step) override {
    const std::unique_lock turn = take_turn();
    decoder_->run(step);
  }
  backend::StepResult take_result() override {
    backend::StepResult result = device_->sampler().take_result();
    if (runs_from_files_) check_files();
    return result;
  }

  std::uint64_t experts_read() const override { return device_->experts_read(); }

  backend::DeviceLimits measure_limits() override { return device_->measure_limits(); }
  std::uint64_t peak_memory() override { return chaski::peak_memory(); }

 private:
  std::unique_lock<SharedPool> take_turn() const {
    return threads_ ? std::unique_lock(*threads_) : std::unique_lock<SharedPool>();
  }

  /// Ranks on other hosts have their own copies, and the first rank answers for all.
  void check_files() const {
    std::exception_ptr failure;
    try {
      check_unchanged(model_.files);
    } catch (const Error&) {
      failure = std::current_exception();
    }
    const std::array own = {failure ? 1 : 0};
    const bool any_failed = group_ != nullptr && std::ranges::max(group_->gathered<int>(own)) > 0;
    if (failure) std::rethrow_exception(failure);
    if (any_failed)
      fail("another rank's copy of {} was changed, or could not be read, while it was in use",
           model_.path.string());
  }

  const model::Model model_;
  const std::unique_ptr<backend::Device> device_;
  const DeviceCapacity capacity_;
  const bool locks_pages_;
  parallel::Group* const group_;
  const std::shared_ptr<SharedPool> threads_;
  bool runs_from_files_ = false;
  std::optional<decoder::Decoder> decoder_;
};

}  // namespace

backend::BatchLimits sizes_for(const EngineOptions& options, const backend::BatchLimits& defaults) {
  return {options.max_num_batched_tokens.value_or(defaults.rows),
          options.max_num_seqs.value_or(defaults.sequences)};
}

DeviceCapacity capacity_of(const model::Model& model, const EngineOptions& options,
                           const backend::Device& device) {
  const backend::BatchLimits sizes = sizes_for(options, device.default_batch());
  const model::Model held = device.is_asynchronous() ? model::for_card(model) : model;
  const model::Footprint cost = footprint_of(held.spec, held.weights, held.cache_type);
  return {device.description(),
          device.is_asynchronous(),
          sizes,
          {.available = device.available_memory(),
           .weights = cost.weight_bytes,
           .working = device.working_bytes({sizes.rows, options.block_size}) +
                      adapter_bytes(held, options, sizes.rows),
           .cache_per_token = device.cache_bytes_per_token(),
           .can_leave_weights = device.can_leave_weights() && options.mmap && !options.mlock &&
                                options.load_format != "dummy",
           .expert_weights = cost.expert_bytes,
           .state = state_layout_of(held.spec).bytes(
               max_draft_tokens(held.spec, options, device.is_asynchronous()))}};
}

std::unique_ptr<Runner> open_device_runner(model::Model model, const EngineOptions& options,
                                           const backend::RankPlacement& placement) {
  return std::make_unique<DeviceRunner>(std::move(model), options, placement);
}

}  // namespace chaski::engine
