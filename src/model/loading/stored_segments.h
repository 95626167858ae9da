#pragma once

#include <string>
#include <vector>

#include "model/loading/tensor_names.h"
#include "model/projections.h"

namespace chaski::model {

/// Where a checkpoint keeps one segment of a projection. Its module may be fused with others, and
/// may order its rows otherwise.
struct StoredSegment {
  std::string module;
  int module_rows;
  std::vector<int> rows;     ///< of the module, in the decoder's order
  std::vector<int> columns;  ///< likewise, or empty if they are in that order

  bool is_whole_module() const;
};

/// Where the checkpoint keeps each of the `size` values of each of a delta net's value heads.
std::vector<int> stored_value_order(const ops::DeltaNetShape& net, const DeltaNetNames& names,
                                    int size);

/// One for each of the projection's segments.
std::vector<StoredSegment> stored_segments(const ModelSpec& spec, const TensorNames& names,
                                           const Projection& projection);

}  // namespace chaski::model
