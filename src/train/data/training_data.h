#pragma once

#include "base/thread_pool.h"
#include "model/lora/trained_with.h"
#include "train/data/example.h"
#include "train/job/job.h"

namespace chaski::train {

struct TrainingData {
  std::vector<Example> training, held_out;
  model::TrainedWith trained_with;
};

/// Reads, encodes and packs the job's data sets. It says how many records were cut, and names those
/// that were dropped.
TrainingData load_data(const model::Model& model, const Job& job, ThreadPool& pool);

}  // namespace chaski::train
