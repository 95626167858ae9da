#include "checkpoint/gguf/writer.h"

#include <algorithm>
#include <numeric>

#include "base/units.h"
#include "checkpoint/gguf/ggml_types.h"

namespace chaski::checkpoint {
namespace {

constexpr std::uint32_t kVersion = 3;

template <typename T>
void put(std::string& out, const T& value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void put(std::string& out, const std::string& text) {
  put(out, std::uint64_t{text.size()});
  out += text;
}

template <typename T>
constexpr GgufValueType type_of(GgufValueType integer) {
  if (std::is_same_v<T, bool>) return GgufValueType::Bool;
  if (std::is_same_v<T, float>) return GgufValueType::F32;
  return std::is_same_v<T, int> ? integer : GgufValueType::String;
}

template <typename T>
void put_typed(std::string& out, const T& value) {
  put(out, type_of<T>(GgufValueType::U32));
  put(out, value);
}

template <typename T>
void put_typed(std::string& out, const std::vector<T>& items) {
  put(out, GgufValueType::Array);
  put(out, type_of<T>(GgufValueType::I32));
  put(out, std::uint64_t{items.size()});
  for (const T& item : items) put(out, item);
}

}  // namespace

std::string gguf_header(const GgufMetadata& metadata, const std::vector<GgufTensorInfo>& tensors) {
  std::string out(kGgufMagic);
  put(out, kVersion);
  put(out, std::uint64_t{tensors.size()});
  put(out, std::uint64_t{metadata.size()});
  for (const auto& [key, value] : metadata) {
    put(out, key);
    std::visit([&](const auto& held) { put_typed(out, held); }, value);
  }
  std::uint64_t offset = 0;
  for (const auto& [name, type_name, shape] : tensors) {
    const GgmlType& type = *std::ranges::find(ggml_types(), type_name, &GgmlType::name);
    put(out, name);
    put(out, static_cast<std::uint32_t>(shape.size()));
    std::for_each(shape.rbegin(), shape.rend(), [&](std::int64_t extent) { put(out, extent); });
    put(out, type.id);
    put(out, offset);
    const std::uint64_t elements =
        std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies<>());
    offset +=
        round_up<std::uint64_t>(elements / type.block.elements * type.block.bytes, kGgufAlignment);
  }
  return out + gguf_padding(out.size());
}

std::string gguf_padding(std::uint64_t bytes) {
  std::string zeros(-bytes % kGgufAlignment, '\0');
  return zeros;
}

}  // namespace chaski::checkpoint
