#include "checkpoint/gguf/reader.h"

#include <algorithm>
#include <bit>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_text.h"
#include "base/numbers.h"
#include "base/units.h"
#include "checkpoint/gguf/ggml_types.h"

namespace chaski::checkpoint {
namespace {

using ValueType = GgufValueType;

constexpr std::uint32_t kMaxDimensions = 4;
constexpr int kMaxArrayDepth = 8;

// A wrong count can still fit inside a large file, so what the header may allocate is bounded too.
// The largest vocabularies come to about a million values and 15 MiB.
constexpr std::uint64_t kMaxValues = std::uint64_t{1} << 23;
constexpr std::uint64_t kMaxHeaderBytes = std::uint64_t{1} << 28;

std::string as_utf8(std::string_view bytes) {
  const std::string quoted = json_text(bytes);
  return parse_json(quoted, "a GGUF string").get<std::string>();
}

class HeaderReader {
 public:
  explicit HeaderReader(const MappedFile& file) : file_(file) {}

  const MappedFile& file() const { return file_; }
  std::uint64_t position() const { return position_; }

  std::string_view bytes(std::uint64_t size) {
    const std::string_view taken = text_of(slice(file_, position_, 0, size, "its header"));
    position_ += size;
    if (position_ > kMaxHeaderBytes) fail_damaged(file_, "its header is impossibly long");
    return taken;
  }

  template <typename T>
  T number() {
    return load_unaligned<T>(bytes(sizeof(T)).data());
  }

  std::string_view string() { return bytes(number<std::uint64_t>()); }

  /// How many items follow, each of which takes at least a byte.
  std::uint64_t count() {
    const auto items = number<std::uint64_t>();
    slice(file_, position_, 0, items, "its header");
    if (items > values_left_) fail_damaged(file_, "its header has impossibly many values");
    values_left_ -= items;
    return items;
  }

 private:
  const MappedFile& file_;
  std::uint64_t position_ = 0;
  std::uint64_t values_left_ = kMaxValues;
};

void check_signature(HeaderReader& reader) {
  const std::string path = reader.file().path().string();
  if (!kGgufMagic.starts_with(text_of(reader.file().bytes()).substr(0, kGgufMagic.size()))) {
    fail("{} is not a GGUF file; give a GGUF file or a folder with config.json and safetensors",
         path);
  }
  reader.bytes(kGgufMagic.size());
  const auto version = reader.number<std::uint32_t>();
  if (version == 0x02000000 || version == 0x03000000) {
    fail("{} is a big-endian GGUF file; use a little-endian one", path);
  }
  if (version != 2 && version != 3) {
    fail("{} has GGUF version {}; convert the model again to version 2 or 3", path, version);
  }
}

Json read_value(HeaderReader& reader, ValueType type, int depth);

Json read_array(HeaderReader& reader, int depth) {
  if (depth > kMaxArrayDepth) fail_damaged(reader.file(), "its metadata nests arrays too deeply");
  const auto type = reader.number<ValueType>();
  Json::array_t items;
  for (std::uint64_t left = reader.count(); left > 0; --left) {
    items.push_back(read_value(reader, type, depth));
  }
  return items;
}

Json read_value(HeaderReader& reader, ValueType type, int depth) {
  switch (type) {
    case ValueType::U8:
      return reader.number<std::uint8_t>();
    case ValueType::I8:
      return reader.number<std::int8_t>();
    case ValueType::U16:
      return reader.number<std::uint16_t>();
    case ValueType::I16:
      return reader.number<std::int16_t>();
    case ValueType::U32:
      return reader.number<std::uint32_t>();
    case ValueType::I32:
      return reader.number<std::int32_t>();
    case ValueType::U64:
      return reader.number<std::uint64_t>();
    case ValueType::I64:
      return reader.number<std::int64_t>();
    case ValueType::F32:
      return reader.number<float>();
    case ValueType::F64:
      return reader.number<double>();
    case ValueType::Bool:
      return reader.number<std::uint8_t>() != 0;
    case ValueType::String:
      return depth == 0 ? as_utf8(reader.string()) : std::string(reader.string());
    case ValueType::Array:
      return read_array(reader, depth + 1);
  }
  fail_damaged(reader.file(), fmt::format("its metadata has a value of unknown type {}",
                                          static_cast<std::uint32_t>(type)));
}

Json read_metadata(HeaderReader& reader) {
  Json::object_t metadata;
  for (std::uint64_t left = reader.count(); left > 0; --left) {
    const std::string key = as_utf8(reader.string());
    if (!metadata.emplace(key, read_value(reader, reader.number<ValueType>(), 0)).second) {
      fail_damaged(reader.file(), fmt::format("the key \"{:.100}\" appears twice", key));
    }
  }
  return metadata;
}

struct TensorEntry {
  std::string name;
  Tensor tensor;
  std::uint64_t offset;  ///< from the start of the data
  std::uint64_t size;
};

TensorEntry read_tensor_entry(HeaderReader& reader, const std::shared_ptr<const MappedFile>& file) {
  TensorEntry entry{.name = as_utf8(reader.string()), .tensor = {.file = file}};
  const auto dimensions = reader.number<std::uint32_t>();
  if (dimensions > kMaxDimensions) {
    fail_damaged(*file, fmt::format("tensor {:.100} has {} dimensions", entry.name, dimensions));
  }
  entry.tensor.shape.resize(dimensions);
  for (std::int64_t& extent : entry.tensor.shape) extent = reader.number<std::int64_t>();
  std::ranges::reverse(entry.tensor.shape);

  const auto id = reader.number<std::uint32_t>();
  const auto type = std::ranges::find(ggml_types(), id, &GgmlType::id);
  const bool known = type != ggml_types().end();
  entry.tensor.type = known ? std::string(type->name) : fmt::format("ggml type {}", id);
  entry.size =
      stored_size(entry.name, entry.tensor, known ? std::optional(type->block) : std::nullopt);
  entry.offset = reader.number<std::uint64_t>();
  return entry;
}

std::uint64_t alignment_of(const MappedFile& file, const Json& metadata) {
  const int alignment =
      Fields(metadata, file.path().string()).get("general.alignment", kGgufAlignment);
  if (alignment <= 0 || !std::has_single_bit(static_cast<unsigned>(alignment))) {
    fail_damaged(file, fmt::format("general.alignment is {}, not a power of two", alignment));
  }
  return alignment;
}

}  // namespace

GgufFile read_gguf(const std::filesystem::path& path, Need need) {
  const auto file = map_checkpoint_file(path);
  HeaderReader reader(*file);
  check_signature(reader);
  const std::uint64_t tensor_count = reader.count();
  GgufFile result{.metadata = std::make_shared<const Json>(read_metadata(reader))};
  if (need != Need::Weights) return result;

  std::vector<TensorEntry> entries;
  while (entries.size() < tensor_count) entries.push_back(read_tensor_entry(reader, file));
  const std::uint64_t alignment = alignment_of(*file, *result.metadata);
  const std::uint64_t data_start = round_up(reader.position(), alignment);
  for (auto& [name, tensor, offset, size] : entries) {
    if (offset % alignment != 0) fail_damaged(*file, fmt::format("tensor {} is misaligned", name));
    tensor.bytes = slice(*file, data_start, offset, size, "tensor " + name);
    add_tensor(result.tensors, name, tensor);
  }
  check_disjoint(result.tensors);
  file->release(file->bytes().first(reader.position()));
  return result;
}

}  // namespace chaski::checkpoint
