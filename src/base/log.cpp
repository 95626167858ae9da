#include "base/log.h"

#include <atomic>
#include <cstdio>

namespace chaski {
namespace {

std::atomic<bool> quiet_logs = false;

}  // namespace

void set_quiet(bool quiet) {
  quiet_logs = quiet;
}

bool is_quiet() {
  return quiet_logs;
}

void write_log_line(std::string_view prefix, std::string_view message) {
  std::fputs(fmt::format("chaski: {}{}\n", prefix, message).c_str(), stderr);
}

}  // namespace chaski
