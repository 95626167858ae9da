#pragma once

#include <memory>

#include "backend/backend.h"

namespace chaski::backend::cpu {

Device describe_device();

std::unique_ptr<Backend> open_backend(const model::Model& model, const EngineOptions& options,
                                      const RankPlacement& placement);

}  // namespace chaski::backend::cpu
