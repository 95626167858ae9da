#pragma once

#include <string_view>

#include "model/spec.h"
#include "model/weights.h"

namespace chaski::model {

/// `recipe` is a format such as "Q8_0" or "w4a16", or the mixture "Q4_K_M", in any case.
ModelWeights random_weights(const ModelSpec& spec, std::string_view recipe);

}  // namespace chaski::model
