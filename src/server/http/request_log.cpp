#include "server/http/request_log.h"

#include <algorithm>

#include <nlohmann/json.hpp>
#include <poll.h>
#include <unistd.h>

#include "base/json_text.h"
#include "base/log.h"
#include "server/options.h"
#include "server/random_name.h"

namespace chaski::server {

std::string id_for(const HttpRequest& request) {
  std::string own = request.header("x-request-id");
  const bool is_plain = std::ranges::all_of(own, [](char c) { return c >= ' ' && c <= '~'; });
  return !own.empty() && own.size() <= kMaxRequestIdBytes && is_plain ? own : random_name(kIdSize);
}

void log_request(const HttpRequest& request, int status, const Ticket* ticket, double seconds) {
  // The page and Prometheus ask for the metrics every second or so.
  if (request.method.empty() || (request.path == "/metrics" && status == 200)) return;
  if (pollfd log{STDERR_FILENO, POLLOUT, 0}; poll(&log, 1, 0) != 1) return;
  constexpr std::size_t kShownBytes = 100;
  const std::string tokens = ticket == nullptr ? ""
                                               : fmt::format(" prompt_tokens={} reply_tokens={}",
                                                             ticket->mailbox().prompt_tokens(),
                                                             ticket->mailbox().reply_tokens());
  log_note("{} {:.16} {} {} {:.3f}s id={}{}", request.peer, request.method,
           json_text(request.path.substr(0, kShownBytes)),
           status == 0 ? "left" : std::to_string(status), seconds,
           json_text(request.id.substr(0, kShownBytes)), tokens);
}

}  // namespace chaski::server
