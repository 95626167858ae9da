#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <functional>
#include <vector>

// A block of a GPU on the host: each thread is a fibre. A warp runs as far ahead of the others as
// its barriers allow, and so does a lane, so a missing barrier gives a wrong result.
namespace chaski::backend::cuda::simulation {

struct Thread {
  struct Copy {
    void* target;
    std::array<std::byte, 16> bytes;
  };

  int index = 0;
  int block_x = 0, block_y = 0;
  bool has_waited = false;  ///< for the kernel before
  std::vector<Copy> uncommitted;
  std::deque<std::vector<Copy>> committed;
};

Thread& this_thread();

/// What a lane shows the others in an instruction of the whole warp.
using DeviceCapacity = std::array<std::byte, 48>;
/// Waits for the whole warp. The result lasts until this lane's next call.
const std::array<DeviceCapacity, 32>& exchange(const DeviceCapacity& own);
void wait_for_block();

/// Returns whether any thread waited for the kernel before.
bool run_block(int block_x, int block_y, int threads, const std::function<void()>& body);

}  // namespace chaski::backend::cuda::simulation
