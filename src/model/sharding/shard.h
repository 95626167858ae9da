#pragma once

#include "model/lora/adapter.h"
#include "model/model.h"

// Tensor parallelism. A rank has some heads, some of the width of the MLP and of each expert, and
// some of the vocabulary. Its attention output, its MLP's output and its embedding are each one
// term of a sum. Each rank has all of the streams' gates, the index of sparse attention and the
// n-grams.
namespace chaski::model {

/// The counts of ranks that divide the model, from 1 up.
std::vector<int> possible_ranks(const ModelSpec& spec);

/// Refuses a count that does not divide the model, and lists those that do.
void check_ranks(const ModelSpec& spec, int ranks);

/// It reads and copies no weights.
Model shard_of(Model whole, int rank, int ranks);
Adapter shard_of(Adapter adapter, const Model& whole, int rank, int ranks);

}  // namespace chaski::model
