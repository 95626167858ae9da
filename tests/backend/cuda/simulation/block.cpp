#include "block.h"

#include <algorithm>
#include <memory>
#include <span>
#include <stdexcept>

#include <boost/context/fiber.hpp>

namespace chaski::backend::cuda::simulation {
namespace {

using boost::context::fiber;
using boost::context::stack_context;

constexpr int kLanes = 32;
constexpr int kMaxThreads = 1024;
// Not a power of two, or all the stacks' tops would share a set of the cache.
constexpr std::size_t kStackBytes = (128 << 10) + 768;

enum class Waits { ForWarp, ForBlock, Never };

struct Fibre {
  Thread thread;
  fiber context;  ///< its own while it waits, and the scheduler's while it runs
  Waits waits = Waits::ForBlock;
  int exchanges = 0;
};

struct Machine {
  std::array<Fibre, kMaxThreads> fibres;
  // Two for each warp: an early lane fills the next while late ones still read the last.
  std::array<std::array<std::array<DeviceCapacity, kLanes>, 2>, kMaxThreads / kLanes> offers;
  std::array<std::array<std::byte, kStackBytes>, kMaxThreads> stacks;
  bool runs_backwards = false;
};

Machine machine;  // NOLINT(bugprone-throwing-static-initialization)
Fibre* running = nullptr;

struct LentStack {
  int index;

  stack_context allocate() const {
    stack_context stack;
    stack.size = kStackBytes;
    stack.sp = machine.stacks[index].data() + kStackBytes;
    return stack;
  }
  static void deallocate(stack_context& /*stack*/) {}
};

void pause(Waits waits) {
  Fibre& own = *running;
  own.waits = waits;
  fiber scheduler = std::move(own.context).resume();
  own.context = std::move(scheduler);
}

void resume(Fibre& fibre) {
  running = &fibre;
  fiber paused = std::move(fibre.context).resume();
  fibre.context = std::move(paused);
}

/// Until the next barrier of the block.
void run_warp(std::span<Fibre> lanes) {
  for (;;) {
    for (int i = 0; i < kLanes; ++i) {
      Fibre& lane = lanes[machine.runs_backwards ? kLanes - 1 - i : i];
      if (lane.waits != Waits::Never) resume(lane);
    }
    const auto together = std::ranges::count(lanes, Waits::ForWarp, &Fibre::waits);
    if (together == 0) return;
    if (together != kLanes)
      throw std::logic_error("only part of a warp reached an instruction for all of it");
  }
}

}  // namespace

Thread& this_thread() {
  return running->thread;
}

const std::array<DeviceCapacity, kLanes>& exchange(const DeviceCapacity& own) {
  const int index = running->thread.index;
  std::array<DeviceCapacity, kLanes>& offers =
      machine.offers[index / kLanes][running->exchanges++ % 2];
  offers[index % kLanes] = own;
  pause(Waits::ForWarp);
  return offers;
}

void wait_for_block() {
  pause(Waits::ForBlock);
}

bool run_block(int block_x, int block_y, int threads, const std::function<void()>& body) {
  const std::span fibres = std::span(machine.fibres).first(threads);
  for (int index = 0; Fibre & fibre : fibres) {
    fibre.thread.index = index;
    fibre.thread.block_x = block_x;
    fibre.thread.block_y = block_y;
    fibre.thread.has_waited = false;
    fibre.waits = Waits::ForBlock;
    fibre.exchanges = 0;
    fibre.context = fiber(std::allocator_arg, LentStack{index++}, [&](fiber&& scheduler) {
      fibre.context = std::move(scheduler);
      body();
      fibre.waits = Waits::Never;
      return std::move(fibre.context);
    });
  }

  machine.runs_backwards = !machine.runs_backwards;
  while (std::ranges::count(fibres, Waits::Never, &Fibre::waits) < threads) {
    for (int first = 0; first < threads; first += kLanes)
      run_warp(fibres.subspan(machine.runs_backwards ? threads - kLanes - first : first, kLanes));
  }
  for (const Fibre& fibre : fibres) {
    if (!fibre.thread.uncommitted.empty() || !fibre.thread.committed.empty())
      throw std::logic_error("a thread ended with copies under way");
  }
  return std::ranges::any_of(fibres, [](const Fibre& fibre) { return fibre.thread.has_waited; });
}

}  // namespace chaski::backend::cuda::simulation
