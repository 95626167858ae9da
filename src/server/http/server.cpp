#include "server/http/server.h"

#include <algorithm>
#include <csignal>
#include <set>

#include "server/http/connection.h"

// After the header above, which has what this version of Asio forgets to include.
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/signal_set.hpp>
#include <fcntl.h>
#include <sys/resource.h>

#include "base/error.h"
#include "base/log.h"

namespace chaski::server {
namespace {

using asio::ip::tcp;
using boost::system::error_code;

constexpr std::chrono::milliseconds kPauseWithoutDescriptors(100);
// A connection's buffers and headers, apart from its body and its reply.
constexpr std::uint64_t kBytesPerConnection = 48 << 10;

/// Raises the limit on open files as far as it goes, and returns it.
std::uint64_t allow_many_connections() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  return files.rlim_cur;
}

}  // namespace

struct HttpServer::Parts {
  explicit Parts(ServerOptions given) : options(std::move(given)) {}

  void accept(ConnectionContext& context) {
    acceptor.async_accept([this, &context](error_code error, tcp::socket socket) {
      if (!acceptor.is_open()) return;
      if (error) {
        pause.expires_after(kPauseWithoutDescriptors);
        return pause.async_wait([this, &context](error_code) { accept(context); });
      }
      accept(context);
      if (connections.size() >= max_connections && !drop_most_silent()) return turn_away(socket);
      const auto connection = std::make_shared<HttpConnection>(std::move(socket), context);
      asio::co_spawn(sockets, connection->run(), [this, connection](const std::exception_ptr&) {
        connections.erase(connection.get());
        connection->hang_up();
        stop_if_drained();
      });
      connections.insert(connection.get());
    });
  }

  /// Makes room for a new connection, if any other is waiting for its client.
  bool drop_most_silent() {
    HttpConnection* const connection =
        std::ranges::min(connections, {}, &HttpConnection::silent_since);
    if (connection->silent_since() == HttpConnection::kNotSilent) return false;
    connection->hang_up();
    return true;
  }

  static void turn_away(tcp::socket& socket) {
    constexpr std::string_view kResponse =
        "HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nContent-Length: 0\r\n"
        "Connection: close\r\n\r\n";
    error_code ignored;
    socket.write_some(asio::buffer(kResponse), ignored);
  }

  /// A failed allocation ends the connection that it was for, and no other.
  void serve() {
    while (true) {
      try {
        sockets.run();
        return;
      } catch (const std::bad_alloc&) {
        continue;
      }
    }
  }

  void drain() {
    log_note("finishing the requests under way; signal again to stop at once");
    acceptor.close();
    for (HttpConnection* connection : connections) connection->drain();
    signals.async_wait([](error_code error, int signal) {
      if (!error) std::_Exit(128 + signal);
    });
    deadline.expires_after(std::chrono::seconds(options.shutdown_timeout));
    deadline.async_wait([this](error_code) { sockets.stop(); });
    stop_if_drained();
  }

  void stop_if_drained() {
    if (!acceptor.is_open() && connections.empty()) sockets.stop();
  }

  const ServerOptions options;
  asio::io_context sockets{1};
  std::uint64_t max_connections = 0;
  tcp::acceptor acceptor{sockets};
  tcp::endpoint endpoint;
  asio::signal_set signals{sockets};
  asio::steady_timer pause{sockets}, deadline{sockets};
  std::set<HttpConnection*> connections;
};

HttpServer::HttpServer(const ServerOptions& options) : parts_(std::make_unique<Parts>(options)) {
  try {
    const tcp::endpoint wanted =
        *tcp::resolver(parts_->sockets).resolve(options.host, std::to_string(options.port)).begin();
    parts_->acceptor = tcp::acceptor(parts_->sockets, wanted.protocol());
    // The processes that run ranks would otherwise hold the port, too.
    fcntl(parts_->acceptor.native_handle(), F_SETFD, FD_CLOEXEC);
    parts_->acceptor.set_option(tcp::acceptor::reuse_address(true));
    parts_->acceptor.bind(wanted);
    parts_->endpoint = parts_->acceptor.local_endpoint();
  } catch (const boost::system::system_error& error) {
    fail("cannot listen on {} port {}: {}; change --host or --port", options.host, options.port,
         error.code().message());
  }
}

HttpServer::~HttpServer() = default;

std::string HttpServer::host() const {
  const asio::ip::address address = parts_->endpoint.address();
  return address.is_v6() ? "[" + address.to_string() + "]" : address.to_string();
}

int HttpServer::port() const {
  return parts_->endpoint.port();
}

bool HttpServer::is_on_loopback() const {
  return parts_->endpoint.address().is_loopback();
}

void HttpServer::run(const HttpHandler& handler, Workers& workers, ServerMemory& memory,
                     const std::function<void()>& on_listening,
                     const std::function<void()>& on_draining) {
  error_code error;
  if (parts_->acceptor.listen(asio::socket_base::max_listen_connections, error)) {
    fail("cannot listen on port {}: {}; change --port", port(), error.message());
  }
  parts_->signals.add(SIGTERM);
  parts_->signals.add(SIGINT);
  parts_->signals.async_wait([&](error_code, int) {
    on_draining();
    parts_->drain();
  });
  // A quarter of the descriptors is left to files and to gRPC.
  parts_->max_connections =
      std::min(memory.part / kBytesPerConnection, allow_many_connections() / 4 * 3);
  ConnectionContext context{handler, workers, memory,
                            std::chrono::seconds(parts_->options.timeout_keep_alive),
                            !parts_->options.disable_log_requests};
  parts_->accept(context);
  on_listening();
  parts_->serve();

  // What is left holds tickets, which must go before the engine's thread does.
  parts_->acceptor.close();
  parts_->signals.clear();
  for (HttpConnection* connection : parts_->connections) connection->hang_up();
  while (!parts_->connections.empty()) {
    parts_->sockets.restart();
    parts_->sockets.run_one();
  }
}

void HttpServer::drain() {
  asio::post(parts_->sockets, [this] { parts_->signals.cancel(); });
}

void HttpServer::abort() {
  parts_->sockets.stop();
}

}  // namespace chaski::server
