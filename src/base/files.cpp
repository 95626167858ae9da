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
  OutputFile file(path);
  file.write(bytes);
  file.close();
}

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)), stream_(path_, std::ios::binary) {
  check();
}

void OutputFile::write(std::string_view bytes) {
  stream_ << bytes;
  check();
}

void OutputFile::seek(std::uint64_t offset) {
  stream_.seekp(static_cast<std::streamoff>(offset));
  check();
}

void OutputFile::close() {
  stream_.close();
  check();
}

void OutputFile::check() const {
  if (!stream_) fail("cannot write {}: {}", path_.string(), last_system_error());
}

}  // namespace chaski
