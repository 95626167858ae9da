#pragma once

#include <memory>

#include "backend/backend.h"

namespace chaski::backend::cpu {

std::unique_ptr<Backend> open_backend(const model::Model& model, const EngineOptions& options);

}  // namespace chaski::backend::cpu
