#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/json.h"
#include "server/replicas/engine_thread.h"

// HTTP as the routes see it, without sockets.
namespace chaski::server {

struct HttpRequest {
  std::string method;
  std::string path;                            ///< percent-decoded, and without the query
  std::map<std::string, std::string> headers;  ///< by their names in lower case
  std::string body;
  std::string peer;  ///< names the connection
  std::string id;    ///< the header X-Request-Id, or else a new one
  /// For what a route makes of the body. It lasts until the route has given its Answer.
  std::shared_ptr<Reservation> memory;

  /// Empty if it is absent.
  std::string header(const std::string& name) const;
  bool has_own_id() const { return !id.empty() && id == header("x-request-id"); }
  /// The header Authorization, or what it would be for the key in X-Api-Key.
  std::string authorization(const auto& keys) const {
    const std::string bearer = header("authorization"), key = header("x-api-key");
    // Anthropic's clients may send both, with a placeholder in one.
    return key.empty() || (!bearer.empty() && keys.has_key(bearer)) ? bearer : "Bearer " + key;
  }
  /// Parses the body or a part of it, once `memory` has room for the result.
  Json parse_json(std::string_view text) const;
};

struct HttpResponse {
  int status = 200;
  std::map<std::string, std::string> headers;
  std::string body;
  std::shared_ptr<Reservation> memory;  ///< for `append`

  /// Adds to the body. It refuses as a Reservation does if the body outgrows `memory`.
  void append(std::string_view text);
  /// Adds a text of any length as a JSON string, with no copy of the whole.
  void append_json_string(std::string_view text);
};

/// A response, which may wait for the engine.
struct Answer {
  HttpResponse response;
  std::shared_ptr<Ticket> ticket;
  /// Called each time the ticket's mailbox is ready. It adds to the response, and returns whether
  /// that is whole. In a stream, the body is sent and emptied after each call.
  std::function<bool(HttpResponse&)> proceed;
};

/// Throws if a reply ended with an error.
void require_success(const Completion& reply);

void require_method(const HttpRequest& request, std::string_view method);

/// The text of an object without its closing brace, so that more members can follow.
std::string open_json_object(const Json& object);

HttpResponse json_response(const Json& body, int status = 200);
/// Empty responses, whose bodies are appended piece by piece.
HttpResponse json_pieces(std::shared_ptr<Reservation> memory);
HttpResponse event_stream(std::shared_ptr<Reservation> memory);
std::string stream_event(const Json& data);

}  // namespace chaski::server
