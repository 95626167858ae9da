#pragma once

#include "backend/backend.h"
#include "backend/cuda/runtime/gpu.h"

namespace chaski::backend::cuda {

/// Refuses a model that this back end cannot run.
std::unique_ptr<Backend> open_backend(std::unique_ptr<Gpu> gpu, const model::Model& model,
                                      const EngineOptions& options, parallel::Group* group);

}  // namespace chaski::backend::cuda
