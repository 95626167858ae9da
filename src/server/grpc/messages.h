#pragma once

#include <inference.pb.h>

#include "server/triton/service.h"

// Between the protocol's messages and the service's records.
namespace chaski::server::rpc {

triton::InferRequest from_message(const inference::ModelInferRequest& message);

/// A response with no outputs.
inference::ModelInferResponse envelope_for(const inference::ModelInferRequest& request);
void add_outputs(triton::InferResponse response, inference::ModelInferResponse& message);

void describe(const triton::Signature& signature, inference::ModelMetadataResponse& message);
void describe(const triton::Signature& signature, inference::ModelConfigResponse& message);

}  // namespace chaski::server::rpc
