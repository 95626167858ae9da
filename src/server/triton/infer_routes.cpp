#include <algorithm>
#include <charconv>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_text.h"
#include "server/triton/routes.h"
#include "server/triton/signatures.h"
#include "server/triton/tensor.h"

namespace chaski::server::triton {
namespace {

using Write = std::function<void(const InferResponse&, HttpResponse&)>;

/// `write` appends one of the inference's responses to the HTTP response.
Answer answer_with(Service& service, const InferRequest& request, const Write& write) {
  const std::shared_ptr<Inference> inference = service.start(request);
  const std::shared_ptr<Ticket> ticket = inference->ticket();
  std::shared_ptr<Reservation> memory = ticket ? ticket->text_memory() : service.reserve(0);
  Answer answer{
      request.may_stream ? event_stream(std::move(memory)) : json_pieces(std::move(memory)), ticket,
      [inference, write](HttpResponse& response) {
        const std::vector<InferResponse> ready = inference->take();
        for (const InferResponse& one : ready) write(one, response);
        return !ready.empty() && ready.back().is_final;
      }};
  if (!ticket) std::exchange(answer.proceed, {})(answer.response);
  return answer;
}

void append_values(const Tensor& tensor, bool as_list, HttpResponse& response) {
  if (as_list) response.append("[");
  append_json_values(tensor, response);
  if (as_list) response.append("]");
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
    // Later releases of the back end renamed two inputs.
    const std::string name = entry.key() == "seed"         ? "random_seed"
                             : entry.key() == "min_tokens" ? "min_length"
                                                           : entry.key();
    const auto spec = std::ranges::find(signature.inputs, name, &TensorSpec::name);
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

void append_flat_outputs(const Json& envelope, const InferResponse& outputs,
                         HttpResponse& response) {
  response.append(open_json_object(envelope));
  for (const Tensor& tensor : outputs.outputs) {
    response.append("," + json_text(tensor.name) + ":");
    append_values(tensor, count_elements(tensor) != 1, response);
  }
  response.append("}");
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

void append_tensors(const Json& envelope, const InferResponse& outputs,
                    const std::vector<std::string>& json_outputs, HttpResponse& response) {
  std::vector<std::string_view> binary;
  response.append(open_json_object(envelope) + R"(,"outputs":[)");
  for (const Tensor& tensor : outputs.outputs) {
    if (&tensor != outputs.outputs.data()) response.append(",");
    Json output = {{"name", tensor.name}, {"datatype", tensor.type}, {"shape", tensor.shape}};
    if (std::ranges::count(json_outputs, tensor.name) == 0) {
      output["parameters"] = {{"binary_data_size", tensor.bytes.size()}};
      response.append(json_text(output));
      binary.emplace_back(tensor.bytes);
    } else {
      response.append(open_json_object(output) + R"(,"data":)");
      append_values(tensor, true, response);
      response.append("}");
    }
  }
  response.append("]}");
  if (binary.empty()) return;
  response.headers = {{"Content-Type", "application/octet-stream"},
                      {"Inference-Header-Content-Length", std::to_string(response.body.size())}};
  for (const std::string_view bytes : binary) response.append(bytes);
}

}  // namespace

Answer generate(Service& service, InferRequest request, const HttpRequest& http) {
  const Signature& signature = service.signature(request.model, request.version);
  const Json body = http.parse_json(http.body);
  const Fields fields = Fields::of_request(body);
  request.id = fields.get<std::string>("id", "");
  add_flat_inputs(signature, body, request);
  if (fields.child("parameters")) add_flat_inputs(signature, body.at("parameters"), request);

  Json envelope = envelope_for(request);
  if (request.model == "ensemble")
    envelope.update({{"sequence_end", false}, {"sequence_id", 0}, {"sequence_start", false}});
  for (const TensorSpec& spec : signature.outputs) request.json_outputs.push_back(spec.name);
  return answer_with(
      service, request,
      [envelope, as_events = request.may_stream](const InferResponse& one, HttpResponse& response) {
        if (as_events) response.append("data: ");
        append_flat_outputs(envelope, one, response);
        if (as_events) response.append("\n\n");
      });
}

Answer infer(Service& service, InferRequest request, const HttpRequest& http) {
  const std::string_view whole = http.body;
  const Json body = http.parse_json(whole.substr(0, json_size_of(http)));
  http.memory->add(whole.size() - json_size_of(http));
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
  for (const auto& [name, binary_wanted] : is_binary) {
    if (!binary_wanted) request.json_outputs.push_back(name);
  }
  return answer_with(service, request,
                     [envelope = envelope_for(request), as_json = request.json_outputs](
                         const InferResponse& one, HttpResponse& response) {
                       append_tensors(envelope, one, as_json, response);
                     });
}

}  // namespace chaski::server::triton
