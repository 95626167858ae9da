#include "checkpoint/safetensors/reader.h"

#include <algorithm>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/numbers.h"

namespace chaski::checkpoint {
namespace {

constexpr std::uint64_t kLengthBytes = 8;
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

std::vector<std::int64_t> read_counts(const MappedFile& file, const std::string& name,
                                      const Json& entry, const char* key) {
  const auto is_count = [](const Json& value) {
    return value.is_number_unsigned() && std::in_range<std::int64_t>(value.get<std::uint64_t>());
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_count)) {
    fail_damaged(file, fmt::format("\"{}\" of tensor {} is not a list of counts", key, name));
  }
  return list->get<std::vector<std::int64_t>>();
}

Tensor read_tensor(const std::shared_ptr<const MappedFile>& file, std::uint64_t data_start,
                   const std::string& name, const Json& entry) {
  const Fields fields(entry, fmt::format("{}: tensor {}", file->path().string(), name));
  Tensor tensor{.type = fields.require<std::string>("dtype"),
                .shape = read_counts(*file, name, entry, "shape"),
                .file = file};
  const std::vector<std::int64_t> range = read_counts(*file, name, entry, "data_offsets");
  if (range.size() != 2 || range[0] > range[1]) {
    fail_damaged(*file, fmt::format("tensor {} has the impossible offsets {}", name, range));
  }
  const std::optional<BlockSize> block = element_of(tensor.type);
  const std::uint64_t needed = stored_size(name, tensor, block);
  const std::uint64_t given = range[1] - range[0];
  if (block && given != needed) {
    fail_damaged(*file, fmt::format("tensor {} has {} bytes, but {} of shape {} needs {}", name,
                                    given, tensor.type, tensor.shape, needed));
  }
  tensor.bytes = slice(*file, data_start, range[0], given, "tensor " + name).first(needed);
  return tensor;
}

}  // namespace

Tensors read_safetensors(const std::filesystem::path& path) {
  const auto file = map_checkpoint_file(path);
  const auto header_size =
      load_unaligned<std::uint64_t>(slice(*file, 0, 0, kLengthBytes, "its header").data());
  if (header_size == 0 || header_size > kMaxHeaderBytes) {
    fail("{} is not a safetensors file; download or write it again", path.string());
  }
  const Json header = parse_json(text_of(slice(*file, kLengthBytes, 0, header_size, "its header")),
                                 "the header of " + path.string());
  if (!header.is_object()) fail_damaged(*file, "its header is not a JSON object");

  Tensors tensors;
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") continue;
    add_tensor(tensors, name, read_tensor(file, kLengthBytes + header_size, name, entry));
  }
  check_disjoint(tensors);
  return tensors;
}

}  // namespace chaski::checkpoint
