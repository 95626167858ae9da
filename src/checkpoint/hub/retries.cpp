#include "checkpoint/hub/retries.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <thread>

#include "base/log.h"
#include "base/progress.h"
#include "base/stopwatch.h"

namespace chaski::checkpoint::hub {
namespace {

constexpr long kMaxBackOffSeconds = 8;
// Twice the window over which the hub counts requests.
constexpr long kMaxWaitSeconds = 600;

/// The hub's own header reads `RateLimit: "api";r=0;t=55`: no requests remain for 55 s.
long seconds_asked_for(const HttpResponse& response) {
  constexpr std::string_view kExhausted = ";r=0;t=";
  std::string limit = response.header("ratelimit");
  std::erase(limit, ' ');
  long seconds = response.retry_after_seconds;
  if (const std::size_t at = limit.find(kExhausted); at != std::string::npos)
    std::from_chars(&limit[at + kExhausted.size()], limit.data() + limit.size(), seconds);
  return seconds;
}

}  // namespace

bool is_transient(int status) {
  return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
}

void pause(double seconds) {
  constexpr std::chrono::milliseconds kTick(50);
  for (const Stopwatch waited; waited.seconds() < seconds;) {
    std::this_thread::sleep_for(kTick);
    Progress("waiting", 0).set(0);  // A new one prints nothing, and runs the thread's check.
  }
}

bool Retries::wait(const std::string& cause, const HttpResponse& response) {
  const long asked = seconds_asked_for(response);
  if (count_ == kMaxRetries || asked > kMaxWaitSeconds) return false;
  const long back_off = response.status == 0 ? 1 : std::min(1L << count_, kMaxBackOffSeconds);
  const long seconds = std::max(asked, back_off);
  log_note("{}; trying again in {} s ({} of {})", cause, seconds, ++count_, kMaxRetries);
  pause(static_cast<double>(seconds));
  return true;
}

}  // namespace chaski::checkpoint::hub
