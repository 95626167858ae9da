#pragma once

#include <vector>

#include "model/loading/tensor_finder.h"
#include "model/loading/tensor_names.h"
#include "model/spec.h"

namespace chaski::model {

/// The dense layers of the head, in float32. It passes over the checkpoint's other heads.
std::vector<ops::LinearWeights> find_pooling_head(const ModelSpec& spec, const PoolingSpec& pooling,
                                                  const TensorNames& names, TensorFinder& tensors);

}  // namespace chaski::model
