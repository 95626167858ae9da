#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Which files make up a model, judged by names alone so that folders and hub listings agree.
namespace chaski::checkpoint {

/// Paths relative to a folder or repository.
using FileNames = std::vector<std::string>;

constexpr std::string_view kConfigName = "config.json";
constexpr std::string_view kGenerationConfigName = "generation_config.json";

/// The folder's own entries, sorted.
FileNames list_folder(const std::filesystem::path& folder);

bool contains(const FileNames& names, std::string_view name);

/// Whether `name`, joined to a folder, names something inside it.
bool stays_inside(std::string_view name);

bool is_safetensors_index(std::string_view name);

/// Whether the model is to be read from GGUF: there is some, and no safetensors.
bool holds_only_gguf(const FileNames& names);

/// The safetensors index or, without one, the single weights file. `place` is named in errors.
std::string choose_safetensors(const FileNames& names, std::string_view place);

/// The first or only file of each GGUF language model, sorted.
FileNames gguf_models(const FileNames& names);

/// A name such as "model-00002-of-00003.gguf".
struct PartName {
  std::string prefix;
  int count;
  std::string extension;

  static std::optional<PartName> parse(std::string_view name);

  /// The name of part `index`, counted from 0.
  std::string part(int index) const;
};

/// Every file of the GGUF model that `name` belongs to, in order.
FileNames gguf_parts(const std::string& name);

}  // namespace chaski::checkpoint
