#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include <boost/asio/awaitable.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>

#include "server/http/server.h"

namespace chaski::server {

namespace asio = boost::asio;

/// What all connections of a server share. Only the thread of the sockets uses it.
struct ConnectionContext {
  const HttpHandler& handler;
  Workers& workers;
  ServerMemory& memory;
  std::chrono::seconds patience;  ///< with a client that neither sends nor reads
  bool logs_requests;
  int large_bodies_with_workers = 0;
};

/// One client's socket, from its first request to its last. It lives on the thread of the sockets.
class HttpConnection : public std::enable_shared_from_this<HttpConnection> {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr Clock::time_point kNotSilent = Clock::time_point::max();

  /// `context` must outlive this.
  HttpConnection(asio::ip::tcp::socket socket, ConnectionContext& context);

  /// Throws when the client leaves or keeps it waiting.
  asio::awaitable<void> run();

  /// Makes the request under way the last, or closes at once if there is none.
  void drain();
  void hang_up();

  /// When it began to wait for its client to send or to read.
  Clock::time_point silent_since() const { return has_left_ ? kNotSilent : silent_since_; }

 private:
  struct Parser;

  asio::awaitable<void> read(HttpRequest& request);
  asio::awaitable<void> read_body(Parser& parser, std::size_t max_bytes);
  asio::awaitable<void> reserve_body(std::uint64_t bytes);
  asio::awaitable<void> respond_and_log(HttpRequest& request);
  asio::awaitable<void> respond(HttpRequest& request, Answer& answer);
  asio::awaitable<void> stream(const HttpRequest& request, Answer& answer);
  void wake_at(Clock::time_point time);
  asio::awaitable<void> on_worker(std::uint64_t bytes, const std::function<void()>& job);
  asio::awaitable<void> wait_for(Mailbox& mailbox);
  void watch_for_hang_up();
  std::string head_of(const HttpRequest& request, const HttpResponse& response, bool streams) const;
  asio::awaitable<void> write(std::string_view head, std::string_view body = {},
                              std::string_view tail = {});
  asio::awaitable<void> close();

  boost::beast::tcp_stream stream_;
  ConnectionContext& context_;
  boost::beast::flat_buffer buffer_;
  std::optional<Reservation> body_memory_;
  asio::steady_timer alarm_;  ///< never expires; it is cancelled to wake `wait_for` and `on_worker`
  asio::steady_timer timer_;  ///< for the waits of a body, and the silences of a stream
  Clock::time_point silent_since_ = kNotSilent;
  int version_ = 11;
  bool keeps_alive_ = true;
  bool is_idle_ = true;
  bool is_watching_ = false;
  bool has_left_ = false;
};

}  // namespace chaski::server
