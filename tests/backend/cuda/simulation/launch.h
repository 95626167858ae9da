#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>

#include "block.h"

// src/backend/cuda/nvidia/launch.h for the host.
namespace chaski::parallel {
class Group;
}

namespace chaski::backend::cuda {

struct Queue {
  parallel::Group* ranks = nullptr;
  bool skips_first_block = false;
  int* resident_blocks = nullptr;
};

template <typename Kernel, typename Arguments>
void launch_grid(Queue& queue, int blocks_x, int blocks_y, const Arguments& arguments,
                 std::size_t shared_bytes = sizeof(typename Kernel::Shared)) {
  using Shared = typename Kernel::Shared;
  static_assert(sizeof(Shared) <= 99 << 10,
                "the most that every card from Ampere on gives a block");
  static_assert(Kernel::kThreads <= 1024 && Kernel::kThreads % 32 == 0);
  static_assert(Kernel::kThreads * Kernel::kResidentBlocks <= 1536);
  if (queue.resident_blocks != nullptr) {
    // As on an H100, where registers never run out.
    *queue.resident_blocks =
        std::min<int>(2048 / Kernel::kThreads, (228 << 10) / (shared_bytes + 1024));
    return;
  }
  if (blocks_x < 1 || blocks_y < 1 || blocks_y > 65535 || shared_bytes > sizeof(Shared))
    throw std::logic_error("no card runs this grid");
  const auto shared = std::make_unique<Shared>();
  const std::span bytes(reinterpret_cast<std::uint8_t*>(shared.get()), sizeof(Shared));
  std::ranges::fill(bytes, 0xFF);
  bool has_waited = queue.skips_first_block;
  // Backwards, since a kernel may count on no order.
  for (int block = blocks_x * blocks_y - 1; block >= (queue.skips_first_block ? 1 : 0); --block) {
    std::ranges::fill(bytes.first(shared_bytes), 0xFF);
    has_waited |= simulation::run_block(block % blocks_x, block / blocks_x, Kernel::kThreads,
                                        [&] { Kernel::run(arguments, *shared); });
  }
  if (std::ranges::count(bytes.subspan(shared_bytes), 0xFF) !=
      std::ssize(bytes.subspan(shared_bytes)))
    throw std::logic_error("a kernel wrote past its shared memory");
  if (!has_waited) throw std::logic_error("a kernel could end before the one before it");
}

}  // namespace chaski::backend::cuda
