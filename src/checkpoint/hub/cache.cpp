#include "checkpoint/hub/cache.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <random>

#include <nlohmann/json.hpp>
#include <sys/stat.h>

#include "base/error.h"
#include "base/json.h"
#include "base/system/files.h"
#include "checkpoint/hub/digest.h"
#include "checkpoint/hub/settings.h"

namespace chaski::checkpoint::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kSha1Digits = 40;
constexpr std::size_t kSha256Digits = 64;

fs::path listing_name(const std::string& commit) {
  return fs::path("trees") / (commit + ".json");
}

/// Empty if the file is absent or damaged.
Listing read_listing(const fs::path& path) {
  try {
    const Json saved = read_json(path);
    const std::optional<Fields> files = Fields(saved, path).child("files");
    if (!files) return {};
    Listing listing;
    for (const std::string& name : files->keys()) {
      const std::optional<Fields> file = files->child(name);
      if (!file) return {};
      const auto hash = file->get("lfs_sha256", file->require<std::string>("blob_id"));
      if (!is_hash(hash)) return {};
      listing[name] = {hash, static_cast<std::uint64_t>(file->require<std::int64_t>("size"))};
    }
    return listing;
  } catch (const Error&) {
    return {};
  }
}

bool try_to_create(const fs::path& path) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  return std::ofstream(path).is_open();
}

}  // namespace

bool is_hash(std::string_view text) {
  return (text.size() == kSha1Digits || text.size() == kSha256Digits) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

Cache::Cache(const std::string& repository) {
  const std::size_t slash = repository.find('/');
  folder_ = cache_folder() / fmt::format("models--{}--{}", repository.substr(0, slash),
                                         repository.substr(slash + 1));
  own_folder_ = folder_ / ".chaski";
}

fs::path Cache::partial_blob(const ListedFile& file) const {
  return blob(file) += ".chaski.incomplete";
}

fs::path Cache::lock_file(const ListedFile& file) const {
  return folder_.parent_path() / ".locks" / folder_.filename() / (file.hash + ".lock");
}

std::string Cache::commit_of(const std::string& revision) const {
  std::string commit = revision;
  if (!is_hash(revision)) std::ifstream(folder_ / "refs" / revision) >> commit;
  return is_hash(commit) && fs::is_directory(snapshot(commit)) ? commit : "";
}

FileNames Cache::names_in(const std::string& commit) const {
  FileNames names;
  if (commit.empty()) return names;
  for (const auto& entry : fs::recursive_directory_iterator(snapshot(commit))) {
    if (entry.is_regular_file()) names.push_back(entry.path().lexically_relative(snapshot(commit)));
  }
  std::ranges::sort(names);
  return names;
}

Listing Cache::saved_listing(const std::string& commit) const {
  Listing listing = read_listing(own_folder_ / listing_name(commit));
  if (listing.empty()) listing = read_listing(folder_ / listing_name(commit));
  return listing;
}

void Cache::save_listing(const std::string& commit, const Listing& listing) const {
  Json files = Json::object();
  for (const auto& [name, file] : listing)
    files[name] = {{"blob_id", file.hash}, {"size", file.size}};
  try_to_write(own_folder_ / listing_name(commit), Json{{"files", files}}.dump());
}

void Cache::set_ref(const std::string& revision, const std::string& commit) const {
  if (!is_hash(revision) && commit_of(revision) != commit)
    try_to_write(folder_ / "refs" / revision, commit);
}

bool Cache::is_intact(const fs::path& path, const ListedFile& file, const std::string& name) const {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || static_cast<std::uint64_t>(status.st_size) != file.size)
    return false;
  // An empty file of this name records the check. The second place is for a read-only cache.
  const std::string stamp = fmt::format("verified/{}-{}-{}.{:09}", file.hash, file.size,
                                        status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  const std::array places = {own_folder_ / stamp, user_cache_folder() / "chaski" / stamp};
  std::error_code ignored;
  if (fs::exists(places[0], ignored) || fs::exists(places[1], ignored)) return true;

  const HashKind kind = file.hash.size() == kSha256Digits ? HashKind::Sha256 : HashKind::GitBlob;
  const std::optional<std::string> hash = hash_file(path, kind, name);
  if (hash == file.hash && !try_to_create(places[0])) try_to_create(places[1]);
  return !hash || hash == file.hash;
}

void Cache::link(const fs::path& path, const ListedFile& file, bool may_move) const {
  fs::create_directories(path.parent_path());
  const fs::path made = draft();
  std::error_code no_links;
  if (!are_symlinks_disabled())
    fs::create_symlink(blob(file).lexically_relative(path.parent_path()), made, no_links);
  if (are_symlinks_disabled() || no_links) {
    if (may_move) {
      fs::rename(blob(file), made);
    } else {
      fs::copy_file(blob(file), made);
    }
  }
  fs::rename(made, path);
}

fs::path Cache::keep_copy(const fs::path& path) const {
  fs::path copy = draft() += "-" + path.filename().string();
  fs::copy_file(path, copy);
  return copy;
}

fs::path Cache::draft() const {
  fs::create_directories(own_folder_);
  // Containers that share a cache may also share process ids.
  std::random_device random;
  return own_folder_ / fmt::format("{:08x}{:08x}", random(), random());
}

void Cache::try_to_write(const fs::path& path, std::string_view bytes) const {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (!error) fs::create_directories(own_folder_, error);
  if (error) return;
  const fs::path made = draft();
  std::ofstream stream(made, std::ios::binary);
  if (stream << bytes << std::flush) fs::rename(made, path, error);
  fs::remove(made, error);
}

}  // namespace chaski::checkpoint::hub
