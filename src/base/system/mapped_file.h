#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

namespace chaski {

/// A whole file, mapped read-only. If the file is cut short, its bytes read as zeros instead of
/// raising SIGBUS, so call `check_unchanged` before trusting what was read.
class MappedFile {
 public:
  explicit MappedFile(std::filesystem::path path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  /// Drops the pages under `part` from this process. They are read again if touched.
  void release(std::span<const std::byte> part) const;

  /// Throws an Error if the file has been written to, cut or unreadable since it was opened.
  /// Renaming, replacing or deleting it changes nothing here.
  void check_unchanged() const;

 private:
  class Watch;

  std::filesystem::path path_;
  std::span<std::byte> bytes_;
  std::unique_ptr<Watch> watch_;
};

using MappedFiles = std::vector<std::shared_ptr<const MappedFile>>;

void check_unchanged(const MappedFiles& files);

}  // namespace chaski
