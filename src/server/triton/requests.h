#pragma once

#include "server/served_model.h"
#include "server/triton/inputs.h"

namespace chaski::server::triton {

/// One row of the inputs of `tensorrt_llm`, or of a model that `takes_text`.
Request read_request(const ServedModel& model, const Inputs& inputs, bool takes_text, int row);

/// Runs the engine's checks, and names the field of an error as Triton does.
engine::PreparedRequest prepare(const ServedModel& model, Request request, bool takes_text);

/// To each row.
int replies_in(const Inputs& inputs);

}  // namespace chaski::server::triton
