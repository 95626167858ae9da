#include "base/system/mapping_guard.h"

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <mutex>

#include <sys/mman.h>

namespace chaski {

/// Slots are reused and never freed, so the handler can walk them without a lock.
struct MappingGuard::Slot {
  std::atomic<std::byte*> start = nullptr;  ///< null while it is free
  std::atomic<std::size_t> size = 0;
  std::atomic<bool> has_faulted = false;
  Slot* next = nullptr;
};

namespace {

std::atomic<MappingGuard::Slot*> first_slot = nullptr;
struct sigaction previous_action;

bool replace_with_zeros(const void* address) {
  for (MappingGuard::Slot* slot = first_slot; slot != nullptr; slot = slot->next) {
    std::byte* start = slot->start;
    const std::size_t size = slot->size;
    const std::uintptr_t offset =
        reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(start);
    if (start == nullptr || offset >= size || start != slot->start) continue;
    slot->has_faulted = true;
    return mmap(start, size, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) !=
           MAP_FAILED;
  }
  return false;
}

void on_bus_error(int signal, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  const bool is_ours = info->si_code > 0 && replace_with_zeros(info->si_addr);
  errno = saved_errno;
  if (is_ours) return;
  if ((previous_action.sa_flags & SA_SIGINFO) != 0)
    return previous_action.sa_sigaction(signal, info, context);
  sigaction(signal, &previous_action, nullptr);
  raise(signal);
}

}  // namespace

MappingGuard::MappingGuard(std::span<std::byte> mapping) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (first_slot == nullptr) {
    struct sigaction action{};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGBUS, &action, &previous_action);
  }
  slot_ = first_slot;
  while (slot_ != nullptr && slot_->start != nullptr) slot_ = slot_->next;
  if (slot_ == nullptr) first_slot = slot_ = new Slot{.next = first_slot};
  slot_->has_faulted = false;
  slot_->size = mapping.size();
  slot_->start = mapping.data();
}

MappingGuard::~MappingGuard() {
  slot_->start = nullptr;
}

bool MappingGuard::has_faulted() const {
  return slot_->has_faulted;
}

}  // namespace chaski
