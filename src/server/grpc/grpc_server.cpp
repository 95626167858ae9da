#include "server/grpc/grpc_server.h"

#include <thread>

#include <grpcpp/grpcpp.h>

#include "chaski/version.h"
#include "server/grpc/calls.h"
#include "server/grpc/messages.h"
#include "server/options.h"
#include "server/refusal.h"

namespace chaski::server::rpc {
namespace {

using grpc::ServerContext;
using grpc::Status;
using inference::ModelName;
using inference::Nothing;
using inference::Readiness;

constexpr int kMostCalls = 2048;

grpc::StatusCode code_of(const std::exception& error) {
  const std::map<int, grpc::StatusCode> codes = {{400, grpc::INVALID_ARGUMENT},
                                                 {404, grpc::NOT_FOUND},
                                                 {429, grpc::UNAVAILABLE},
                                                 {503, grpc::UNAVAILABLE}};
  return codes.contains(status_of(error)) ? codes.at(status_of(error)) : grpc::INTERNAL;
}

class Methods final : public inference::GRPCInferenceService::Service {
 public:
  explicit Methods(triton::Service& service) : service_(service) {}

  Status ServerLive(ServerContext* /*context*/, const Nothing* /*request*/,
                    Readiness* response) override {
    response->set_ready(service_.is_healthy());
    return Status::OK;
  }

  Status ServerReady(ServerContext* context, const Nothing* request, Readiness* response) override {
    return ServerLive(context, request, response);
  }

  Status ModelReady(ServerContext* context, const ModelName* model, Readiness* response) override {
    const Status status = guarded(*context, [&] { signature_of(*model); });
    response->set_ready(status.ok() && service_.is_healthy());
    return status.error_code() == grpc::NOT_FOUND ? Status::OK : status;
  }

  Status ServerMetadata(ServerContext* context, const Nothing* /*request*/,
                        inference::ServerMetadataResponse* response) override {
    return guarded(*context, [&] {
      response->set_name("chaski");
      response->set_version(kVersion);
      for (const char* extension : triton::kExtensions) response->add_extensions(extension);
    });
  }

  Status ModelMetadata(ServerContext* context, const ModelName* model,
                       inference::ModelMetadataResponse* response) override {
    return guarded(*context, [&] { describe(signature_of(*model), *response); });
  }

  Status ModelConfig(ServerContext* context, const ModelName* model,
                     inference::ModelConfigResponse* response) override {
    return guarded(*context, [&] { describe(signature_of(*model), *response); });
  }

  Status RepositoryIndex(ServerContext* context, const Nothing* /*request*/,
                         inference::RepositoryIndexResponse* response) override {
    return guarded(*context, [&] {
      for (const triton::Signature& signature : service_.signatures()) {
        auto& model = *response->add_models();
        model.set_name(signature.name);
        model.set_version(triton::kModelVersion);
        model.set_state("READY");
      }
    });
  }

  Status ModelInfer(ServerContext* context, const inference::ModelInferRequest* request,
                    inference::ModelInferResponse* response) override {
    return guarded(*context, [&] { infer(service_, *context, *request, *response); });
  }

  Status ModelStreamInfer(ServerContext* context, Stream* stream) override {
    return guarded(*context, [&] { infer_stream(service_, *context, *stream); });
  }

 private:
  const triton::Signature& signature_of(const ModelName& model) const {
    return service_.signature(model.name(), model.version());
  }

  /// Checks the key, and turns errors into statuses.
  Status guarded(const ServerContext& context, const std::function<void()>& call) const {
    const auto found = context.client_metadata().find("authorization");
    const grpc::string_ref sent = found == context.client_metadata().end() ? "" : found->second;
    if (!service_.admits({sent.data(), sent.size()})) {
      return {grpc::UNAUTHENTICATED,
              "this server needs its API key, as \"authorization: Bearer KEY\""};
    }
    try {
      call();
      return context.IsCancelled() ? Status::CANCELLED : Status::OK;
    } catch (const std::exception& error) {
      return {code_of(error), error.what()};
    }
  }

  triton::Service& service_;
};

class Server final : public GrpcServer {
 public:
  Server(triton::Service& service, const std::string& host, int port) : methods_(service) {
    // Its log would only repeat the error below.
    gpr_set_log_function([](gpr_log_func_args* /*entry*/) {});
    grpc::ServerBuilder builder;
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0)
        .AddListeningPort(host + ":" + std::to_string(port), grpc::InsecureServerCredentials(),
                          &port_)
        .SetMaxReceiveMessageSize(kMostBodyBytes)
        .SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMostCalls))
        .RegisterService(&methods_);
    server_ = builder.BuildAndStart();
    if (!server_ || port_ == 0)
      throw Error("cannot listen on port " + std::to_string(port) + "; change --grpc-port");
  }

  ~Server() override {
    if (!draining_.joinable()) drain(0);
  }

  int port() const override { return port_; }

  void drain(int seconds) override {
    const auto deadline = std::chrono::system_clock::now() + std::chrono::seconds(seconds);
    draining_ = std::jthread([this, deadline] { server_->Shutdown(deadline); });
  }

 private:
  Methods methods_;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
  std::jthread draining_;
};

}  // namespace

extern "C" GrpcServer* chaski_start_grpc(triton::Service& service, const std::string& host,
                                         int port) {
  return new Server(service, host, port);
}

}  // namespace chaski::server::rpc
