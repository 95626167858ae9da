#include "server/grpc/grpc_server.h"

#include <algorithm>
#include <thread>

#include <grpcpp/grpcpp.h>

#include "chaski/error.h"
#include "server/grpc/call.h"
#include "server/options.h"

namespace chaski::server::rpc {
namespace {

constexpr int kMaxCallsOfConnection = 2048;
// gRPC's own records of a call, which its quota does not limit.
constexpr std::uint64_t kBytesPerCall = 32 << 10;

class Server final : public GrpcServer {
 public:
  Server(triton::Service& service, const std::string& host, int port, std::uint64_t buffer_bytes)
      : service_(service), max_calls_(buffer_bytes / kBytesPerCall) {
    // Its log would only repeat the error below.
    gpr_set_log_function([](gpr_log_func_args* /*entry*/) {});
    grpc::ServerBuilder builder;
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0)
        .AddChannelArgument(
            GRPC_ARG_MAX_CONCURRENT_STREAMS,
            static_cast<int>(std::min<std::uint64_t>(kMaxCallsOfConnection, max_calls_ / 2)))
        .AddListeningPort(host + ":" + std::to_string(port), grpc::InsecureServerCredentials(),
                          &port_)
        .SetMaxReceiveMessageSize(kMaxBodyBytes)
        // gRPC inflates a message whole before it looks at its size.
        .SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false)
        .SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false)
        .SetResourceQuota(grpc::ResourceQuota().Resize(buffer_bytes))
        .RegisterAsyncGenericService(&methods_);
    loop_.emplace(builder.AddCompletionQueue());
    server_ = builder.BuildAndStart();
    if (!server_ || port_ == 0)
      throw Error("cannot listen on port " + std::to_string(port) + "; change --grpc-port");
    await_call();
    thread_ = std::jthread([this] { loop_->run(); });
  }

  ~Server() override {
    if (!draining_.joinable()) drain(0);
    draining_.join();
    loop_->post([this] {
      is_stopping_ = true;
      stop_if_idle();
    });
    thread_.join();
  }

  int port() const override { return port_; }

  void drain(int seconds) override {
    const auto deadline = std::chrono::system_clock::now() + std::chrono::seconds(seconds);
    draining_ = std::jthread([this, deadline] { server_->Shutdown(deadline); });
  }

 private:
  void await_call() {
    ++calls_;
    const auto on_end = [this] {
      --calls_;
      stop_if_idle();
    };
    std::make_shared<Call>(service_, *loop_, on_end)->await(methods_, [this](bool came) {
      if (came) await_call();
      return calls_ <= max_calls_;
    });
  }

  void stop_if_idle() {
    if (is_stopping_ && calls_ == 0) loop_->queue()->Shutdown();
  }

  triton::Service& service_;
  const std::uint64_t max_calls_;
  grpc::AsyncGenericService methods_;
  std::optional<EventLoop> loop_;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
  std::uint64_t calls_ = 0;  ///< with the one that waits for a client
  bool is_stopping_ = false;
  std::jthread thread_, draining_;
};

}  // namespace

extern "C" GrpcServer* chaski_start_grpc(triton::Service& service, const std::string& host,
                                         int port, std::uint64_t buffer_bytes) {
  return new Server(service, host, port, buffer_bytes);
}

}  // namespace chaski::server::rpc
