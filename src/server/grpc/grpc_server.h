#pragma once

#include <cstdint>
#include <string>

#include "server/triton/service.h"

namespace chaski::server {

/// Triton's protocol over gRPC, in a module of its own so that the program starts without gRPC.
class GrpcServer {
 public:
  /// Waits for `drain` to end, or else cancels what is under way.
  virtual ~GrpcServer() = default;

  virtual int port() const = 0;
  /// Takes no more calls, and cancels those that last longer than `seconds`. It does not wait.
  virtual void drain(int seconds) = 0;
};

/// The module's `chaski_start_grpc`. The caller owns what it returns.
using StartGrpc = GrpcServer* (*)(triton::Service& service, const std::string& host, int port,
                                  std::uint64_t buffer_bytes);

}  // namespace chaski::server
