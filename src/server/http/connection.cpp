#include "server/http/connection.h"

#include <array>
#include <sstream>

#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/buffers_suffix.hpp>
#include <boost/beast/http.hpp>
#include <fmt/format.h>

#include "base/stopwatch.h"
#include "base/strings.h"
#include "base/units.h"
#include "server/http/request_log.h"
#include "server/refusal.h"

namespace chaski::server {
namespace {

namespace http = boost::beast::http;
using asio::use_awaitable;
using boost::system::error_code;
using boost::system::system_error;

constexpr int kMaxHeaderBytes = 32 << 10;
constexpr int kMaxHeaders = 128;
constexpr std::size_t kMaxPipelinedBytes = 32 << 10;
constexpr std::size_t kReadBytes = 64 << 10;
constexpr std::chrono::seconds kLingering(2);
// Proxies and Node hang up on a stream that is silent for long.
constexpr std::chrono::seconds kLongestSilence(10);
// Writing out a stream's piece of this size takes less time than handing it to a worker.
constexpr std::uint64_t kMaxInlineBytes = 2 << 10;
// A body waits for memory as long as others of this size are being parsed, or give back this much
// in each such period.
constexpr std::uint64_t kProgressBytes = 256 << 10;
constexpr std::chrono::milliseconds kProgressPeriod(2000);
constexpr std::chrono::milliseconds kRetryPeriod(50);

void check_read(const error_code& error, std::size_t max_body_bytes) {
  if (!error) return;
  if (error == http::error::body_limit) {
    throw Refusal(413, "the body is larger than " + format_bytes(max_body_bytes));
  }
  if (error == http::error::header_limit) {
    throw Refusal(431, "the headers are larger than " + format_bytes(kMaxHeaderBytes));
  }
  const bool is_http = error.category() == make_error_code(http::error::bad_method).category();
  if (!is_http || error == http::error::end_of_stream) throw system_error(error);
  throw Error("the request is not valid HTTP: " + error.message());
}

}  // namespace

struct HttpConnection::Parser : http::request_parser<http::string_body> {};

HttpConnection::HttpConnection(asio::ip::tcp::socket socket, ConnectionContext& context)
    : stream_(std::move(socket)),
      context_(context),
      buffer_(kReadBytes),
      alarm_(stream_.get_executor(), asio::steady_timer::time_point::max()),
      timer_(stream_.get_executor()) {}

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
      body_memory_.reset();
      const HttpResponse response = context_.handler.refuse(request, error);
      if (request.id.empty()) request.id = id_for(request);
      refusal = head_of(request, response, false) + response.body;
      if (context_.logs_requests) log_request(request, response.status, nullptr, 0);
    }
    if (refusal.empty()) {
      co_await respond_and_log(request);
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
  timer_.cancel();
  stream_.close();
}

asio::awaitable<void> HttpConnection::read(HttpRequest& request) {
  Parser parser;
  parser.header_limit(kMaxHeaderBytes);
  parser.body_limit(kMaxBodyBytes);
  error_code error;
  auto noting_errors = asio::redirect_error(use_awaitable, error);
  is_idle_ = true;
  silent_since_ = Clock::now();
  stream_.expires_after(context_.patience);
  co_await http::async_read_header(stream_, buffer_, parser, noting_errors);
  is_idle_ = false;

  auto& message = parser.get();
  request.method = message.method_string();
  request.path =
      percent_decoded(std::string(message.target().substr(0, message.target().find('?'))));
  if (std::distance(message.begin(), message.end()) > kMaxHeaders)
    throw Refusal(431, fmt::format("there are more than {} headers", kMaxHeaders));
  for (const auto& field : message) {
    request.headers[to_lower(field.name_string())] = field.value();
  }
  request.id = id_for(request);
  message.clear();
  check_read(error, kMaxBodyBytes);
  version_ = static_cast<int>(message.version());
  keeps_alive_ &= version_ == 11 && parser.keep_alive();
  if (!parser.is_done()) {
    const std::size_t max_bytes = context_.handler.screen(request);
    const std::uint64_t stated = parser.content_length().value_or(0);
    if (stated > max_bytes) check_read(http::error::body_limit, max_bytes);
    body_memory_.emplace(context_.memory.bodies);
    co_await reserve_body(stated + std::min<std::uint64_t>(stated, kReadBytes));
    if (to_lower(request.header("expect")) == "100-continue")
      co_await write("HTTP/1.1 100 Continue\r\n\r\n");
    co_await read_body(parser, max_bytes);
  }
  silent_since_ = kNotSilent;
  buffer_.shrink_to_fit();
  request.body = std::move(message.body());
}

