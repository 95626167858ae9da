#pragma once

#include <functional>
#include <memory>

#include "server/http/http.h"
#include "server/options.h"
#include "server/workers.h"

namespace chaski::server {

class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  /// Refuses a request by its headers alone, or else returns the most bytes that its body may have.
  virtual std::size_t screen(const HttpRequest& request) const = 0;
  /// Threads call these at once. Neither `answer` nor what it returns may throw, and `request`
  /// outlives both.
  virtual Answer answer(const HttpRequest& request) const = 0;
  virtual HttpResponse refuse(const HttpRequest& request, const std::exception& error) const = 0;
};

/// One thread serves every socket, and `workers` do what may take long.
class HttpServer {
 public:
  /// Takes the port at once, but turns connections away until `run`.
  explicit HttpServer(const ServerOptions& options);
  ~HttpServer();

  /// Such as "127.0.0.1" or "[::1]".
  std::string host() const;
  int port() const;
  bool is_on_loopback() const;

  /// Serves until SIGTERM or SIGINT, and then until the requests under way are answered.
  void run(const HttpHandler& handler, Workers& workers, ServerMemory& memory,
           const std::function<void()>& on_listening, const std::function<void()>& on_draining);

  /// Does what those signals do, from any thread.
  void drain();
  /// Ends `run` at once, from any thread.
  void abort();

 private:
  struct Parts;

  std::unique_ptr<Parts> parts_;
};

}  // namespace chaski::server
