#include <charconv>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "server/triton/routes.h"
#include "server/triton/signatures.h"
#include "server/triton/tensor.h"

namespace chaski::server::triton {
namespace {

/// `write` adds one of the inference's responses to the HTTP response.
Answer answer_with(const std::shared_ptr<Inference>& inference, HttpResponse head,
                   const std::function<void(const InferResponse&, HttpResponse&)>& write) {
  Answer answer{std::move(head), inference->ticket(), [inference, write](HttpResponse& response) {
                  const std::vector<InferResponse> ready = inference->take();
                  for (const InferResponse& one : ready) write(one, response);
                  return !ready.empty() && ready.back().is_final;
                }};
  if (!answer.ticket) answer.proceed(answer.response);
  return answer;
}

Json envelope_for(const InferRequest& request) {
  Json envelope = {{"model_name", request.model}, {"model_version", kModelVersion}};
  if (!request.id.empty()) envelope["id"] = request.id;
  return envelope;
}

/// A key that names no input is a parameter, which these models do not use.
void add_flat_inputs(const Signature& signature, const Json& object, InferRequest& request) {
  for (const auto& entry : object.items()) {
    if (entry.value().is_null()) continue;
    const auto spec = std::ranges::find(signature.inputs, entry.key(), &TensorSpec::name);
    if (spec == signature.inputs.end()) {
      if (is_unsupported_input(entry.key())) fail_field(entry.key(), "is not supported");
      continue;
    }
    Tensor& tensor = request.inputs.emplace_back(Tensor{spec->name, spec->type, spec->dims});
    std::ranges::replace(tensor.shape, -1, 1);
    tensor.shape.back() =
        add_json(entry.value(), tensor) / (spec->dims.size() > 1 ? tensor.shape[0] : 1);
  }
}

Json flat_outputs(const InferResponse& response, Json object) {
  for (const Tensor& tensor : response.outputs) {
    Json values = to_json(tensor);
    object[tensor.name] = std::move(values.size() == 1 ? values[0] : values);
  }
  return object;
}

std::size_t json_size_of(const HttpRequest& http) {
  const std::string stated = http.header("inference-header-content-length");
  std::size_t size = http.body.size();
  const auto [end, error] = std::from_chars(stated.data(), stated.data() + stated.size(), size);
  if (!stated.empty() && (error != std::errc() || *end != '\0' || size > http.body.size())) {
    fail_field("Inference-Header-Content-Length", "should be at most the body's {} bytes",
               http.body.size());
  }
  return size;
}

template <typename T>
std::optional<T> parameter_of(const Fields& holder, std::string_view key) {
  const std::optional<Fields> parameters = holder.child("parameters");
  return parameters ? parameters->find<T>(key) : std::nullopt;
}

const Json& list_in(const Json& body, const std::string& key) {
  static const Json none = Json::array();
  if (!body.contains(key) || body.at(key).is_null()) return none;
  if (!body.at(key).is_array()) fail_field(key, "should be a list");
  return body.at(key);
}

/// Takes its bytes from the front of `binary`, if it has them there.
Tensor read_tensor(const Json& input, std::string_view& binary) {
  const Fields fields = Fields::of_request(input, "inputs.");
  const auto shape = fields.require<std::vector<int>>("shape");
  Tensor tensor{fields.require<std::string>("name"),
                fields.require<std::string>("datatype"),
                {shape.begin(), shape.end()}};
  if (const auto size = parameter_of<std::int64_t>(fields, "binary_data_size")) {
    if (*size < 0 || *size > std::ssize(binary))
      fail_field(tensor.name, "has a binary_data_size past the end of the body");
    tensor.bytes = binary.substr(0, *size);
    binary.remove_prefix(*size);
  } else if (fields.has("data")) {
    add_json(input.at("data"), tensor);
  } else {
    fail_field(tensor.name, "needs data or a binary_data_size");
  }
  return tensor;
}

HttpResponse with_tensors(Json envelope, const InferResponse& response,
                          const std::map<std::string, bool>& is_binary) {
  std::optional<std::string> binary;
  Json& outputs = envelope["outputs"] = Json::array();
  for (const Tensor& tensor : response.outputs) {
    Json& output = outputs.emplace_back(
        Json{{"name", tensor.name}, {"datatype", tensor.type}, {"shape", tensor.shape}});
    if (is_binary.at(tensor.name)) {
      output["parameters"] = {{"binary_data_size", tensor.bytes.size()}};
      binary = std::move(binary).value_or("") + tensor.bytes;
    } else {
      output["data"] = to_json(tensor);
    }
  }
  HttpResponse http = json_response(envelope);
  if (!binary) return http;
  http.headers = {{"Content-Type", "application/octet-stream"},
                  {"Inference-Header-Content-Length", std::to_string(http.body.size())}};
  http.body += *binary;
  return http;
}

}  // namespace

Answer generate(Service& service, InferRequest request, const HttpRequest& http) {
  const Signature& signature = service.signature(request.model, request.version);
  const Json body = parse_json(http.body, "the body");
  const Fields fields = Fields::of_request(body);
  request.id = fields.get<std::string>("id", "");
  add_flat_inputs(signature, body, request);
  if (fields.child("parameters")) add_flat_inputs(signature, body.at("parameters"), request);

  Json envelope = envelope_for(request);
  if (request.model == "ensemble")
    envelope.update({{"sequence_end", false}, {"sequence_id", 0}, {"sequence_start", false}});
  const bool as_events = request.may_stream;
  return answer_with(service.start(request), as_events ? event_stream() : json_response({}),
                     [envelope, as_events](const InferResponse& one, HttpResponse& response) {
                       const Json object = flat_outputs(one, envelope);
                       response.body = as_events ? std::move(response.body) + stream_event(object)
                                                 : json_text(object);
                     });
}

Answer infer(Service& service, InferRequest request, const HttpRequest& http) {
  const std::string_view whole = http.body;
  const Json body = parse_json(whole.substr(0, json_size_of(http)), "the body");
  const Fields fields = Fields::of_request(body);
  request.id = fields.get<std::string>("id", "");
  std::string_view binary = whole.substr(json_size_of(http));
  for (const Json& input : list_in(body, "inputs"))
    request.inputs.push_back(read_tensor(input, binary));
  if (!binary.empty()) fail_field("inputs", "leave {} bytes of the body unused", binary.size());

  const bool all_binary = parameter_of<bool>(fields, "binary_data_output").value_or(false);
  std::map<std::string, bool> is_binary;
  for (const TensorSpec& spec : service.signature(request.model, request.version).outputs)
    is_binary[spec.name] = all_binary;
  for (const Json& item : list_in(body, "outputs")) {
    const Fields output = Fields::of_request(item, "outputs.");
    request.outputs.push_back(output.require<std::string>("name"));
    is_binary[request.outputs.back()] =
        parameter_of<bool>(output, "binary_data").value_or(all_binary);
    if (parameter_of<std::string>(output, "shared_memory_region"))
      fail_field("shared_memory_region", "is not supported");
  }
  return answer_with(service.start(request), {},
                     [envelope = envelope_for(request), is_binary](const InferResponse& one,
                                                                   HttpResponse& response) {
                       response = with_tensors(envelope, one, is_binary);
                     });
}

}  // namespace chaski::server::triton
