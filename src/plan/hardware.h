#pragma once

#include <functional>

#include "backend/device.h"
#include "engine/memory_plan.h"
#include "model/model.h"
#include "plan/devices.h"

namespace chaski::plan {

/// The best that one card does for one model, a second. An absent rate is unknown.
struct Peaks {
  std::optional<double> bytes, matmuls, head, attention, link;
  std::string arithmetic;  ///< of the matmuls; "fp8" and "int8" have efficiencies of their own
};

/// What the engine would find on a card, for one rank's share of a model.
struct DeviceProfile {
  std::string description;
  bool is_cpu = false;
  backend::BatchLimits sizes;
  engine::MemoryNeeds needs;
  std::uint64_t runtime_bytes;  ///< of a GPU's driver, or of the program in the host's memory
  /// Of the working memory, what a step with so many rows and outputs really takes.
  std::function<std::uint64_t(int rows, int outputs)> touched_bytes;
  /// For this machine, it takes a moment.
  std::function<Peaks()> peaks;
  std::string obstacle;  ///< why chaski does not run the model on a card, or empty
};

DeviceProfile profile_on(const Device& device, const model::Model& share,
                         const EngineOptions& options);

}  // namespace chaski::plan
