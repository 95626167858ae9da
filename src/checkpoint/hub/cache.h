#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/layout.h"

namespace chaski::checkpoint::hub {

/// Whether it is a SHA-1 or a SHA-256 in hexadecimal, as commits and blobs are named.
bool is_hash(std::string_view text);

struct ListedFile {
  std::string hash;
  std::uint64_t size;
};

/// The files of a commit, by their paths.
using Listing = std::map<std::string, ListedFile>;

/// One repository's folder in the cache that Hugging Face's tools share. They lay out blobs/,
/// snapshots/ and refs/; our own records are in .chaski/. Methods may throw filesystem_error.
class Cache {
 public:
  explicit Cache(const std::string& repository);

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path snapshot(const std::string& commit) const {
    return folder_ / "snapshots" / commit;
  }
  std::filesystem::path blob(const ListedFile& file) const { return folder_ / "blobs" / file.hash; }
  /// Other tools write their partial files out of order, so ours have a name of their own.
  std::filesystem::path partial_blob(const ListedFile& file) const;
  /// The file that every tool locks while it writes that blob.
  std::filesystem::path lock_file(const ListedFile& file) const;

  /// Empty if the revision was never downloaded.
  std::string commit_of(const std::string& revision) const;
  /// The files that the snapshot has.
  FileNames names_in(const std::string& commit) const;

  /// The hub's last listing of the commit, as we or huggingface_hub saved it. It may be empty.
  Listing saved_listing(const std::string& commit) const;
  /// These two do nothing in a cache that cannot be written.
  void save_listing(const std::string& commit, const Listing& listing) const;
  void set_ref(const std::string& revision, const std::string& commit) const;

  /// Whether `path` exists and has that content. A file is hashed only once, and again whenever
  /// its size or its time of change differs. `name` is for the progress bar.
  bool is_intact(const std::filesystem::path& path, const ListedFile& file,
                 const std::string& name) const;

  /// Gives the blob its path in a snapshot, in one step. Where there are no symbolic links, the
  /// blob is copied there, or moved if `may_move`.
  void link(const std::filesystem::path& path, const ListedFile& file, bool may_move) const;
  /// Copies a file that is about to be replaced, and returns where to.
  std::filesystem::path keep_copy(const std::filesystem::path& path) const;

 private:
  /// An unused path on the cache's file system.
  std::filesystem::path draft() const;
  void try_to_write(const std::filesystem::path& path, std::string_view bytes) const;

  std::filesystem::path folder_, own_folder_;
};

}  // namespace chaski::checkpoint::hub
