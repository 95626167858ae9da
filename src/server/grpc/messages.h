#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <inference.pb.h>

#include "server/triton/service.h"

// Between the protocol's messages and the service's records.
namespace chaski::server::rpc {

/// Empties `buffer`.
std::string take_bytes(grpc::ByteBuffer& buffer);
/// The memory that a ModelInferRequest with these bytes takes once it has been parsed and
/// converted.
std::uint64_t parsed_request_bytes(const std::string& bytes);
void parse(const std::string& bytes, google::protobuf::Message& message);
grpc::ByteBuffer serialized(const google::protobuf::Message& message);

triton::InferRequest from_message(const inference::ModelInferRequest& message);

/// A response with no outputs.
inference::ModelInferResponse envelope_for(const inference::ModelInferRequest& request);
void add_outputs(triton::InferResponse response, inference::ModelInferResponse& message);

void describe(const triton::Signature& signature, inference::ModelMetadataResponse& message);
void describe(const triton::Signature& signature, inference::ModelConfigResponse& message);

}  // namespace chaski::server::rpc
