#pragma once

#include <vector>

#include "ops/weights.h"

// Ways to cut and reorder the outputs of matmuls. None reads or copies weights.
namespace chaski::model {

/// One matmul from several that share an input.
ops::LinearWeights stack(const std::vector<ops::LinearWeights>& parts);

/// These rows of a matmul of one segment.
ops::LinearWeights pick(const ops::LinearWeights& linear, const std::vector<int>& rows);
ops::LinearWeights slice(const ops::LinearWeights& linear, int first, int count);

}  // namespace chaski::model
