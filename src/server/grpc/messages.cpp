#include "server/grpc/messages.h"

#include "chaski/error.h"

namespace chaski::server::rpc {
namespace {

/// Typed contents hold narrow integers in 32 bits, so the tensor takes that type.
void add_contents(const inference::Tensor::Contents& contents, triton::Tensor& tensor) {
  const auto add = [&](const auto& values) {
    tensor.bytes.append(reinterpret_cast<const char*>(values.data()),
                        values.size() * sizeof *values.data());
  };
  std::string& type = tensor.type;
  if (type == "INT8" || type == "INT16") type = "INT32";
  if (type == "UINT8" || type == "UINT16") type = "UINT32";
  if (type == "BOOL") add(contents.bool_contents());
  if (type == "INT32") add(contents.int_contents());
  if (type == "INT64") add(contents.int64_contents());
  if (type == "UINT32") add(contents.uint_contents());
  if (type == "UINT64") add(contents.uint64_contents());
  if (type == "FP32") add(contents.fp32_contents());
  if (type == "FP64") add(contents.fp64_contents());
  if (type != "BYTES") return;
  for (const std::string& text : contents.bytes_contents()) {
    add(std::array{static_cast<std::uint32_t>(text.size())});
    add(text);
  }
}

void describe_tensor(const std::string& name, const std::string& type,
                     const std::vector<std::int64_t>& sizes, inference::Tensor& tensor) {
  tensor.set_name(name);
  tensor.set_datatype(type);
  tensor.mutable_shape()->Add(sizes.begin(), sizes.end());
}

template <typename Message>
Message& describe_spec(const triton::TensorSpec& spec, Message& message) {
  auto type = inference::ModelConfigResponse::TYPE_INVALID;
  inference::ModelConfigResponse::DataType_Parse(spec.config_type(), &type);
  message.set_name(spec.name);
  message.set_data_type(type);
  message.mutable_dims()->Add(spec.dims.begin(), spec.dims.end());
  return message;
}

}  // namespace

triton::InferRequest from_message(const inference::ModelInferRequest& message) {
  const bool is_raw = message.raw_input_contents_size() > 0;
  if (is_raw && message.raw_input_contents_size() != message.inputs_size()) {
    throw FieldError("raw_input_contents", "should have one entry for each input");
  }
  triton::InferRequest request{message.model_name(), message.model_version(), message.id()};
  for (int index = 0; const inference::Tensor& input : message.inputs()) {
    request.inputs.push_back({input.name(),
                              input.datatype(),
                              {input.shape().begin(), input.shape().end()},
                              is_raw ? message.raw_input_contents(index++) : ""});
    if (!is_raw) add_contents(input.contents(), request.inputs.back());
  }
  for (const auto& output : message.outputs()) request.outputs.push_back(output.name());
  return request;
}

inference::ModelInferResponse envelope_for(const inference::ModelInferRequest& request) {
  inference::ModelInferResponse message;
  message.set_model_name(request.model_name());
  message.set_model_version(triton::kModelVersion);
  message.set_id(request.id());
  return message;
}

void add_outputs(triton::InferResponse response, inference::ModelInferResponse& message) {
  for (triton::Tensor& tensor : response.outputs) {
    describe_tensor(tensor.name, tensor.type, tensor.shape, *message.add_outputs());
    message.add_raw_output_contents(std::move(tensor.bytes));
  }
}

void describe(const triton::Signature& signature, inference::ModelMetadataResponse& message) {
  message.set_name(signature.name);
  message.add_versions(triton::kModelVersion);
  message.set_platform(signature.platform);
  const auto add = [](const triton::TensorSpec& spec, inference::Tensor& tensor) {
    tensor.add_shape(-1);
    describe_tensor(spec.name, spec.type, spec.dims, tensor);
  };
  for (const triton::TensorSpec& spec : signature.inputs) add(spec, *message.add_inputs());
  for (const triton::TensorSpec& spec : signature.outputs) add(spec, *message.add_outputs());
}

void describe(const triton::Signature& signature, inference::ModelConfigResponse& message) {
  auto& config = *message.mutable_config();
  config.set_name(signature.name);
  config.set_platform(signature.platform);
  config.set_backend(signature.backend);
  config.set_max_batch_size(triton::kMostBatch);
  config.mutable_model_transaction_policy()->set_decoupled(signature.streams());
  for (const triton::TensorSpec& spec : signature.inputs)
    describe_spec(spec, *config.add_input()).set_optional(spec.optional);
  for (const triton::TensorSpec& spec : signature.outputs)
    describe_spec(spec, *config.add_output());
}

}  // namespace chaski::server::rpc
