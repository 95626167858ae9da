#pragma once

#include <filesystem>

#include "checkpoint/checkpoint.h"
#include "checkpoint/layout.h"

namespace chaski::checkpoint {

/// The tensors of a safetensors or PyTorch file or, given an index, of the shards that it names.
Tensors read_weights(const std::filesystem::path& path);

/// The shards that an index names for the language model, sorted.
FileNames indexed_shards(const std::filesystem::path& index);

}  // namespace chaski::checkpoint
