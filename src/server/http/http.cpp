#include "server/http/http.h"

#include <algorithm>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/json_text.h"
#include "server/refusal.h"
#include "server/request_cost.h"

namespace chaski::server {

std::string HttpRequest::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

Json HttpRequest::parse_json(std::string_view text) const {
  memory->add(parsed_json_bytes(text));
  return chaski::parse_json(text, "the body");
}

void HttpResponse::append(std::string_view text) {
  if (const std::size_t size = body.size() + text.size(); size > body.capacity()) {
    // The first piece makes room for all that was planned, so that the body is seldom moved.
    const std::size_t capacity =
        std::max(size, body.empty() ? memory->bytes() : 2 * body.capacity());
    memory->cover(body.size() + capacity);
    body.reserve(capacity);
  }
  body += text;
}

void HttpResponse::append_json_string(std::string_view text) {
  constexpr std::size_t kPieceBytes = 16 << 10;
  append("\"");
  while (!text.empty()) {
    std::size_t size = std::min(text.size(), kPieceBytes);
    // A piece ends before the first byte of a character.
    while (size < text.size() && (text[size] & 0xC0) == 0x80) ++size;
    const std::string quoted = json_text(text.substr(0, size));
    append(std::string_view(quoted).substr(1, quoted.size() - 2));
    text.remove_prefix(size);
  }
  append("\"");
}

void require_success(const Completion& reply) {
  if (reply.finish_reason == FinishReason::Error)
    throw Refusal(reply.is_request_at_fault ? 400 : 500, reply.error);
}

void require_method(const HttpRequest& request, std::string_view method) {
  if (request.method == method || (request.method == "HEAD" && method == "GET")) return;
  throw Refusal(405, fmt::format("{:.200} takes {}", request.path, method));
}

std::string open_json_object(const Json& object) {
  std::string text = json_text(object);
  text.pop_back();
  return text;
}

HttpResponse json_response(const Json& body, int status) {
  return {status, {{"Content-Type", "application/json"}}, json_text(body)};
}

HttpResponse json_pieces(std::shared_ptr<Reservation> memory) {
  return {200, {{"Content-Type", "application/json"}}, "", std::move(memory)};
}

HttpResponse event_stream(std::shared_ptr<Reservation> memory) {
  return {200,
          {{"Content-Type", "text/event-stream; charset=utf-8"},
           {"Cache-Control", "no-cache"},
           {"X-Accel-Buffering", "no"}},
          "",
          std::move(memory)};
}

std::string stream_event(const Json& data) {
  return "data: " + json_text(data) + "\n\n";
}

}  // namespace chaski::server
