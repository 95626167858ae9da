#pragma once

#include "chaski/options.h"
#include "engine/decoding/drafter.h"
#include "engine/neighbours.h"
#include "model/model.h"

namespace chaski::engine {

struct Speculation {
  std::unique_ptr<Drafter> drafter;   ///< null for none, and for the model's own head
  std::uint64_t untouched_bytes = 0;  ///< that a draft model's cache may yet take of the host
};

/// Loads a draft model, if `options` name one. Refuses one with another vocabulary.
Speculation open_draft_model(const model::Model& target, const EngineOptions& options,
                             const Neighbours& neighbours);

}  // namespace chaski::engine
