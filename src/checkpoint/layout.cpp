#include "checkpoint/layout.h"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/ranges.h>

#include "base/error.h"

namespace chaski::checkpoint {
namespace {

constexpr std::string_view kIndexEnding = ".index.json";

// macOS leaves a "._" twin beside each file that it copies.
bool is_hidden(const std::string& name) {
  return std::filesystem::path(name).filename().string().starts_with('.');
}

FileNames top_level_files(const FileNames& names, std::string_view ending) {
  FileNames found;
  for (const std::string& name : names) {
    const bool nested = name.find('/') != std::string::npos;
    if (name.ends_with(ending) && !nested && !is_hidden(name)) found.push_back(name);
  }
  return found;
}

// Trainers leave other pickles beside the weights, such as training_args.bin.
FileNames pytorch_files(const FileNames& names) {
  FileNames found = top_level_files(names, ".bin");
  std::erase_if(found, [](const std::string& name) {
    return !name.starts_with("pytorch_model") && !name.starts_with("gptq_model");
  });
  return found;
}

FileNames meta_ranks(const FileNames& names) {
  FileNames found = top_level_files(names, ".pth");
  std::erase_if(found, [](const std::string& name) { return !name.starts_with("consolidated"); });
  std::ranges::sort(found);
  return found;
}

/// `files` are all of one container, in which a whole model is usually called `usual`.
std::string index_or_only_file(const FileNames& names, const FileNames& files,
                               const std::string& usual, std::string_view place) {
  for (const std::string& name : {usual + std::string(kIndexEnding), usual}) {
    if (contains(names, name)) return name;
  }
  const FileNames indexes =
      top_level_files(names, usual.substr(usual.rfind('.')).append(kIndexEnding));
  if (indexes.size() == 1) return indexes.front();
  const std::optional<PartName> shard = PartName::parse(files.front());
  if (files.size() > 1 || (shard && shard->count > 1)) {
    fail("{} has {} but no {}{} to say which files make up the model; add the index", place,
         fmt::join(files, ", "), usual, kIndexEnding);
  }
  return files.front();
}

/// The name of a file in a module's folder, such as "1_Pooling", or else empty.
std::string_view name_in_module(std::string_view path) {
  const std::size_t digits = path.find_first_not_of("0123456789"), slash = path.find('/');
  if (digits == 0 || slash == std::string_view::npos || path[digits] != '_') return {};
  return path.substr(slash + 1);
}

}  // namespace

bool is_sentence_config(std::string_view name) {
  return name == kModulesName || name == kSentenceConfigName || name == kSentenceBertConfigName ||
         name_in_module(name) == kConfigName;
}

FileNames module_weights(const FileNames& names) {
  FileNames found;
  for (const std::string& name : names) {
    const std::string_view own = name_in_module(name);
    const std::string preferred = name.substr(0, name.size() - own.size()) + "model.safetensors";
    if (own == "model.safetensors" || (own == "pytorch_model.bin" && !contains(names, preferred)))
      found.push_back(name);
  }
  return found;
}

FileNames list_folder(const std::filesystem::path& folder) {
  std::error_code error;
  FileNames names;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    names.push_back(entry.path().filename());
  }
  if (error) fail("cannot read {}: {}", folder.string(), error.message());
  std::ranges::sort(names);
  return names;
}

