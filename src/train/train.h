#pragma once

#include <functional>

#include "engine/executor/rank.h"
#include "train/job/job.h"

namespace chaski::train {

/// Runs a job to its end, in this process or on its ranks.
void train(const Job& job);

/// Gives a line of JSON for each sequence that the job would train on or hold out.
void for_each_example_line(const Job& job, const std::function<void(const std::string&)>& visit);

/// 1 outside mpirun.
int ranks_of_mpirun();

/// The program's engine::RankTask.
void run_as_rank(parallel::Bytes argument, const engine::RankResources& resources);

}  // namespace chaski::train
