#pragma once

#include <filesystem>

#include "checkpoint/container.h"

namespace chaski::checkpoint {

/// The tensors of a dict that `torch.save` wrote, as a zip archive or in the form before that.
Tensors read_pytorch(const std::filesystem::path& path);

}  // namespace chaski::checkpoint
