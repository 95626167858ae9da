#pragma once

#include <memory>
#include <optional>
#include <string>

#include "backend/device.h"
#include "engine/memory_plan.h"
#include "model/lora/adapter.h"
#include "model/model.h"

namespace chaski::engine {

/// What a runner can do, as known before it loads.
struct DeviceCapacity {
  std::string description;
  bool is_gpu;
  backend::BatchLimits sizes;
  MemoryNeeds needs;
};

/// The user's, or else the device's.
backend::BatchLimits sizes_for(const EngineOptions& options, const backend::BatchLimits& defaults);

DeviceCapacity capacity_of(const model::Model& model, const EngineOptions& options,
                           const backend::Device& device);

struct Loading {
  backend::StepLimits limits;
  int context;
  int cache_blocks;
  std::optional<std::uint64_t> resident_weights;  ///< if the rest stay in their files
};

/// Runs a model's steps, on a device of this process or on ranks.
class Runner {
 public:
  virtual ~Runner() = default;

  virtual const DeviceCapacity& capacity() const = 0;
  virtual backend::HeldShares load(const Loading& loading) = 0;
  /// For the steps that start from now on.
  virtual void load_adapter(int slot, const model::Adapter& adapter) = 0;

  /// Whether it works on while the next step is prepared.
  virtual bool is_asynchronous() const = 0;
  virtual void start(const backend::Step& step) = 0;
  /// Waits for the oldest step whose result has not been taken.
  virtual backend::StepResult take_result() = 0;
  /// See Device::experts_read. It counts the steps whose results have been taken.
  virtual std::uint64_t experts_read() const = 0;

  /// Empty unless a rank is gone. Any thread may ask.
  virtual std::string loss() const { return ""; }

  /// Of all its devices together.
  virtual backend::DeviceLimits measure_limits() = 0;
  /// Of its largest process.
  virtual std::uint64_t peak_memory() = 0;
};

/// Starts or joins the ranks that `options` ask for, if they ask for any and none run yet.
void prepare_ranks(const model::Model& model, const EngineOptions& options);

/// A runner on this process's CPU takes turns on `threads`, unless that is null.
std::unique_ptr<Runner> open_runner(const model::Model& model, const EngineOptions& options,
                                    std::shared_ptr<SharedPool> threads = nullptr);

/// The one in this process, for a whole model or for a rank's share.
std::unique_ptr<Runner> open_device_runner(model::Model model, const EngineOptions& options,
                                           const backend::RankPlacement& placement = {});

}  // namespace chaski::engine
