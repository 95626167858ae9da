#include "base/files.h"

#include <fstream>
#include <sstream>

#include "base/error.h"

namespace chaski {

std::string read_file(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) fail("cannot read {}: {}", path.string(), last_system_error());
  if (std::filesystem::is_directory(path)) fail("{} is a folder, not a file", path.string());
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return std::move(bytes).str();
}

void write_file(const std::filesystem::path& path, std::string_view bytes) {
  std::ofstream file(path, std::ios::binary);
  file << bytes;
  file.close();
  if (!file) fail("cannot write {}: {}", path.string(), last_system_error());
}

}  // namespace chaski
