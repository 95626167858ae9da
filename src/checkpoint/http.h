#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "chaski/error.h"

namespace chaski::checkpoint {

/// The server could not be reached, or the transfer broke off.
class NetworkError : public Error {
 public:
  using Error::Error;
};

struct HttpRequest {
  std::string url;
  std::string token;       ///< not passed on when a redirect leaves the host
  std::uint64_t from = 0;  ///< the first byte wanted
};

struct HttpResponse {
  int status = 0;
  std::string next_page;  ///< from a Link header

  bool ok() const { return status == 200 || status == 206; }
};

/// Follows redirects, and hands a successful body to `receive`, starting at byte `from` even if
/// the server sends it all.
HttpResponse http_get(const HttpRequest& request,
                      const std::function<void(std::string_view)>& receive);

/// Percent-encodes one segment of a path.
std::string escape_segment(std::string_view segment);

}  // namespace chaski::checkpoint
