#include "checkpoint/checkpoint.h"

#include <algorithm>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/gguf/reader.h"
#include "checkpoint/layout.h"
#include "checkpoint/shards.h"

namespace chaski::checkpoint {
namespace {

namespace fs = std::filesystem;

std::shared_ptr<const Json> empty_object() {
  return std::make_shared<const Json>(Json::object());
}

std::shared_ptr<const Json> read_object(const fs::path& path) {
  Json object = parse_json(text_of(map_checkpoint_file(path)->bytes()), path.string());
  if (!object.is_object()) fail("{} should be a JSON object", path.string());
  return std::make_shared<const Json>(std::move(object));
}

Checkpoint open_folder(const fs::path& folder, Need need) {
  const FileNames names = list_folder(folder);
  const bool is_meta = has_meta_layout(names);
  const std::string_view config = is_meta ? kMetaConfigName : kConfigName;
  if (need != Need::Tokenizer && !contains(names, config)) {
    if (contains(names, "adapter_config.json")) {
      const auto adapter = read_object(folder / "adapter_config.json");
      fail("{0} is a LoRA adapter; name its base model too: -m {1:.200} --lora {0}",
           folder.string(),
           Fields(*adapter, "adapter_config.json")
               .get<std::string>("base_model_name_or_path", "MODEL"));
    }
    fail("{} has no {}; give a GGUF file, or a folder with the weights and {} or {}",
         folder.string(), kConfigName, kConfigName, kMetaConfigName);
  }
  const auto read_if_present = [&](std::string_view name) {
    return contains(names, name) ? read_object(folder / name) : empty_object();
  };
  Checkpoint checkpoint{.convention = is_meta ? Convention::Meta : Convention::HuggingFace,
                        .path = folder,
                        .config_path = folder / config,
                        .config = read_if_present(config),
                        .generation_config = read_if_present(kGenerationConfigName)};
  for (const std::string_view name : kQuantizerConfigNames) {
    if (!contains(names, name) || checkpoint.quantizer_config) continue;
    checkpoint.quantizer_config_path = folder / name;
    checkpoint.quantizer_config = read_object(folder / name);
  }
  if (need != Need::Weights) return checkpoint;

  const FileNames files = choose_weights(names, folder.string());
  checkpoint.container = is_pytorch(files.front()) ? "pt" : "safetensors";
  checkpoint.tensors = read_weights(folder / files.front());
  for (const std::string& file : std::span(files).subspan(1))
    checkpoint.later_ranks.push_back(read_weights(folder / file));
  return checkpoint;
}

bool stands_for_its_folder(const fs::path& file) {
  const std::string name = file.filename();
  return name == kConfigName || name == kMetaConfigName || has_safetensors_or_pytorch({name});
}

GgufFile read_gguf_part(const FileNames& parts, int index, Need need) {
  const std::string& path = parts[index];
  const int count = static_cast<int>(parts.size());
  if (std::error_code ignored; count > 1 && !fs::exists(path, ignored)) {
    fail("{} is missing; put all {} parts of the model in one folder", path, count);
  }
  GgufFile part = read_gguf(path, need);
  const Fields fields(*part.metadata, path);
  const std::int64_t own_index = fields.get("split.no", 0);
  const int own_count = std::max(fields.get("split.count", 1), 1);  // 0 in a merged file
  if (own_index != index || (need == Need::Weights && own_count != count)) {
    fail("{} is part {} of {}, which its name does not say; give each part its original name", path,
         own_index + 1, own_count);
  }
  return part;
}

Checkpoint open_gguf(const fs::path& any_part, Need need) {
  const FileNames parts = gguf_parts(any_part.string());
  GgufFile first = read_gguf_part(parts, 0, need);
  Checkpoint checkpoint{.convention = Convention::Gguf,
                        .path = parts.front(),
                        .config_path = parts.front(),
                        .config = std::move(first.metadata),
                        .generation_config = empty_object(),
                        .container = "gguf",
                        .tensors = std::move(first.tensors)};
  if (need != Need::Weights || parts.size() == 1) return checkpoint;

  for (int index = 1; index < std::ssize(parts); ++index) {
    for (const auto& [name, tensor] : read_gguf_part(parts, index, need).tensors) {
      add_tensor(checkpoint.tensors, name, tensor);
    }
  }
  const auto expected = checkpoint.fields().find<int>("split.tensors.count");
  if (expected && *expected != std::ssize(checkpoint.tensors)) {
    fail("{} promises {} tensors but the parts hold {}; take all parts from one revision",
         parts.front(), *expected, checkpoint.tensors.size());
  }
  return checkpoint;
}

}  // namespace

Checkpoint open(const fs::path& path, Need need) {
  std::error_code error;
  const bool is_folder = fs::is_directory(path, error);
  if (error) fail("cannot read {}: {}", path.string(), error.message());
  if (!is_folder) {
    if (!stands_for_its_folder(path)) return open_gguf(path, need);
    return open_folder(path.has_parent_path() ? path.parent_path() : ".", need);
  }

  const FileNames names = list_folder(path);
  if (!holds_only_gguf(names)) return open_folder(path, need);
  const FileNames models = gguf_models(names);
  if (models.size() > 1) {
    fail("{} holds several GGUF models; give the path of one: {}", path.string(),
         fmt::join(models, ", "));
  }
  return open_gguf(path / models.front(), need);
}

}  // namespace chaski::checkpoint
