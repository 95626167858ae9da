#pragma once

#include <array>
#include <vector>

#include "model/spec.h"
#include "model/weights.h"

// Ways to cut and reorder the outputs of matmuls. None reads or copies weights.
namespace chaski::model {

/// One matmul from several that share an input.
ops::LinearWeights stack(const std::vector<ops::LinearWeights>& parts);

/// These rows of a matmul of one segment.
ops::LinearWeights pick(const ops::LinearWeights& linear, const std::vector<int>& rows);
ops::LinearWeights slice(const ops::LinearWeights& linear, int first, int count);

/// In a fused matmul whose key and value heads follow their queries, the rows of Q, K and V.
std::array<std::vector<int>, 3> rows_by_group(const ModelSpec& spec);

/// For queries or keys whose neighbouring dimensions turn together, the rows that give `Rope`'s
/// order; and the other way round.
std::vector<int> pairs_to_halves(const ModelSpec& spec, int rows);
std::vector<int> halves_to_pairs(const ModelSpec& spec, int rows);

}  // namespace chaski::model
