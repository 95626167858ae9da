#include "server/http.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "server/refusal.h"

namespace chaski::server {

std::string HttpRequest::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

void require_method(const HttpRequest& request, std::string_view method) {
  if (request.method == method || (request.method == "HEAD" && method == "GET")) return;
  throw Refusal(405, fmt::format("{:.200} takes {}", request.path, method));
}

std::string json_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

HttpResponse json_response(const Json& body, int status) {
  return {status, {{"Content-Type", "application/json"}}, json_text(body)};
}

HttpResponse event_stream() {
  return {200,
          {{"Content-Type", "text/event-stream; charset=utf-8"},
           {"Cache-Control", "no-cache"},
           {"X-Accel-Buffering", "no"}}};
}

std::string stream_event(const Json& data) {
  return "data: " + json_text(data) + "\n\n";
}

}  // namespace chaski::server
