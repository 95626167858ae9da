#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "parallel/world.h"

// Ranks on one host, as children of their driver. Each inherits a socket to the driver and the
// memory of the groups. Neither has an address, so no other process can reach them.
namespace chaski::parallel {

/// Starts `ranks` of `program`, and waits until each runs. They get these NAME=VALUE `variables`
/// ahead of this process's own.
std::unique_ptr<World> start_local_world(const std::filesystem::path& program, int ranks,
                                         std::vector<std::string> variables);

/// Whether start_local_world started this process.
bool is_local_rank();
std::unique_ptr<RankWorld> join_local_world();

}  // namespace chaski::parallel
