#include "base/system/pages.h"

#include <memory>

#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"

namespace chaski {
namespace {

constexpr std::size_t kHugePage = 2 << 20;

}  // namespace

Pages::Pages(std::size_t bytes, Size size) {
  if (bytes == 0) return;
  const bool huge = size == Size::Huge && bytes >= kHugePage;
  std::size_t mapped = huge ? bytes + kHugePage : bytes;
  start_ = mmap(nullptr, mapped, size == Size::Unwritten ? PROT_READ : PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start_ == MAP_FAILED) {
    fail("cannot reserve {} of memory: {}", format_bytes(bytes), last_system_error());
  }
  if (huge) {
    // What alignment leaves on both sides is given back, since `ulimit -d` would count it.
    auto* first = static_cast<std::byte*>(start_);
    const std::byte* end = first + mapped;
    std::align(kHugePage, bytes, start_, mapped);
    std::byte* used_end = data() + round_up<std::size_t>(bytes, sysconf(_SC_PAGESIZE));
    if (first < data()) munmap(first, data() - first);
    if (used_end < end) munmap(used_end, end - used_end);
  }
  mapping_ = {data(), bytes};
  madvise(start_, bytes, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

Pages::~Pages() {
  if (!mapping_.empty()) munmap(mapping_.data(), mapping_.size());
}

void lock_pages() {
  if (mlockall(MCL_CURRENT | MCL_ONFAULT) != 0)
    log_warning("cannot lock the model in memory: {}; raise ulimit -l", last_system_error());
}

}  // namespace chaski
