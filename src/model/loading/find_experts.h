#pragma once

#include <string>

#include "model/loading/tensor_finder.h"
#include "model/loading/tensor_names.h"
#include "model/spec.h"

namespace chaski::model {

/// Fills in the router, the routed experts and their norms, for a layer that has them.
void find_experts(const ModelSpec& spec, const TensorNames& names, int layer, TensorFinder& tensors,
                  LayerWeights& weights);

}  // namespace chaski::model
