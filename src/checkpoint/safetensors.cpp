#include "checkpoint/safetensors.h"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/numbers.h"

namespace chaski::checkpoint {
namespace {

constexpr std::uint64_t kLengthBytes = 8;
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

std::optional<BlockSize> block_of(std::string_view type) {
  constexpr auto kElementBytes = std::to_array<std::pair<std::string_view, std::uint64_t>>({
      {"BOOL", 1},
      {"U8", 1},
      {"I8", 1},
      {"F8_E4M3", 1},
      {"F8_E5M2", 1},
      {"F8_E8M0", 1},
      {"U16", 2},
      {"I16", 2},
      {"F16", 2},
      {"BF16", 2},
      {"U32", 4},
      {"I32", 4},
      {"F32", 4},
      {"U64", 8},
      {"I64", 8},
      {"F64", 8},
  });
  for (const auto& [name, bytes] : kElementBytes) {
    if (name == type) return BlockSize{1, bytes};
  }
  return std::nullopt;
}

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
  const std::optional<BlockSize> block = block_of(tensor.type);
  const std::uint64_t needed = stored_size(name, tensor, block);
  const std::uint64_t given = range[1] - range[0];
  if (block && given != needed) {
    fail_damaged(*file, fmt::format("tensor {} has {} bytes, but {} of shape {} needs {}", name,
                                    given, tensor.type, tensor.shape, needed));
  }
  tensor.bytes = slice(*file, data_start, range[0], given, "tensor " + name).first(needed);
  return tensor;
}

Tensors read_one_file(const std::filesystem::path& path) {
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

/// From tensor name to shard.
using WeightMap = std::map<std::string, std::string>;

WeightMap read_weight_map(const std::filesystem::path& index) {
  const Json root = parse_json(text_of(map_checkpoint_file(index)->bytes()), index.string());
  const std::optional<Fields> entries = Fields(root, index.string()).child("weight_map");
  WeightMap homes;
  for (const std::string& name : entries ? entries->keys() : FileNames()) {
    const std::string& shard = homes[name] = entries->require<std::string>(name);
    if (!stays_inside(shard)) {
      fail("{} names \"{}\", which is not inside its folder; correct the index", index.string(),
           shard);
    }
  }
  if (homes.empty()) {
    fail("{} lists no tensors under \"weight_map\"; download or write it again", index.string());
  }
  return homes;
}

FileNames shards_of(const WeightMap& homes) {
  std::set<std::string> shards;
  for (const auto& [name, shard] : homes) shards.insert(shard);
  return {shards.begin(), shards.end()};
}

Tensors read_shards(const std::filesystem::path& index) {
  const WeightMap homes = read_weight_map(index);
  Tensors tensors;
  for (const std::string& shard : shards_of(homes)) {
    const std::filesystem::path path = index.parent_path() / shard;
    if (std::error_code ignored; !std::filesystem::exists(path, ignored)) {
      fail("{} is missing, though {} names it; download or copy that shard", path.string(),
           index.filename().string());
    }
    for (const auto& [name, tensor] : read_one_file(path)) {
      // Some quantisers leave their scales out of the index.
      const auto home = homes.find(name);
      if (home == homes.end() || home->second == shard) add_tensor(tensors, name, tensor);
    }
  }
  for (const auto& [name, shard] : homes) {
    if (!tensors.contains(name)) {
      fail("{} lacks tensor {}, which {} places there; take the index and shards from one revision",
           (index.parent_path() / shard).string(), name, index.filename().string());
    }
  }
  return tensors;
}

}  // namespace

Tensors read_safetensors(const std::filesystem::path& path) {
  return is_safetensors_index(path.string()) ? read_shards(path) : read_one_file(path);
}

FileNames indexed_shards(const std::filesystem::path& index) {
  return shards_of(read_weight_map(index));
}

}  // namespace chaski::checkpoint
