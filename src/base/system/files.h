#pragma once

#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

namespace chaski {

/// The file's bytes, unchanged. Pipes and /proc files work too.
std::string read_file(const std::filesystem::path& path);

/// Creates or replaces the file.
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// A file, and the flag that names it or its folder. An empty path stands for a flag not given.
struct FlagPath {
  std::string flag;
  std::filesystem::path path;
};

/// Call it before any work. Refuses an output that is an input or another output under any name or
/// link, and one that is a folder or lies in none. Devices and pipes may be named twice.
void check_outputs(const std::vector<FlagPath>& outputs, const std::vector<FlagPath>& inputs);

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
