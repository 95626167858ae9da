#pragma once

#include <cstdint>

#include "parallel/world.h"

namespace chaski::engine {

/// What a rank has for a job that is not an engine's.
struct RankResources {
  parallel::Group& all_ranks;
  int threads;
  std::uint64_t memory;
};
using RankTask = void (*)(parallel::Bytes argument, const RankResources& resources);

/// Every process of the program sets the same task, before it joins any ranks.
void set_rank_task(RankTask task);
/// For the driver: runs the task on so many ranks, and waits. It throws the first failure.
void run_rank_task(int ranks, const parallel::Bytes& argument);

/// Runs this rank's share of the driver's models, until it is told to quit.
void follow_commands(parallel::RankWorld& world);

/// All that a process does that is a rank and no driver.
void live_as_rank();

}  // namespace chaski::engine
