#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace chaski::checkpoint {

using GgufValue = std::variant<bool, int, float, std::string, std::vector<int>, std::vector<float>,
                               std::vector<std::string>>;
/// A lone int is written unsigned, as llama.cpp wants its counts.
using GgufMetadata = std::vector<std::pair<std::string, GgufValue>>;

struct GgufTensorInfo {
  std::string name;
  std::string type;
  std::vector<std::int64_t> shape;  ///< outermost first
};

/// A file is this, and then each tensor's bytes followed by their `gguf_padding`.
std::string gguf_header(const GgufMetadata& metadata, const std::vector<GgufTensorInfo>& tensors);

std::string gguf_padding(std::uint64_t bytes);

}  // namespace chaski::checkpoint
