#include "checkpoint/hub/inventory.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/nearest.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/name.h"
#include "checkpoint/hub/settings.h"

namespace chaski::checkpoint::hub {
namespace {

namespace fs = std::filesystem;

/// A file of one revision, which is usually a link to a blob.
struct SnapshotFile {
  std::string name;
  fs::path path;
};

std::vector<SnapshotFile> snapshot_files(const fs::path& folder) {
  std::vector<SnapshotFile> files;
  std::error_code absent;
  for (const auto& snapshot : fs::directory_iterator(folder / "snapshots", absent)) {
    for (const auto& entry : fs::recursive_directory_iterator(snapshot, absent)) {
      if (entry.is_regular_file())
        files.push_back({entry.path().lexically_relative(snapshot), entry.path()});
    }
  }
  return files;
}

FileNames names_of(const std::vector<SnapshotFile>& files) {
  std::set<std::string> names;
  for (const SnapshotFile& file : files) names.insert(file.name);
  return {names.begin(), names.end()};
}

/// Deleting a link frees nothing.
std::uint64_t own_bytes(const fs::path& path) {
  return fs::is_regular_file(fs::symlink_status(path)) ? fs::file_size(path) : 0;
}

CachedModel whole_repository(const std::string& repository, const fs::path& folder) {
  const FileNames names = names_of(snapshot_files(folder));
  const bool has_weights = has_safetensors_or_pytorch(names) || holds_only_gguf(names) ||
                           contains(names, "adapter_model.safetensors") ||
                           contains(names, "adapter_model.bin");
  CachedModel model{repository, has_weights, 0, {folder}};
  for (const auto& entry : fs::recursive_directory_iterator(folder))
    model.bytes += own_bytes(entry);
  return model;
}

/// A blob goes too, unless another file links to it.
CachedModel one_gguf(const std::string& repository, const fs::path& folder,
                     const std::string& first_part) {
  const FileNames parts = gguf_parts(first_part);
  CachedModel model{repository + ":" + first_part, true, 0};
  std::set<fs::path> blobs, kept;
  for (const auto& [name, path] : snapshot_files(folder)) {
    if (contains(parts, name)) model.paths.push_back(path);
    if (fs::is_symlink(path))
      (contains(parts, name) ? blobs : kept).insert(fs::read_symlink(path).filename());
  }
  for (const fs::path& blob : blobs) {
    if (is_hash(blob.string()) && !kept.contains(blob))
      model.paths.push_back(folder / "blobs" / blob);
  }
  for (const fs::path& path : model.paths) model.bytes += own_bytes(path);
  return model;
}

auto with_clear_errors(const auto& work) {
  try {
    return work();
  } catch (const fs::filesystem_error& error) {
    fail("cannot use the cache at {}: {}", error.path1().string(), error.code().message());
  }
}

}  // namespace

std::vector<CachedModel> cached_models() {
  return with_clear_errors([] {
    constexpr std::string_view kPrefix = "models--";
    std::vector<CachedModel> models;
    if (!fs::exists(cache_folder())) return models;
    for (const auto& folder : fs::directory_iterator(cache_folder())) {
      std::string repository = folder.path().filename();
      const std::size_t slash = repository.find("--", kPrefix.size());
      if (!repository.starts_with(kPrefix) || slash == std::string::npos || !folder.is_directory())
        continue;
      repository.replace(slash, 2, "/").erase(0, kPrefix.size());
      const FileNames names = names_of(snapshot_files(folder));
      if (!holds_only_gguf(names)) models.push_back(whole_repository(repository, folder));
      for (const std::string& file : gguf_models(names))
        models.push_back(one_gguf(repository, folder, file));
    }
    std::ranges::sort(models, {}, &CachedModel::name);
    return models;
  });
}

CachedModel cached_model(const std::string& name) {
  const std::optional<ModelName> parsed = parse_name(name);
  if (!parsed) fail("{} is not a hub name such as owner/model; chaski list names them", name);
  if (!parsed->revision.empty() && parsed->variant.empty())
    fail("{} names one revision, but all would go; give {} alone", name, parsed->repository);
  return with_clear_errors([&] {
    const fs::path folder = Cache(parsed->repository).folder();
    if (fs::is_symlink(folder))
      fail("{} is a link to {}; delete it there", folder.string(),
           fs::read_symlink(folder).string());
    if (!fs::exists(folder)) {
      const std::vector<CachedModel> models = cached_models();
      std::vector<std::string_view> known(models.size());
      std::ranges::transform(models, known.begin(), &CachedModel::name);
      fail("{} is not in {}{}", name, cache_folder().string(),
           known.empty() ? "" : "; the nearest are " + nearest_names(name, known));
    }
    if (parsed->variant.empty()) return whole_repository(parsed->repository, folder);
    return one_gguf(parsed->repository, folder,
                    choose_gguf(names_of(snapshot_files(folder)), *parsed));
  });
}

void remove_from_cache(const CachedModel& model) {
  with_clear_errors([&] {
    for (const fs::path& path : model.paths) fs::remove_all(path);
  });
}

}  // namespace chaski::checkpoint::hub
