#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "checkpoint/checkpoint.h"

namespace chaski::model {

/// One expert's share of the tensors of a module that stacks all experts along their first axis.
struct StackSlice {
  /// Its tensors have the names that the parts of a module of one matrix would have.
  checkpoint::Checkpoint checkpoint;
  std::map<std::string, std::string> stored_names;  ///< by those names
};

struct StackPlace {
  int index, count;
  bool is_transposed = false;  ///< the weights are [input][output]
};

/// Refuses tensors that stack another count of experts.
StackSlice slice_of_stack(const checkpoint::Checkpoint& checkpoint, const std::string& module,
                          const StackPlace& place);

}  // namespace chaski::model
