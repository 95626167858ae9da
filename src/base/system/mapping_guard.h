#pragma once

#include <cstddef>
#include <span>

namespace chaski {

/// While it lives, a read of `mapping` that would raise SIGBUS turns the whole mapping into zeros.
/// Any other SIGBUS goes to the handler that the process had before.
class MappingGuard {
 public:
  struct Slot;

  explicit MappingGuard(std::span<std::byte> mapping);
  ~MappingGuard();
  MappingGuard(const MappingGuard&) = delete;
  MappingGuard& operator=(const MappingGuard&) = delete;

  bool has_faulted() const;

 private:
  Slot* slot_;
};

}  // namespace chaski
