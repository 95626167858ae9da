#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "chaski/error.h"

namespace chaski::checkpoint {

/// The server could not be reached, or the transfer broke off.
class NetworkError : public Error {
 public:
  explicit NetworkError(const std::string& message, bool is_transient = false)
      : Error(message), is_transient_(is_transient) {}

  /// Whether the same request may succeed later.
  bool is_transient() const { return is_transient_; }

 private:
  bool is_transient_;
};

struct HttpRequest {
  std::string url;
  std::string token;           ///< not passed on when a redirect leaves the host
  std::uint64_t from = 0;      ///< the first byte wanted
  long timeout_seconds = 120;  ///< of silence, not of the whole transfer
};

struct HttpResponse {
  int status = 0;
  std::map<std::string, std::string> headers;  ///< by lower-case name
  long retry_after_seconds = 0;

  std::string header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }
  bool ok() const { return status == 200 || status == 206; }
};

/// Follows redirects, and hands a successful body to `receive`, starting at byte `from` even if
/// the server sends it all. Certificates and proxies come from the variables that Python's HTTP
/// clients read.
HttpResponse http_get(const HttpRequest& request,
                      const std::function<void(std::string_view)>& receive);

/// Percent-encodes one segment of a path.
std::string escape_segment(std::string_view segment);

}  // namespace chaski::checkpoint
