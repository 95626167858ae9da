#include "server/grpc/messages.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include "chaski/error.h"
#include "server/options.h"

namespace chaski::server::rpc {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormatLite;

// Two bytes on the wire can be a whole message, and one byte a 64-bit integer in a list that
// doubles as it grows. Each is then converted.
constexpr std::uint64_t kBytesPerField = 384;
constexpr std::uint64_t kBytesPerPackedByte = 32;
constexpr std::uint64_t kCopiesOfBytes = 3;

[[noreturn]] void fail_to_parse() {
  throw Error("the message is not valid protobuf");
}

std::uint64_t parsed_bytes(google::protobuf::io::CodedInputStream& input,
                           const google::protobuf::Descriptor& type) {
  std::uint64_t bytes = 0;
  while (const std::uint32_t tag = input.ReadTag()) {
    bytes += kBytesPerField;
    const WireFormatLite::WireType wire_type = WireFormatLite::GetTagWireType(tag);
    if (wire_type != WireFormatLite::WIRETYPE_LENGTH_DELIMITED) {
      if (wire_type == WireFormatLite::WIRETYPE_START_GROUP ||
          !WireFormatLite::SkipField(&input, tag))
        fail_to_parse();
      continue;
    }
    int size = 0;
    if (!input.ReadVarintSizeAsInt(&size)) fail_to_parse();
    const FieldDescriptor* field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    if (field != nullptr && field->message_type() != nullptr) {
      const auto outer = input.PushLimit(size);
      bytes += parsed_bytes(input, *field->message_type());
      input.PopLimit(outer);
      continue;
    }
    const bool is_varints = field != nullptr && field->is_packed() &&
                            field->type() != FieldDescriptor::TYPE_FLOAT &&
                            field->type() != FieldDescriptor::TYPE_DOUBLE;
    bytes += size * (is_varints ? kBytesPerPackedByte : kCopiesOfBytes);
    if (!input.Skip(size)) fail_to_parse();
  }
  return bytes;
}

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

std::string take_bytes(grpc::ByteBuffer& buffer) {
  std::vector<grpc::Slice> slices;
  std::string bytes;
  bytes.reserve(buffer.Length());
  if (!buffer.Dump(&slices).ok()) fail_to_parse();
  for (const grpc::Slice& slice : slices)
    bytes.append(reinterpret_cast<const char*>(slice.begin()), slice.size());
  buffer.Clear();
  return bytes;
}

std::uint64_t parsed_request_bytes(const std::string& bytes) {
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                               static_cast<int>(bytes.size()));
  return parsed_bytes(input, *inference::ModelInferRequest::descriptor());
}

void parse(const std::string& bytes, google::protobuf::Message& message) {
  if (!message.ParseFromString(bytes)) fail_to_parse();
}

grpc::ByteBuffer serialized(const google::protobuf::Message& message) {
  // gRPC aborts if it cannot allocate, and a string throws.
  auto* bytes = new std::string(message.SerializeAsString());
  const grpc::Slice slice(
      bytes->data(), bytes->size(), [](void* text) { delete static_cast<std::string*>(text); },
      bytes);
  return {&slice, 1};
}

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
  // Longer ones are refused, and are not sent back with the error.
  if (request.model_name().size() <= kMaxRequestIdBytes)
    message.set_model_name(request.model_name());
  message.set_model_version(triton::kModelVersion);
  if (request.id().size() <= kMaxRequestIdBytes) message.set_id(request.id());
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
  config.set_max_batch_size(triton::kMaxBatch);
  config.mutable_model_transaction_policy()->set_decoupled(signature.streams());
  for (const triton::TensorSpec& spec : signature.inputs)
    describe_spec(spec, *config.add_input()).set_optional(spec.optional);
  for (const triton::TensorSpec& spec : signature.outputs)
    describe_spec(spec, *config.add_output());
}

}  // namespace chaski::server::rpc
