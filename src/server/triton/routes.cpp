#include "server/triton/routes.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "chaski/version.h"
#include "server/refusal.h"
#include "text/python_strings.h"

namespace chaski::server::triton {
namespace {

Json metadata_of(const Signature& signature) {
  const auto listed = [](const std::vector<TensorSpec>& specs) {
    Json list;
    for (TensorSpec spec : specs) {
      spec.dims.insert(spec.dims.begin(), -1);
      list.push_back({{"name", spec.name}, {"datatype", spec.type}, {"shape", spec.dims}});
    }
    return list;
  };
  return {{"name", signature.name},
          {"versions", Json::array({kModelVersion})},
          {"platform", signature.platform},
          {"inputs", listed(signature.inputs)},
          {"outputs", listed(signature.outputs)}};
}

Json config_of(const Signature& signature) {
  Json config = {{"name", signature.name},
                 {"platform", signature.platform},
                 {"backend", signature.backend},
                 {"max_batch_size", kMaxBatch},
                 {"parameters", Json::object()},
                 {"model_transaction_policy", {{"decoupled", signature.streams()}}}};
  const auto described = [](const TensorSpec& spec) {
    return Json{{"name", spec.name}, {"data_type", spec.config_type()}, {"dims", spec.dims}};
  };
  for (const TensorSpec& spec : signature.inputs)
    config["input"].emplace_back(described(spec))["optional"] = spec.optional;
  for (const TensorSpec& spec : signature.outputs) config["output"].push_back(described(spec));
  return config;
}

Json index_of(const Service& service) {
  Json models;
  for (const Signature& signature : service.signatures()) {
    models.push_back(
        {{"name", signature.name}, {"version", kModelVersion}, {"state", "READY"}, {"reason", ""}});
  }
  return models;
}

[[noreturn]] void fail_no_route(const HttpRequest& http) {
  throw Refusal(404, fmt::format("there is no route {:.200}", http.path));
}

/// `steps` is the path after /v2/models/.
Answer answer_for_model(Service& service, const HttpRequest& http,
                        std::span<const std::string_view> steps) {
  InferRequest request{.model = std::string(steps[0]),
                       .peer = http.peer,
                       .authorization = http.authorization(service),
                       .memory = http.memory};
  const bool has_version = steps.size() > 2 && steps[1] == "versions";
  if (has_version) request.version = steps[2];
  steps = steps.subspan(has_version ? 3 : 1);
  if (steps.size() > 1) fail_no_route(http);
  const std::string_view action = steps.empty() ? "" : steps[0];
  if (action == "stats" || request.model == "stats")
    throw Refusal(501, "statistics are not supported; use /metrics");

  const Signature& signature = service.signature(request.model, request.version);
  if (action.empty() || action == "config" || action == "ready") {
    require_method(http, "GET");
    if (action == "ready" && !service.is_healthy())
      throw Refusal(503, "the device has failed or stalled");
    if (action == "ready") return {};
    return {json_response(action.empty() ? metadata_of(signature) : config_of(signature))};
  }
  request.may_stream = action == "generate_stream";
  if (action != "infer" && action != "generate" && !request.may_stream) fail_no_route(http);
  require_method(http, "POST");
  return (action == "infer" ? infer : generate)(service, std::move(request), http);
}

}  // namespace

Answer answer(Service& service, const HttpRequest& request) {
  const std::string_view path = text::strip_right(request.path, "/");
  constexpr std::string_view kModels = "/v2/models/";
  if (path.starts_with(kModels))
    return answer_for_model(service, request, text::split(path.substr(kModels.size()), "/"));
  if (path.starts_with("/v2/repository/models/"))
    throw Refusal(501, "models cannot be loaded or unloaded");
  if (path == "/v2/repository/index") {
    require_method(request, "POST");
    return {json_response(index_of(service))};
  }
  if (path != "/v2") fail_no_route(request);
  require_method(request, "GET");
  return {json_response({{"name", "chaski"}, {"version", kVersion}, {"extensions", kExtensions}})};
}

}  // namespace chaski::server::triton