bool contains(const FileNames& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

bool stays_inside(std::string_view name) {
  if (name.empty() || name.find('\0') != std::string_view::npos) return false;
  return std::ranges::none_of(std::filesystem::path(name), [](const std::filesystem::path& step) {
    return step.empty() || step.has_root_directory() || step == "." || step == "..";
  });
}

bool is_of_a_tower(std::string_view name) {
  constexpr std::string_view kRoot = "model.";
  if (name.starts_with(kRoot)) name.remove_prefix(kRoot.size());
  constexpr auto kTowers = std::to_array<std::string_view>(
      {"vision_tower.", "multi_modal_projector.", "audio_tower.", "embed_vision.", "embed_audio.",
       "vision_embedder.", "visual."});
  return std::ranges::any_of(kTowers,
                             [&](std::string_view tower) { return name.starts_with(tower); });
}

bool is_index(std::string_view name) {
  return name.ends_with(kIndexEnding);
}

bool is_pytorch(std::string_view name) {
  return name.ends_with(".bin") || name.ends_with(".pth") || name.ends_with(".bin.index.json");
}

bool has_safetensors_or_pytorch(const FileNames& names) {
  return !top_level_files(names, ".safetensors").empty() || !pytorch_files(names).empty() ||
         !meta_ranks(names).empty();
}

bool holds_only_gguf(const FileNames& names) {
  return !has_safetensors_or_pytorch(names) && !gguf_models(names).empty();
}

bool has_meta_layout(const FileNames& names) {
  const bool has_converted_weights =
      !top_level_files(names, ".safetensors").empty() || !pytorch_files(names).empty();
  return contains(names, kMetaConfigName) &&
         (!contains(names, kConfigName) || (!has_converted_weights && !meta_ranks(names).empty()));
}

FileNames choose_weights(const FileNames& names, std::string_view place) {
  if (FileNames ranks = meta_ranks(names); has_meta_layout(names) && !ranks.empty()) {
    for (std::size_t rank = 0; ranks.size() > 1 && rank < ranks.size(); ++rank) {
      const std::string expected = fmt::format("consolidated.{:02}.pth", rank);
      if (ranks[rank] != expected) fail("{} lacks {}; download or copy it", place, expected);
    }
    return ranks;
  }
  for (const auto& [files, usual] :
       {std::pair(top_level_files(names, ".safetensors"), std::string("model.safetensors")),
        {pytorch_files(names), "pytorch_model.bin"}}) {
    if (!files.empty()) return {index_or_only_file(names, files, usual, place)};
  }
  // Its shards are missing or in other folders, which reading it will tell.
  for (const std::string& index : top_level_files(names, kIndexEnding)) {
    if (is_pytorch(index) || index.ends_with(".safetensors.index.json")) return {index};
  }
  fail(
      "{} has no weights: it needs model.safetensors, pytorch_model.bin, the index of their "
      "shards, a .gguf file, or "
      "consolidated.00.pth with {}",
      place, kMetaConfigName);
}

FileNames gguf_models(const FileNames& names) {
  std::set<std::string> models;
  for (const std::string& name : names) {
    // Vision projectors and importance matrices are published beside the models.
    const bool accessory =
        name.find("mmproj") != std::string::npos || name.ends_with("imatrix.gguf");
    if (!name.ends_with(".gguf") || accessory || is_hidden(name)) continue;
    const std::optional<PartName> split = PartName::parse(name);
    models.insert(split ? split->part(0) : name);
  }
  return {models.begin(), models.end()};
}

std::optional<PartName> PartName::parse(std::string_view name) {
  constexpr std::string_view kPattern = "-#####-of-#####";
  constexpr std::size_t kDigits = 5;
  const std::size_t dot = name.rfind('.');
  if (dot == std::string_view::npos || dot < kPattern.size()) return std::nullopt;
  const std::size_t start = dot - kPattern.size();
  const auto fits = [](char c, char wanted) {
    return wanted == '#' ? c >= '0' && c <= '9' : c == wanted;
  };
  if (!std::ranges::equal(name.substr(start, kPattern.size()), kPattern, fits)) return std::nullopt;
  const int count = std::stoi(std::string(name.substr(dot - kDigits, kDigits)));
  if (count == 0) return std::nullopt;
  return PartName{std::string(name.substr(0, start)), count, std::string(name.substr(dot))};
}

std::string PartName::part(int index) const {
  return fmt::format("{}-{:05}-of-{:05}{}", prefix, index + 1, count, extension);
}

FileNames gguf_parts(const std::string& name) {
  const std::optional<PartName> split = PartName::parse(name);
  if (!split) return {name};
  FileNames parts;
  for (int index = 0; index < split->count; ++index) parts.push_back(split->part(index));
  return parts;
}

}  // namespace chaski::checkpoint
