#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "base/json.h"
#include "server/engine_thread.h"

// HTTP as the routes see it, without sockets.
namespace chaski::server {

struct HttpRequest {
  std::string method;
  std::string path;                            ///< without the query
  std::map<std::string, std::string> headers;  ///< by their names in lower case
  std::string body;
  std::string peer;  ///< names the connection

  /// Empty if it is absent.
  std::string header(const std::string& name) const;
};

struct HttpResponse {
  int status = 200;
  std::map<std::string, std::string> headers;
  std::string body;
};

/// A response, which may wait for the engine.
struct Answer {
  HttpResponse response;
  std::shared_ptr<Ticket> ticket;
  /// Called each time the ticket's mailbox is ready. It adds to the response, and returns whether
  /// that is whole. In a stream, the body is sent and emptied after each call.
  std::function<bool(HttpResponse&)> proceed;
};

void require_method(const HttpRequest& request, std::string_view method);

/// Bytes that are not UTF-8 become U+FFFD.
std::string json_text(const Json& value);

HttpResponse json_response(const Json& body, int status = 200);
HttpResponse event_stream();
std::string stream_event(const Json& data);

}  // namespace chaski::server
