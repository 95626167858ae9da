#include "base/system/mapped_file.h"

#include <mutex>
#include <optional>
#include <tuple>
#include <utility>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/system/mapping_guard.h"

namespace chaski {
namespace {

using Status = struct stat;

bool same_time(const timespec& a, const timespec& b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

auto attributes_of(const Status& status) {
  return std::tuple(status.st_nlink, status.st_mode, status.st_uid, status.st_gid);
}

}  // namespace

/// The open file, and what it was like when it was last found unchanged.
class MappedFile::Watch {
 public:
  explicit Watch(int file) : file_(file) {}
  ~Watch() { close(file_); }
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  /// Returns the mapping.
  std::span<std::byte> start(const std::filesystem::path& path, std::size_t size) {
    void* first = fstat(file_, &known_) == 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file_, 0)
                                             : MAP_FAILED;
    if (first == MAP_FAILED) fail("cannot map {}: {}", path.string(), last_system_error());
    const std::span mapping(static_cast<std::byte*>(first), size);
    guard_.emplace(mapping);
    has_changed_ = std::cmp_not_equal(known_.st_size, size);
    return mapping;
  }

  bool has_faulted() const { return guard_->has_faulted(); }

  bool has_changed(const std::filesystem::path& path) {
    const std::lock_guard lock(mutex_);
    Status now{}, named{};
    if (has_changed_ || fstat(file_, &now) != 0) return true;
    has_changed_ = now.st_size != known_.st_size || !same_time(now.st_mtim, known_.st_mtim);
    // A writer may put the old time back, as `cp -p` can. That still moves the status time, with no
    // new name, link or permission to explain it.
    if (!same_time(now.st_ctim, known_.st_ctim) && attributes_of(now) == attributes_of(known_) &&
        stat(path.c_str(), &named) == 0 && named.st_ino == now.st_ino && named.st_dev == now.st_dev)
      has_changed_ = true;
    known_ = now;
    return has_changed_;
  }

 private:
  const int file_;
  std::optional<MappingGuard> guard_;
  std::mutex mutex_;
  Status known_{};
  bool has_changed_ = false;
};

MappedFile::MappedFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code error;
  const std::size_t size = std::filesystem::file_size(path_, error);
  if (error) fail("cannot read {}: {}", path_.string(), error.message());
  if (size == 0) return;

  const int file = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) fail("cannot read {}: {}", path_.string(), last_system_error());
  watch_ = std::make_unique<Watch>(file);
  bytes_ = watch_->start(path_, size);
}

MappedFile::~MappedFile() {
  watch_.reset();
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

void MappedFile::check_unchanged() const {
  if (!watch_) return;
  if (watch_->has_changed(path_)) {
    fail(
        "{} was changed while it was in use; load it again, and replace such a file only by "
        "renaming another over it",
        path_.string());
  }
  if (watch_->has_faulted())
    fail("{} could no longer be read; check its disk, and load it again", path_.string());
}

void check_unchanged(const MappedFiles& files) {
  for (const std::shared_ptr<const MappedFile>& file : files) file->check_unchanged();
}

void MappedFile::release(std::span<const std::byte> part) const {
  if (part.empty()) return;
  const std::size_t page = sysconf(_SC_PAGESIZE);
  const std::size_t offset = part.data() - bytes_.data();
  const std::size_t first = offset / page * page;
  madvise(bytes_.data() + first, offset + part.size() - first, MADV_DONTNEED);
}

}  // namespace chaski
