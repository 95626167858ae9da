#pragma once

#include "model/spec.h"
#include "ops/cache_layout.h"

namespace chaski::model {

/// The one account of a model's KV cache, for devices, the block pool, the plan and `inspect`.
ops::CacheLayout cache_layout_of(const ModelSpec& spec);

}  // namespace chaski::model
