#pragma once

#include <chrono>
#include <memory>
#include <utility>

#include <boost/asio/awaitable.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>

#include "server/http_server.h"

namespace chaski::server {

namespace asio = boost::asio;

/// One client's socket, from its first request to its last. It lives on the thread of the sockets.
class HttpConnection : public std::enable_shared_from_this<HttpConnection> {
 public:
  HttpConnection(asio::ip::tcp::socket socket, const HttpHandler& handler,
                 asio::thread_pool& workers, std::chrono::seconds patience);

  /// Throws when the client leaves or keeps it waiting.
  asio::awaitable<void> run();

  /// Makes the request under way the last, or closes at once if there is none.
  void drain();
  void hang_up();

 private:
  asio::awaitable<void> read(HttpRequest& request);
  asio::awaitable<void> respond(const HttpRequest& request);
  asio::awaitable<void> on_worker(const std::function<void()>& job);
  asio::awaitable<void> wait_for(Mailbox& mailbox);
  void watch_for_hang_up();
  std::string head_of(const HttpResponse& response, bool streams) const;
  asio::awaitable<void> write(const std::string& bytes);
  asio::awaitable<void> close();

  boost::beast::tcp_stream stream_;
  const HttpHandler& handler_;
  asio::thread_pool& workers_;
  const std::chrono::seconds patience_;
  boost::beast::flat_buffer buffer_;
  asio::steady_timer alarm_;  ///< never expires; it is cancelled to wake `wait_for`
  int version_ = 11;
  bool keeps_alive_ = true;
  bool is_idle_ = true;
  bool is_watching_ = false;
  bool has_left_ = false;
};

}  // namespace chaski::server
