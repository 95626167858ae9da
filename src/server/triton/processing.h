#pragma once

#include <vector>

#include "server/served_model.h"
#include "server/triton/inputs.h"

// The two models that only tokenize. They add what their outputs take to `memory`.
namespace chaski::server::triton {

std::vector<Tensor> preprocess(const ServedModel& model, const Inputs& inputs, Reservation& memory);
std::vector<Tensor> postprocess(const ServedModel& model, const Inputs& inputs,
                                Reservation& memory);

}  // namespace chaski::server::triton
