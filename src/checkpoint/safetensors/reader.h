#pragma once

#include <filesystem>

#include "checkpoint/container.h"

namespace chaski::checkpoint {

Tensors read_safetensors(const std::filesystem::path& path);

}  // namespace chaski::checkpoint
