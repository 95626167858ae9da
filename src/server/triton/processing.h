#pragma once

#include <vector>

#include "server/served_model.h"
#include "server/triton/inputs.h"

// The two models that only tokenize.
namespace chaski::server::triton {

std::vector<Tensor> preprocess(const ServedModel& model, const Inputs& inputs);
std::vector<Tensor> postprocess(const ServedModel& model, const Inputs& inputs);

}  // namespace chaski::server::triton
