#include "parallel/local/shared_group.h"

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdint>
#include <cstring>
#include <thread>

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "base/stopwatch.h"

namespace chaski::parallel {
namespace {

constexpr std::size_t kBufferBytes = 256 << 10;
constexpr std::size_t kMaxPageBytes = 64 << 10;
// Ranks reach a collective within about this time of each other. After it, a rank sleeps.
constexpr double kSpinSeconds = 2e-3;

/// What one rank publishes to its group. Rounds take turns with the two buffers: a rank can start
/// round n + 2 only after all have published n + 1, and so have finished reading n.
struct Slot {
  std::atomic<std::uint32_t> round;     ///< the last one whose buffer is full
  std::atomic<std::uint32_t> sleepers;  ///< that wait for `round` to change
  alignas(128) std::byte buffers[2][kBufferBytes];
  std::byte padding[kMaxPageBytes - 128];
};
// A group maps its slots alone, so they start at a page's boundary in the file.
static_assert(sizeof(Slot) % kMaxPageBytes == 0);

/// Each size of group has a slot for every rank. This is where the slots of that size begin.
std::size_t first_slot_for(int world_size, int count) {
  std::size_t slots = 0;
  for (int smaller = 1; smaller < count; ++smaller)
    slots += world_size % smaller == 0 ? world_size : 0;
  return slots;
}

// std::atomic's own wait works only within a process.
void futex(std::atomic<std::uint32_t>& word, int operation, std::uint32_t value) {
  syscall(SYS_futex, &word, operation, value, nullptr, nullptr, 0);
}

void await_round(Slot& slot, std::uint32_t round) {
  const std::uint32_t previous = round - 1;
  if (slot.round != previous) return;
  // Yielding lets the awaited rank run where ranks outnumber the cores.
  const Stopwatch waited;
  while (waited.seconds() < kSpinSeconds) {
    std::this_thread::yield();
    if (slot.round != previous) return;
  }
  ++slot.sleepers;
  while (slot.round == previous) futex(slot.round, FUTEX_WAIT, previous);
  --slot.sleepers;
}

class SharedGroup final : public Group {
 public:
  SharedGroup(const Descriptor& memory, std::size_t first_slot, int size, int rank)
      : size_(size), rank_(rank) {
    void* const address = mmap(nullptr, size * sizeof(Slot), PROT_READ | PROT_WRITE, MAP_SHARED,
                               memory.number(), static_cast<off_t>(first_slot * sizeof(Slot)));
    if (address == MAP_FAILED) fail("cannot map the ranks' shared memory: {}", last_system_error());
    slots_ = static_cast<Slot*>(address);
  }
  ~SharedGroup() override { munmap(slots_, size_ * sizeof(Slot)); }
  SharedGroup(const SharedGroup&) = delete;
  SharedGroup& operator=(const SharedGroup&) = delete;

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void all_gather(std::span<const std::byte> own, std::byte* all) override {
    for (std::size_t done = 0; done < own.size(); done += kBufferBytes) {
      const std::size_t bytes = std::min(kBufferBytes, own.size() - done);
      exchange([&](std::byte* buffer) { std::memcpy(buffer, &own[done], bytes); },
               [&](int from, const std::byte* buffer) {
                 std::memcpy(all + from * own.size() + done, buffer, bytes);
               });
    }
  }

  void all_to_all(std::span<const std::byte> parts, std::byte* received) override {
    const std::size_t part = parts.size() / size_;
    const std::size_t room = kBufferBytes / size_;
    for (std::size_t done = 0; done < part; done += room) {
      const std::size_t bytes = std::min(room, part - done);
      exchange(
          [&](std::byte* buffer) {
            for (int to = 0; to < size_; ++to)
              std::memcpy(buffer + to * room, &parts[to * part + done], bytes);
          },
          [&](int from, const std::byte* buffer) {
            std::memcpy(received + from * part + done, buffer + rank_ * room, bytes);
          });
    }
  }

 private:
  /// One round: `write` fills this rank's buffer, and `read` is given each rank's.
  void exchange(const auto& write, const auto& read) {
    Slot& own = slots_[rank_];
    const std::uint32_t round = own.round + 1;
    write(own.buffers[round % 2]);
    own.round = round;
    if (own.sleepers > 0) futex(own.round, FUTEX_WAKE, INT_MAX);
    // Its own comes first, while the others catch up.
    for (int step = 0; step < size_; ++step) {
      const int from = (rank_ + step) % size_;
      await_round(slots_[from], round);
      read(from, slots_[from].buffers[round % 2]);
    }
  }

  const int size_, rank_;
  Slot* slots_ = nullptr;
};

}  // namespace

Descriptor create_group_memory(int world_size) {
  Descriptor memory(memfd_create("chaski ranks", MFD_CLOEXEC));
  const std::size_t slots = first_slot_for(world_size, world_size) + world_size;
  if (memory.number() < 0 ||
      ftruncate(memory.number(), static_cast<off_t>(slots * sizeof(Slot))) != 0)
    fail("cannot make the ranks' shared memory: {}", last_system_error());
  return memory;
}

std::unique_ptr<Group> open_shared_group(const Descriptor& memory, int world_size, int first,
                                         int count, int rank) {
  ensure(world_size % count == 0 && first % count == 0,
         "groups of one size split the ranks evenly");
  return std::make_unique<SharedGroup>(memory, first_slot_for(world_size, count) + first, count,
                                       rank - first);
}

}  // namespace chaski::parallel
