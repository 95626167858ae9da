#pragma once

#include <cstdint>

#include "chaski/options.h"
#include "model/spec.h"

namespace chaski::engine {

inline constexpr int kMaxStepRows = 1 << 16;

/// In bytes. With several ranks, the worst of any.
struct MemoryNeeds {
  std::uint64_t available;
  std::uint64_t weights;
  std::uint64_t working;
  std::uint64_t cache_per_token;     ///< in every layer
  bool can_leave_weights = false;    ///< in their files
  std::uint64_t expert_weights = 0;  ///< the routed experts' share of `weights`
  std::uint64_t state = 0;  ///< of one sequence or snapshot, in a model with recurrent layers
  std::uint64_t other_models = 0;  ///< of the same server
};

/// The host memory that a server's requests may take, in bytes.
struct RequestMemory {
  static constexpr std::uint64_t kMinDefault = std::uint64_t{64} << 20;
  static constexpr std::uint64_t kMaxDefault = std::uint64_t{2} << 30;

  std::uint64_t least = 0, most = 0;

  /// A quarter of `spare`, within the two bounds.
  std::uint64_t share_of(std::uint64_t spare) const;
};

struct MemoryPlan {
  int context;         ///< what was asked for, or the model's own
  int cache_blocks;    ///< for each cache group
  int spare_blocks;    ///< those of them that no sequence needs, and that only keep prefixes
  int usable_context;  ///< no more than the cache holds
  std::uint64_t resident_weights;
  std::uint64_t request_memory;
  int state_slots = 0;
  int sequences = 0;                ///< that may run at once
  std::uint64_t planned_bytes = 0;  ///< apart from requests and other models
};

/// Refuses sizes that no machine could run.
void check_sizes(const EngineOptions& options);

/// The share of the available memory that the engine may take.
std::uint64_t allowed_bytes(const MemoryNeeds& needs, const EngineOptions& options);

/// The KV cache's bytes for one sequence of so many tokens.
std::uint64_t cache_bytes_for(const model::ModelSpec& spec, int tokens, const MemoryNeeds& needs,
                              const EngineOptions& options);

/// Gives the KV cache and the states what the rest leaves. Refuses what cannot fit, saying what
/// would. `requests` is for a server whose device is the CPU.
MemoryPlan plan_memory(const model::ModelSpec& spec, const MemoryNeeds& needs,
                       const EngineOptions& options, const RequestMemory& requests = {});

}  // namespace chaski::engine
