#pragma once

#include "model/loading/tensor_finder.h"

namespace chaski::model {

/// The table and the hash constants under `prefix`. Refuses constants that point outside the table.
ops::NgramTableWeights find_ngram_table(const NgramSpec& spec, const std::string& prefix,
                                        TensorFinder& tensors);

}  // namespace chaski::model
