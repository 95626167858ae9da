#pragma once

#include "model/loading/tensor_finder.h"
#include "model/loading/tensor_names.h"
#include "model/spec.h"

// From any checkpoint's modules to the one arrangement that the decoder runs.
namespace chaski::model {

LayerWeights find_layer(const ModelSpec& spec, const TensorNames& names, int index,
                        TensorFinder& tensors);

ModelWeights find_weights(const ModelSpec& spec, const TensorNames& names, TensorFinder& tensors);

}  // namespace chaski::model
