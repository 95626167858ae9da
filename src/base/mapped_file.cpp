#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"

namespace chaski {

MappedFile::MappedFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code error;
  const std::size_t size = std::filesystem::file_size(path_, error);
  if (error) fail("cannot read {}: {}", path_.string(), error.message());
  if (size == 0) return;

  const int file = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) fail("cannot read {}: {}", path_.string(), last_system_error());
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  const std::string reason = last_system_error();
  close(file);
  if (start == MAP_FAILED) fail("cannot map {}: {}", path_.string(), reason);
  bytes_ = {static_cast<std::byte*>(start), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

void MappedFile::release(std::span<const std::byte> part) const {
  if (part.empty()) return;
  const std::size_t page = sysconf(_SC_PAGESIZE);
  const std::size_t offset = part.data() - bytes_.data();
  const std::size_t first = offset / page * page;
  madvise(bytes_.data() + first, offset + part.size() - first, MADV_DONTNEED);
}

}  // namespace chaski
