#pragma once

#include <filesystem>
#include <vector>

#include "model/loading/tensor_finder.h"
#include "model/loading/tensor_names.h"
#include "model/spec.h"

// Fixed scales for an 8-bit KV cache.
namespace chaski::model {

/// The checkpoint's, if they were made for a cache of `type`.
std::vector<ops::CacheScales> find_cache_scales(const ModelSpec& spec, const TensorNames& names,
                                                ops::CacheType type, TensorFinder& tensors);

/// vLLM's `--quantization-param-path` file. An int8 cache gets the range that it gives FP8.
std::vector<ops::CacheScales> read_cache_scales(const std::filesystem::path& path,
                                                const ModelSpec& spec, ops::CacheType type);

}  // namespace chaski::model
