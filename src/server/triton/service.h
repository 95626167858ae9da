#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

// Triton's protocol without a transport. The gRPC module knows nothing else of the program.
namespace chaski::server {
class Reservation;
class Ticket;
}  // namespace chaski::server

namespace chaski::server::triton {

struct Tensor {
  std::string name;
  std::string type;  ///< such as "INT32"
  std::vector<std::int64_t> shape;
  std::string bytes;  ///< in the protocol's binary encoding
};

struct TensorSpec {
  std::string name;
  std::string type;
  std::vector<std::int64_t> dims;  ///< without the batch
  bool optional = true;

  std::string config_type() const { return "TYPE_" + (type == "BYTES" ? "STRING" : type); }
};

struct Signature {
  std::string name, platform, backend;
  std::vector<TensorSpec> inputs, outputs;

  bool streams() const { return !name.ends_with("processing"); }
};

inline constexpr const char* kModelVersion = "1";
inline constexpr int kMaxBatch = 256;
inline constexpr std::array kExtensions = {"binary_tensor_data", "generate", "model_configuration",
                                           "model_repository"};

struct InferRequest {
  std::string model, version, id;
  std::string peer;                     ///< tells apart clients that use the same id
  std::string authorization;            ///< the value of that header
  std::shared_ptr<Reservation> memory;  ///< for what is made of the inputs
  bool may_stream = false;
  std::vector<Tensor> inputs;
  std::vector<std::string> outputs;       ///< empty means the usual ones
  std::vector<std::string> json_outputs;  ///< those that will be written as JSON, if they are given
};

struct InferResponse {
  std::vector<Tensor> outputs;
  bool is_final = true;
};

/// A request under way. Dropping it cancels it.
class Inference {
 public:
  virtual ~Inference() = default;

  /// Null if the answer needs no waiting.
  virtual std::shared_ptr<Ticket> ticket() const { return nullptr; }
  /// See Mailbox::on_ready.
  virtual void on_ready(const std::function<void()>& wake) { wake(); }
  /// See Mailbox::ready_bytes.
  virtual std::uint64_t ready_bytes() const { return 0; }
  /// Throws if the model failed.
  virtual std::vector<InferResponse> take() = 0;
};

/// Threads may call it at once. It refuses with an Error, whose status `status_of` gives.
class Service {
 public:
  virtual ~Service() = default;

  virtual bool has_key(std::string_view authorization) const = 0;
  /// Memory for a message as it came, and for what is made of it.
  virtual std::shared_ptr<Reservation> reserve_body(std::uint64_t bytes) = 0;
  virtual std::shared_ptr<Reservation> reserve(std::uint64_t bytes) = 0;
  /// See Workers::post.
  virtual void post(std::uint64_t bytes, std::function<void()> job) = 0;

  virtual bool is_healthy() const = 0;
  virtual const std::vector<Signature>& signatures() const = 0;
  /// An empty version means the only one.
  virtual const Signature& signature(const std::string& model,
                                     const std::string& version) const = 0;
  virtual std::unique_ptr<Inference> start(const InferRequest& request) = 0;
};

}  // namespace chaski::server::triton
