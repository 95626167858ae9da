#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

// The bytes of small checkpoint files, for ScratchFolder::write. Nothing is validated, so bad files
// can be made too. Link `checkpoint_writers`.
namespace chaski::testing {

struct StoredTensor {
  std::string name;
  std::string type;                 ///< such as "F32" or "Q4_K"; for GGUF also a type's number
  std::vector<std::int64_t> shape;  ///< outermost first
  std::string bytes;
};

template <typename T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

using GgufValue = std::variant<bool, std::uint16_t, std::int32_t, std::uint32_t, std::int64_t,
                               std::uint64_t, float, double, std::string, std::vector<std::int32_t>,
                               std::vector<float>, std::vector<std::string>>;
using GgufMetadata = std::map<std::string, GgufValue>;

std::string safetensors_bytes(const std::vector<StoredTensor>& tensors);

/// A file with any header.
std::string safetensors_bytes(const std::string& header, const std::string& data);

/// Version 3. Tensors are aligned to "general.alignment" if that is a std::uint32_t.
std::string gguf_bytes(const GgufMetadata& metadata, const std::vector<StoredTensor>& tensors = {});

}  // namespace chaski::testing