/// A body may take any time, as long as it keeps coming.
asio::awaitable<void> HttpConnection::read_body(Parser& parser, std::size_t max_bytes) {
  error_code error;
  auto noting_errors = asio::redirect_error(use_awaitable, error);
  const std::string& body = parser.get().body();
  // The stream's own timeout would close the socket, and leave no way to send a status.
  stream_.expires_never();
  while (!parser.is_done()) {
    if (parser.content_length()) {
      buffer_.reserve(std::min<std::uint64_t>(*parser.content_length(), kReadBytes));
    } else {
      // A chunked body doubles as it grows.
      co_await reserve_body(std::min(2 * body.size(), max_bytes) + 3 * kReadBytes);
      buffer_.reserve(kReadBytes);
    }
    silent_since_ = Clock::now();
    timer_.expires_after(context_.patience);
    timer_.async_wait([self = shared_from_this()](error_code ignored) {
      if (self->timer_.expiry() <= Clock::now())
        std::ignore = self->stream_.socket().cancel(ignored);
    });
    co_await http::async_read_some(stream_, buffer_, parser, noting_errors);
    timer_.expires_at(Clock::time_point::max());
    if (error == asio::error::operation_aborted && !has_left_) {
      throw Refusal(408,
                    fmt::format("the body stopped coming for {} s", context_.patience.count()));
    }
    check_read(body.size() > max_bytes ? error_code(http::error::body_limit) : error, max_bytes);
  }
}

asio::awaitable<void> HttpConnection::reserve_body(std::uint64_t bytes) {
  const MemoryBudget& budget = context_.memory.bodies;
  std::uint64_t released = budget.released();
  for (int tries = 1; !body_memory_->try_cover(bytes); ++tries) {
    if (tries % (kProgressPeriod / kRetryPeriod) == 0) {
      if (budget.released() - released < kProgressBytes && context_.large_bodies_with_workers == 0)
        body_memory_->cover(bytes);
      released = budget.released();
    }
    if (has_left_) throw system_error(asio::error::connection_reset);
    timer_.expires_after(kRetryPeriod);
    co_await timer_.async_wait(use_awaitable);
  }
}

asio::awaitable<void> HttpConnection::respond_and_log(HttpRequest& request) {
  const Stopwatch watch;
  Answer answer;
  std::exception_ptr failure;
  try {
    co_await respond(request, answer);
  } catch (const system_error&) {
    failure = std::current_exception();
  }
  if (context_.logs_requests)
    log_request(request, failure ? 0 : answer.response.status, answer.ticket.get(),
                watch.seconds());
  if (failure) std::rethrow_exception(failure);
}

asio::awaitable<void> HttpConnection::respond(HttpRequest& request, Answer& answer) {
  HttpResponse& response = answer.response;
  request.memory = std::make_shared<Reservation>(context_.memory.requests);
  const std::function<void()> start = [&] {
    answer = context_.handler.answer(request);
    std::string().swap(request.body);
    request.memory.reset();
  };
  if (request.method == "POST") {
    co_await on_worker(request.body.size(), start);
  } else {
    start();
  }
  body_memory_.reset();

  if (answer.ticket && answer.ticket->mailbox().streams()) {
    co_await stream(request, answer);
  } else {
    if (answer.ticket) {
      co_await wait_for(answer.ticket->mailbox());
      const std::function<void()> finish = [&] { answer.proceed(response); };
      co_await on_worker(answer.ticket->mailbox().ready_bytes(), finish);
    }
    const std::string head = head_of(request, response, false);
    if (request.method == "HEAD") response.body.clear();
    co_await write(head, response.body);
  }
  if (std::exchange(is_watching_, false)) stream_.socket().cancel();
}

