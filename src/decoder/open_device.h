#pragma once

#include <memory>

#include "backend/device.h"
#include "chaski/options.h"
#include "model/model.h"

namespace chaski::decoder {

/// The device that `options` ask for. `--device auto` takes a card if CUDA can run the model, and
/// the card's kernels agree with the CPU's. Adapters can be used if `options.max_loras` is set.
std::unique_ptr<backend::Device> open_device(const model::Model& model,
                                             const EngineOptions& options,
                                             const backend::RankPlacement& placement = {});

}  // namespace chaski::decoder
