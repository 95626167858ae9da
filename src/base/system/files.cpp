#include "base/system/files.h"

#include <fstream>
#include <sstream>

#include "base/error.h"

namespace chaski {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxLinks = 40;  // as Linux has it

/// Where a write to `path` lands, even through a link to a file that does not exist yet.
fs::path destination_of(fs::path path) {
  std::error_code ignored;
  for (int links = 0; links < kMaxLinks && fs::is_symlink(path, ignored); ++links)
    path = path.parent_path() / fs::read_symlink(path, ignored);
  return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
}

bool would_replace(const fs::path& output, const fs::path& other) {
  std::error_code ignored;
  if (other.empty()) return false;
  if (fs::exists(output, ignored))
    return fs::is_regular_file(output, ignored) && fs::equivalent(output, other, ignored);
  const fs::path destination = destination_of(output);
  return !destination.empty() && destination == destination_of(other);
}

}  // namespace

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

void check_outputs(const std::vector<FlagPath>& outputs, const std::vector<FlagPath>& inputs) {
  for (auto output = outputs.begin(); output != outputs.end(); ++output) {
    const auto& [flag, path] = *output;
    if (path.empty()) continue;
    std::error_code ignored;
    if (fs::is_directory(path, ignored))
      fail("cannot write {}: it is a folder; give {} a file's name", path.string(), flag);
    if (path.has_parent_path() && !fs::is_directory(path.parent_path(), ignored))
      fail("cannot write {}: there is no such folder", path.string());
    for (const FlagPath& input : inputs) {
      if (!would_replace(path, input.path)) continue;
      fail("{0} would overwrite {1}, an input of {2}; give {0} another name", flag,
           input.path.string(), input.flag);
    }
    for (auto earlier = outputs.begin(); earlier != output; ++earlier) {
      if (!would_replace(path, earlier->path)) continue;
      fail("{} and {} would both write {}; give each its own file", earlier->flag, flag,
           path.string());
    }
  }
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
