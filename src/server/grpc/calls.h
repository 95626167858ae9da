#pragma once

#include <inference.grpc.pb.h>

#include "server/triton/service.h"

// The two calls that run a model. Each keeps its thread until it is answered or cancelled.
namespace chaski::server::rpc {

using Stream =
    grpc::ServerReaderWriter<inference::ModelStreamInferResponse, inference::ModelInferRequest>;

void infer(triton::Service& service, grpc::ServerContext& context,
           const inference::ModelInferRequest& request, inference::ModelInferResponse& response);

/// Answers a stream's requests side by side, until the client has sent its last and has every
/// answer.
void infer_stream(triton::Service& service, grpc::ServerContext& context, Stream& stream);

}  // namespace chaski::server::rpc
