#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "checkpoint/layout.h"

namespace chaski::checkpoint {

/// One revision of a model on a Hugging Face hub, and its place in the cache that Hugging Face's
/// own tools use.
class HubRepository {
 public:
  HubRepository(std::string name, std::string revision);

  /// The folder of this revision, if some of it was downloaded before.
  std::optional<std::filesystem::path> cached_snapshot() const;

  /// Asks the hub which commit the revision is and which files it has. Throws NetworkError.
  FileNames list();

  /// Downloads those of the listed `names` that the cache lacks, and returns the revision's folder.
  /// None of them appears there until all are whole.
  std::filesystem::path fetch(const FileNames& names) const;

 private:
  struct RemoteFile {
    std::string blob;
    std::uint64_t size;
  };

  std::string get_page(std::string& url) const;
  void check_status(int status, const std::string& url) const;
  void download(const std::string& name, const RemoteFile& file) const;

  std::string name_, revision_, endpoint_, token_, commit_;
  std::filesystem::path folder_;
  std::map<std::string, RemoteFile> files_;
};

}  // namespace chaski::checkpoint
