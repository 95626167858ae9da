#pragma once

#include "parallel/world.h"

namespace chaski::engine {

/// Runs this rank's share of the driver's models, until it is told to quit.
void follow_commands(parallel::RankWorld& world);

/// All that a process does that is a rank and no driver.
void live_as_rank();

}  // namespace chaski::engine
