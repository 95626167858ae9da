#pragma once

#include <filesystem>

#include "checkpoint/container.h"
#include "checkpoint/layout.h"

namespace chaski::checkpoint {

/// The tensors of one file or, given an index, of the shards that it names.
Tensors read_safetensors(const std::filesystem::path& path);

/// The shards that an index names, sorted.
FileNames indexed_shards(const std::filesystem::path& index);

}  // namespace chaski::checkpoint
