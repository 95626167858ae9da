#include "server/grpc/methods.h"

#include <algorithm>
#include <array>

#include "chaski/version.h"
#include "server/grpc/messages.h"
#include "server/refusal.h"

namespace chaski::server::rpc {
namespace {

using triton::Service;

const triton::Signature& signature_of(const Service& service, const std::string& request) {
  inference::ModelName model;
  parse(request, model);
  return service.signature(model.name(), model.version());
}

grpc::ByteBuffer readiness(bool is_ready) {
  inference::Readiness response;
  response.set_ready(is_ready);
  return serialized(response);
}

grpc::ByteBuffer server_ready(const Service& service, const std::string& /*request*/) {
  return readiness(service.is_healthy());
}

grpc::ByteBuffer model_ready(const Service& service, const std::string& request) {
  try {
    signature_of(service, request);
  } catch (const Refusal&) {
    return readiness(false);
  }
  return readiness(service.is_healthy());
}

grpc::ByteBuffer server_metadata(const Service& /*service*/, const std::string& /*request*/) {
  inference::ServerMetadataResponse response;
  response.set_name("chaski");
  response.set_version(kVersion);
  for (const char* extension : triton::kExtensions) response.add_extensions(extension);
  return serialized(response);
}

template <typename Response>
grpc::ByteBuffer describe_model(const Service& service, const std::string& request) {
  Response response;
  describe(signature_of(service, request), response);
  return serialized(response);
}

grpc::ByteBuffer repository_index(const Service& service, const std::string& /*request*/) {
  inference::RepositoryIndexResponse response;
  for (const triton::Signature& signature : service.signatures()) {
    auto& model = *response.add_models();
    model.set_name(signature.name);
    model.set_version(triton::kModelVersion);
    model.set_state("READY");
  }
  return serialized(response);
}

using Kind = Method::Kind;

constexpr auto kMethods = std::to_array<Method>({
    {"ServerLive", Kind::Health, server_ready},
    {"ServerReady", Kind::Health, server_ready},
    {"ModelReady", Kind::Metadata, model_ready},
    {"ServerMetadata", Kind::Metadata, server_metadata},
    {"ModelMetadata", Kind::Metadata, describe_model<inference::ModelMetadataResponse>},
    {"ModelConfig", Kind::Metadata, describe_model<inference::ModelConfigResponse>},
    {"RepositoryIndex", Kind::Metadata, repository_index},
    {"ModelInfer", Kind::Infer, nullptr},
    {"ModelStreamInfer", Kind::StreamInfer, nullptr},
});

}  // namespace

const Method* find_method(std::string_view path) {
  constexpr std::string_view kService = "/inference.GRPCInferenceService/";
  if (!path.starts_with(kService)) return nullptr;
  const auto* found = std::ranges::find(kMethods, path.substr(kService.size()), &Method::name);
  return found == kMethods.end() ? nullptr : found;
}

}  // namespace chaski::server::rpc
