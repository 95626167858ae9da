#pragma once

#include <string>
#include <string_view>

#include <grpcpp/support/byte_buffer.h>

#include "server/triton/service.h"

namespace chaski::server::rpc {

/// A method of the protocol.
struct Method {
  enum class Kind { Health, Metadata, Infer, StreamInfer };

  std::string_view name;
  Kind kind;
  /// For the first two kinds, which are answered at once.
  grpc::ByteBuffer (*answer)(const triton::Service& service, const std::string& request);
};

/// Null if there is none with that path.
const Method* find_method(std::string_view path);

}  // namespace chaski::server::rpc
