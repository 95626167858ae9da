#pragma once

#include "checkpoint/checkpoint.h"
#include "model/model.h"

namespace chaski::model {

/// Refuses unknown values of `--task` and `--pooling`.
void check_task_names(const ModelOptions& options);

/// Gives the model's spec the pooling head that its checkpoint or its options ask for, if any, and
/// the model the format of its texts. `tokenizer` may be null.
void choose_head(const checkpoint::Checkpoint& checkpoint, const tokenizer::Tokenizer* tokenizer,
                 Model& model);

}  // namespace chaski::model
