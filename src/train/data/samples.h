#pragma once

#include <optional>
#include <string>
#include <vector>

#include "train/data/dataset_info.h"

namespace chaski::train {

/// One record of a data set, in the one form that the trainer knows.
struct Sample {
  std::string place;    ///< its file and line
  std::string content;  ///< a chat request in JSON, or for pretraining the text itself
  std::string problem;  ///< why it cannot be used, if it cannot
};

/// Reads JSON, JSON lines, CSV or lines of text, and then draws `num_samples` of the records.
std::vector<Sample> read_samples(const DatasetInfo& info, bool is_pretraining, int seed);

}  // namespace chaski::train
