#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/shared_pool.h"
#include "engine/memory_plan.h"

namespace chaski::engine {

/// What an engine shares its host with, in a server.
struct Neighbours {
  RequestMemory requests;
  // The rest is for a server with several models, which load one after another.
  std::uint64_t planned_bytes = 0;         ///< of those that have loaded
  std::optional<std::uint64_t> available;  ///< the host's memory before the first did
  std::shared_ptr<SharedPool> threads;
};

}  // namespace chaski::engine
