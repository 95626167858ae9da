#pragma once

#include <string>

#include "checkpoint/hub/http.h"

namespace chaski::checkpoint::hub {

/// Whether the status says that the same request may succeed later.
bool is_transient(int status);

/// Sleeps, but lets an OnProgress end the wait.
void pause(double seconds);

/// The waits between tries of one request, which are huggingface_hub's.
class Retries {
 public:
  static constexpr int kMaxRetries = 5;

  /// Waits for the next try, or returns false if there is to be none. `response` has no status if
  /// the transfer broke off.
  bool wait(const std::string& cause, const HttpResponse& response);

 private:
  int count_ = 0;
};

}  // namespace chaski::checkpoint::hub
