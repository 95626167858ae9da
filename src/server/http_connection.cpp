#include "server/http_connection.h"

#include <sstream>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/http.hpp>
#include <fmt/format.h>

#include "base/strings.h"
#include "base/units.h"
#include "server/refusal.h"

namespace chaski::server {
namespace {

namespace http = boost::beast::http;
using asio::use_awaitable;
using boost::system::error_code;
using boost::system::system_error;

constexpr int kMostHeaderBytes = 32 << 10;
constexpr std::size_t kMostPipelinedBytes = 64 << 10;
constexpr std::chrono::seconds kLingering(2);

asio::awaitable<void> as_coroutine(const std::function<void()>& job) {
  job();
  co_return;
}

void check_read(const error_code& error) {
  if (!error) return;
  if (error == http::error::body_limit) {
    throw Refusal(413, "the body is larger than " + format_bytes(kMostBodyBytes));
  }
  if (error == http::error::header_limit) {
    throw Refusal(431, "the headers are larger than " + format_bytes(kMostHeaderBytes));
  }
  const bool is_http = error.category() == make_error_code(http::error::bad_method).category();
  if (!is_http || error == http::error::end_of_stream) throw system_error(error);
  throw Error("the request is not valid HTTP: " + error.message());
}

}  // namespace

HttpConnection::HttpConnection(asio::ip::tcp::socket socket, const HttpHandler& handler,
                               asio::thread_pool& workers, std::chrono::seconds patience)
    : stream_(std::move(socket)),
      handler_(handler),
      workers_(workers),
      patience_(patience),
      alarm_(stream_.get_executor(), asio::steady_timer::time_point::max()) {}

asio::awaitable<void> HttpConnection::run() {
  stream_.socket().set_option(asio::ip::tcp::no_delay(true));
  const std::string peer = (std::ostringstream() << stream_.socket().remote_endpoint()).str();
  while (keeps_alive_) {
    HttpRequest request;
    request.peer = peer;
    std::string refusal;
    try {
      co_await read(request);
    } catch (const Error& error) {
      keeps_alive_ = false;
      const HttpResponse response = handler_.refuse(request, error);
      refusal = head_of(response, false) + response.body;
    }
    if (refusal.empty()) {
      co_await respond(request);
    } else {
      co_await write(refusal);
    }
  }
  co_await close();
}

void HttpConnection::drain() {
  keeps_alive_ = false;
  if (is_idle_) hang_up();
}

void HttpConnection::hang_up() {
  has_left_ = true;
  alarm_.cancel();
  stream_.close();
}

asio::awaitable<void> HttpConnection::read(HttpRequest& request) {
  http::request_parser<http::string_body> parser;
  parser.header_limit(kMostHeaderBytes);
  parser.body_limit(kMostBodyBytes);
  error_code error;
  auto noting_errors = asio::redirect_error(use_awaitable, error);
  is_idle_ = true;
  stream_.expires_after(patience_);
  co_await http::async_read_header(stream_, buffer_, parser, noting_errors);
  is_idle_ = false;

  auto& message = parser.get();
  request.method = message.method_string();
  request.path = message.target().substr(0, message.target().find('?'));
  for (const auto& field : message) {
    request.headers[to_lower(field.name_string())] = field.value();
  }
  check_read(error);
  version_ = static_cast<int>(message.version());
  keeps_alive_ &= version_ == 11 && parser.keep_alive();
  if (to_lower(request.header("expect")) == "100-continue") {
    const std::string go_on = "HTTP/1.1 100 Continue\r\n\r\n";
    co_await write(go_on);
  }
  stream_.expires_after(patience_);
  co_await http::async_read(stream_, buffer_, parser, noting_errors);
  check_read(error);
  request.body = std::move(message.body());
}

asio::awaitable<void> HttpConnection::respond(const HttpRequest& request) {
  Answer answer;
  HttpResponse& response = answer.response;
  const std::function<void()> start = [&] { answer = handler_.answer(request); };
  if (request.method == "POST") {
    co_await on_worker(start);
  } else {
    start();
  }

  const bool streams = answer.ticket && answer.ticket->mailbox().streams();
  if (answer.ticket && !streams) {
    co_await wait_for(answer.ticket->mailbox());
    const std::function<void()> finish = [&] { answer.proceed(response); };
    co_await on_worker(finish);
  }
  std::string bytes = head_of(response, streams);
  if (!streams && request.method != "HEAD") bytes += response.body;
  co_await write(bytes);

  for (bool is_whole = !streams; !is_whole;) {
    co_await wait_for(answer.ticket->mailbox());
    is_whole = answer.proceed(response);
    bytes = std::exchange(response.body, {});
    if (version_ == 11 && !bytes.empty())
      bytes = fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes);
    if (version_ == 11 && is_whole) bytes += "0\r\n\r\n";
    co_await write(bytes);
  }
  if (std::exchange(is_watching_, false)) stream_.socket().cancel();
}

asio::awaitable<void> HttpConnection::on_worker(const std::function<void()>& job) {
  co_await asio::co_spawn(workers_.get_executor(), as_coroutine(job), use_awaitable);
}

asio::awaitable<void> HttpConnection::wait_for(Mailbox& mailbox) {
  if (!std::exchange(is_watching_, true)) watch_for_hang_up();
  if (!has_left_) {
    mailbox.on_ready([self = shared_from_this()]() mutable {
      const auto executor = self->alarm_.get_executor();
      asio::post(executor, [self = std::move(self)] { self->alarm_.cancel(); });
    });
    error_code cancelled;
    auto noting_errors = asio::redirect_error(use_awaitable, cancelled);
    co_await alarm_.async_wait(noting_errors);
  }
  if (has_left_) throw system_error(asio::error::connection_reset);
}

/// Nothing is written while a request waits, so only reading shows that its client has gone.
void HttpConnection::watch_for_hang_up() {
  stream_.socket().async_wait(
      asio::socket_base::wait_read, [self = shared_from_this()](error_code error) {
        if (error == asio::error::operation_aborted || !self->is_watching_) return;
        auto& socket = self->stream_.socket();
        std::ignore = socket.non_blocking(true, error);
        self->buffer_.commit(socket.read_some(self->buffer_.prepare(4096), error));
        if (error && error != asio::error::would_block) {
          self->hang_up();
        } else if (self->buffer_.size() < kMostPipelinedBytes) {
          self->watch_for_hang_up();
        }
      });
}

std::string HttpConnection::head_of(const HttpResponse& response, bool streams) const {
  http::response_header<> head;
  head.result(response.status);
  for (const auto& [name, value] : response.headers) head.set(name, value);
  if (!keeps_alive_) head.set(http::field::connection, "close");
  if (!streams) head.set(http::field::content_length, std::to_string(response.body.size()));
  if (streams && version_ == 11) head.set(http::field::transfer_encoding, "chunked");
  return (std::ostringstream() << head).str();
}

asio::awaitable<void> HttpConnection::write(const std::string& bytes) {
  for (asio::const_buffer rest = asio::buffer(bytes); rest.size() > 0;) {
    stream_.expires_after(patience_);
    const std::size_t written = co_await stream_.async_write_some(rest, use_awaitable);
    rest += written;
  }
}

/// Closing with bytes unread would reset the connection, and the client could lose the response.
asio::awaitable<void> HttpConnection::close() {
  stream_.socket().shutdown(asio::socket_base::shutdown_send);
  stream_.expires_after(kLingering);
  const asio::mutable_buffer unwanted = buffer_.prepare(kMostHeaderBytes);
  while (true) co_await stream_.async_read_some(unwanted, use_awaitable);
}

}  // namespace chaski::server
