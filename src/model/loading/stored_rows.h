#pragma once

#include "checkpoint/checkpoint.h"
#include "quant/weight_rows.h"

namespace chaski::model {

/// A matrix, or a vector as one row, whose type is `format`.
quant::Weights stored_rows(const checkpoint::Tensor& tensor, const quant::Format& format);

}  // namespace chaski::model
