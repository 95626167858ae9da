#include "support/checkpoint_writers.h"

#include <algorithm>
#include <type_traits>

#include <fmt/ranges.h>

#include "base/units.h"
#include "checkpoint/gguf/ggml_types.h"

namespace chaski::testing {
namespace {

constexpr std::uint32_t kGgufVersion = 3;
constexpr std::uint32_t kGgufArray = 9;

template <typename T>
constexpr std::uint32_t gguf_value_type() {
  if (std::is_same_v<T, std::uint16_t>) return 2;
  if (std::is_same_v<T, std::uint32_t>) return 4;
  if (std::is_same_v<T, std::int32_t>) return 5;
  if (std::is_same_v<T, float>) return 6;
  if (std::is_same_v<T, bool>) return 7;
  if (std::is_same_v<T, std::string>) return 8;
  if (std::is_same_v<T, std::uint64_t>) return 10;
  if (std::is_same_v<T, std::int64_t>) return 11;
  if (std::is_same_v<T, double>) return 12;
  return kGgufArray;
}

template <typename T>
void append(std::string& file, const T& number) {
  file.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void append(std::string& file, const std::string& text) {
  append<std::uint64_t>(file, text.size());
  file += text;
}

template <typename T>
void append(std::string& file, const std::vector<T>& items) {
  append(file, gguf_value_type<T>());
  append<std::uint64_t>(file, items.size());
  for (const T& item : items) append(file, item);
}

std::uint32_t ggml_type_id(const std::string& name) {
  const auto types = checkpoint::ggml_types();
  const auto type = std::ranges::find(types, name, &checkpoint::GgmlType::name);
  return type == types.end() ? std::stoul(name) : type->id;
}

std::size_t alignment_of(const GgufMetadata& metadata) {
  const auto entry = metadata.find("general.alignment");
  const auto* given =
      entry == metadata.end() ? nullptr : std::get_if<std::uint32_t>(&entry->second);
  return given == nullptr ? 32 : *given;
}

}  // namespace

std::string safetensors_bytes(const std::vector<StoredTensor>& tensors) {
  std::string header = R"({"__metadata__":{"format":"pt"})";
  std::string data;
  for (const auto& [name, type, shape, bytes] : tensors) {
    header += fmt::format(R"(,"{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", name,
                          type, fmt::join(shape, ","), data.size(), data.size() + bytes.size());
    data += bytes;
  }
  return safetensors_bytes(header + "}", data);
}

std::string safetensors_bytes(const std::string& header, const std::string& data) {
  std::string file;
  append(file, header);
  return file + data;
}

std::string gguf_bytes(const GgufMetadata& metadata, const std::vector<StoredTensor>& tensors) {
  std::string file = "GGUF";
  append(file, kGgufVersion);
  append<std::uint64_t>(file, tensors.size());
  append<std::uint64_t>(file, metadata.size());
  for (const auto& [key, value] : metadata) {
    append(file, key);
    std::visit(
        [&]<typename T>(const T& held) {
          append(file, gguf_value_type<T>());
          append(file, held);
        },
        value);
  }

  const std::size_t alignment = alignment_of(metadata);
  std::string data;
  for (const auto& [name, type, shape, bytes] : tensors) {
    data.resize(round_up(data.size(), alignment));
    append(file, name);
    append<std::uint32_t>(file, shape.size());
    std::for_each(shape.rbegin(), shape.rend(), [&](std::int64_t extent) { append(file, extent); });
    append(file, ggml_type_id(type));
    append<std::uint64_t>(file, data.size());
    data += bytes;
  }
  if (!tensors.empty()) file.resize(round_up(file.size(), alignment));
  return file + data;
}

}  // namespace chaski::testing
