#include "checkpoint/shards.h"

#include <set>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/pytorch/reader.h"
#include "checkpoint/safetensors/reader.h"

namespace chaski::checkpoint {
namespace {

Tensors read_one_file(const std::filesystem::path& path) {
  return is_pytorch(path.string()) ? read_pytorch(path) : read_safetensors(path);
}

/// From tensor name to shard. Towers are left out, so their own shards are never fetched or opened.
using WeightMap = std::map<std::string, std::string>;

WeightMap read_weight_map(const std::filesystem::path& index) {
  const Json root = parse_json(text_of(map_checkpoint_file(index)->bytes()), index.string());
  const std::optional<Fields> entries = Fields(root, index.string()).child("weight_map");
  WeightMap homes;
  for (const std::string& name : entries ? entries->keys() : FileNames()) {
    if (is_of_a_tower(name)) continue;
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

Tensors read_weights(const std::filesystem::path& path) {
  return is_index(path.string()) ? read_shards(path) : read_one_file(path);
}

FileNames indexed_shards(const std::filesystem::path& index) {
  return shards_of(read_weight_map(index));
}

}  // namespace chaski::checkpoint
