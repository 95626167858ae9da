#include "checkpoint/locate.h"

#include <algorithm>
#include <cctype>

#include <fmt/ranges.h>

#include "base/environment.h"
#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"
#include "checkpoint/http.h"
#include "checkpoint/hub/repository.h"
#include "checkpoint/shards.h"

namespace chaski::checkpoint {
namespace {

namespace fs = std::filesystem;

/// "owner/name", or "owner/name:Q4_K_M" for one of a repository's GGUF files.
struct HubName {
  std::string repository;
  std::string variant;
};

std::optional<HubName> parse_hub_name(const std::string& name) {
  const std::size_t colon = std::min(name.find(':'), name.size());
  const std::string repository = name.substr(0, colon);
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == '/';
  };
  if (std::ranges::count(repository, '/') != 1 || !std::ranges::all_of(repository, allowed) ||
      !stays_inside(repository) || repository.ends_with(".gguf")) {
    return std::nullopt;
  }
  return HubName{repository, name.substr(std::min(colon + 1, name.size()))};
}

std::string choose_gguf(const FileNames& names, const HubName& name) {
  const FileNames models = gguf_models(names);
  if (name.variant.empty() && models.size() == 1) return models.front();
  const std::string wanted = to_lower(name.variant);
  FileNames matches;
  for (const std::string& model : models) {
    const std::optional<PartName> split = PartName::parse(model);
    const std::string stem = to_lower(split ? split->prefix : model.substr(0, model.rfind('.')));
    if (model == name.variant || stem == wanted || stem.ends_with("-" + wanted) ||
        stem.ends_with("." + wanted) || stem.ends_with("_" + wanted)) {
      matches.push_back(model);
    }
  }
  if (matches.size() == 1) return matches.front();
  if (models.empty()) fail("{} has no GGUF files; leave out :{}", name.repository, name.variant);
  fail("name one of these files, or its type, after \"{}:\": {}", name.repository,
       fmt::join(models, ", "));
}

bool wants_gguf(const FileNames& names, const HubName& name) {
  return !name.variant.empty() || holds_only_gguf(names);
}

fs::path download(HubRepository& hub, const FileNames& names, const HubName& name, Need need,
                  bool config_only) {
  if (wants_gguf(names, name)) {
    if (config_only)
      fail(
          "a GGUF file's config is inside it; download the file, or name the original model with "
          "--quantization");
    const std::string first = choose_gguf(names, name);
    return hub.fetch(need == Need::Weights ? gguf_parts(first) : FileNames{first}) / first;
  }
  FileNames small;
  for (const std::string& file : names) {
    if (file == kConfigName || file == kGenerationConfigName || file == kMetaConfigName ||
        std::ranges::count(kQuantizerConfigNames, file) > 0 ||
        (!config_only && std::ranges::count(kTokenizerFileNames, file) > 0)) {
      small.push_back(file);
    }
  }
  if (small.empty()) fail("{} has no config, tokenizer or GGUF file", name.repository);
  fs::path folder = hub.fetch(small);
  if (need != Need::Weights) return folder;
  const FileNames weights = choose_weights(names, name.repository);
  hub.fetch(weights);
  if (is_index(weights.front())) hub.fetch(indexed_shards(folder / weights.front()));
  return folder;
}

fs::path find_in_cache(const HubRepository& hub, const HubName& name, Need need,
                       std::string_view why_offline) {
  const std::optional<fs::path> folder = hub.cached_snapshot();
  FileNames names;
  if (folder) {
    for (const auto& entry : fs::recursive_directory_iterator(*folder)) {
      names.push_back(entry.path().lexically_relative(*folder));
    }
  }
  if (!gguf_models(names).empty() && wants_gguf(names, name)) {
    return *folder / choose_gguf(names, name);
  }
  const bool has_weights = has_safetensors_or_pytorch(names);
  if (names.empty() || !name.variant.empty() || (need == Need::Weights && !has_weights)) {
    fail("{} is no file or folder here, and is not whole in the cache; {}", name.repository,
         why_offline);
  }
  return *folder;
}

bool offline_by_environment() {
  const std::string value = to_lower(environment("HF_HUB_OFFLINE").value_or(""));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

}  // namespace

fs::path locate(const std::string& name, Need need, const HubOptions& options) {
  if (std::error_code ignored; fs::exists(name, ignored)) {
    if (!options.revision.empty()) log_warning("--revision does not apply to the local {}", name);
    return name;
  }
  const std::optional<HubName> hub_name = parse_hub_name(name);
  if (!hub_name) fail("{} is not a file, a folder, or a hub name such as owner/model", name);

  try {
    HubRepository hub(hub_name->repository, options.revision.empty() ? "main" : options.revision);
    if (options.offline || offline_by_environment()) {
      return find_in_cache(hub, *hub_name, need, "run once without --offline or HF_HUB_OFFLINE");
    }
    try {
      return download(hub, hub.list(), *hub_name, need, options.config_only);
    } catch (const NetworkError& error) {
      fs::path cached = find_in_cache(hub, *hub_name, need, error.what());
      log_warning("{}; using the copy in the cache", error.what());
      return cached;
    }
  } catch (const fs::filesystem_error& error) {
    fail("cannot use the cache at {}: {}; set HF_HOME to another folder", error.path1().string(),
         error.code().message());
  }
}

}  // namespace chaski::checkpoint