asio::awaitable<void> HttpConnection::stream(const HttpRequest& request, Answer& answer) {
  Mailbox& mailbox = answer.ticket->mailbox();
  std::string& body = answer.response.body;
  const std::string head = head_of(request, answer.response, true);
  co_await write(head);
  bool is_whole = false;
  const std::function<void()> proceed = [&] { is_whole = answer.proceed(answer.response); };
  Clock::time_point last_write = Clock::now();
  wake_at(last_write + kLongestSilence);
  while (!is_whole) {
    if (timer_.expiry() <= Clock::now()) wake_at(last_write + kLongestSilence);
    co_await wait_for(mailbox);
    if (const std::uint64_t bytes = mailbox.ready_bytes(); bytes > kMaxInlineBytes) {
      co_await on_worker(bytes, proceed);
    } else {
      proceed();
    }
    if (body.empty() && Clock::now() >= last_write + kLongestSilence) body = ": keep-alive\n\n";
    if (!body.empty()) last_write = Clock::now();
    std::string size, end;
    if (version_ == 11 && !body.empty()) {
      size = fmt::format("{:x}\r\n", body.size());
      end = "\r\n";
    }
    if (version_ == 11 && is_whole) end += "0\r\n\r\n";
    co_await write(size, body, end);
    body.clear();
  }
  timer_.expires_at(Clock::time_point::max());
}

/// Ends a `wait_for` at that time, whether there is mail or not.
void HttpConnection::wake_at(Clock::time_point time) {
  timer_.expires_at(time);
  timer_.async_wait([weak = weak_from_this()](error_code /*cancelled*/) {
    if (const auto self = weak.lock(); self && self->timer_.expiry() <= Clock::now())
      self->alarm_.cancel();
  });
}

/// It waits for the job even if the client has left, because the job uses the request.
asio::awaitable<void> HttpConnection::on_worker(std::uint64_t bytes,
                                                const std::function<void()>& job) {
  bool is_done = false;
  const int large_bodies = body_memory_ && bytes >= kProgressBytes ? 1 : 0;
  std::exception_ptr failure;
  context_.workers.post(bytes, [&, executor = alarm_.get_executor()] {
    try {
      job();
    } catch (...) {
      failure = std::current_exception();
    }
    asio::post(executor, [&] {
      is_done = true;
      alarm_.cancel();
    });
  });
  error_code cancelled;
  auto noting_errors = asio::redirect_error(use_awaitable, cancelled);
  context_.large_bodies_with_workers += large_bodies;
  while (!is_done) co_await alarm_.async_wait(noting_errors);
  context_.large_bodies_with_workers -= large_bodies;
  if (failure) std::rethrow_exception(failure);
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
        if (self->buffer_.size() >= kMaxPipelinedBytes) return;
        std::ignore = socket.non_blocking(true, error);
        self->buffer_.commit(socket.read_some(self->buffer_.prepare(4096), error));
        if (error && error != asio::error::would_block) {
          self->hang_up();
        } else {
          self->watch_for_hang_up();
        }
      });
}

std::string HttpConnection::head_of(const HttpRequest& request, const HttpResponse& response,
                                    bool streams) const {
  http::response_header<> head;
  head.result(response.status);
  for (const auto& [name, value] : response.headers) head.set(name, value);
  head.set("X-Request-Id", request.id);
  if (!keeps_alive_) head.set(http::field::connection, "close");
  if (!streams) head.set(http::field::content_length, std::to_string(response.body.size()));
  if (streams && version_ == 11) head.set(http::field::transfer_encoding, "chunked");
  return (std::ostringstream() << head).str();
}

asio::awaitable<void> HttpConnection::write(std::string_view head, std::string_view body,
                                            std::string_view tail) {
  const std::array parts = {asio::buffer(head), asio::buffer(body), asio::buffer(tail)};
  boost::beast::buffers_suffix<std::remove_const_t<decltype(parts)>> rest(parts);
  while (asio::buffer_size(rest) > 0) {
    silent_since_ = Clock::now();
    stream_.expires_after(context_.patience);
    const std::size_t written = co_await stream_.async_write_some(rest, use_awaitable);
    rest.consume(written);
  }
  silent_since_ = kNotSilent;
}

/// Closing with bytes unread would reset the connection, and the client could lose the response.
asio::awaitable<void> HttpConnection::close() {
  stream_.socket().shutdown(asio::socket_base::shutdown_send);
  stream_.expires_after(kLingering);
  silent_since_ = Clock::now();
  buffer_.clear();
  const asio::mutable_buffer unwanted = buffer_.prepare(kMaxHeaderBytes);
  while (true) co_await stream_.async_read_some(unwanted, use_awaitable);
}

}  // namespace chaski::server
