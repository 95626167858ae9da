#pragma once

#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

namespace chaski {

/// The file's bytes, unchanged. Pipes and /proc files work too.
std::string read_file(const std::filesystem::path& path);

/// Creates or replaces the file.
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// A new file, for what is too large to write at once. Each call fails if the disk does.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);

  void write(std::string_view bytes);
  /// Later writes go there. A gap reads as zeros.
  void seek(std::uint64_t offset);
  void close();

 private:
  void check() const;

  std::filesystem::path path_;
  std::ofstream stream_;
};

}  // namespace chaski
