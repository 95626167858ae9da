#pragma once

#include "parallel/group.h"
#include "train/data/training_data.h"
#include "train/output/run_state.h"

namespace chaski::train {

/// A job that has been checked, with all that each rank needs beside the model.
struct PreparedJob {
  Job job;
  Method method;
  TrainingData data;
  RunState state;
  std::string checkpoint;  ///< whose tensors go with `state`, or empty
};

/// What one rank may use.
struct Resources {
  parallel::Group* ranks;  ///< null for one process
  int threads;
  std::uint64_t memory;
};

/// Runs the updates that are left. The first rank reads and writes the job's files.
void run_updates(PreparedJob prepared, const model::Model& model, const Resources& resources);

}  // namespace chaski::train
