#pragma once

#include <functional>

#include "backend/ops.h"
#include "model/projections.h"

namespace chaski::decoder {

using backend::View;

/// Shows calibration the input of each projection. The gate's is that of Part::Up.
using Tap = std::function<void(model::Part, View)>;

/// One step on its way through the blocks.
struct Pass {
  backend::Ops& ops;
  int rows;
  bool holds_outputs = false;  ///< only the rows that make logits are left
  bool has_adapters = false;
  Tap tap;

  View view(backend::Buffer& buffer) const { return {&buffer, rows, holds_outputs}; }
};

}  // namespace chaski::decoder
