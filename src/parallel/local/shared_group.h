#pragma once

#include <memory>

#include "parallel/group.h"
#include "parallel/local/descriptor.h"

// Collectives between the processes of one host, through memory that has no name.
namespace chaski::parallel {

/// The memory for every group of so many ranks. Only the pages that a group uses are ever
/// allocated.
Descriptor create_group_memory(int world_size);

/// The group of `count` ranks from `first`, for `rank`, which is one of them. `count` divides both
/// `first` and `world_size`. A rank may have several groups, but uses one at a time.
std::unique_ptr<Group> open_shared_group(const Descriptor& memory, int world_size, int first,
                                         int count, int rank);

}  // namespace chaski::parallel
