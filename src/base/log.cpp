#include "base/log.h"

#include <algorithm>
#include <atomic>
#include <cstdio>

#include <nlohmann/json.hpp>

#include "base/json_text.h"

namespace chaski {
namespace {

std::atomic<bool> quiet_logs = false;
thread_local bool quiet_thread = false;

/// Messages quote files and requests, whose bytes must not steer the terminal.
std::string printable(std::string_view message) {
  std::string text = nlohmann::json::parse(json_text(message));
  std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' ' && byte != '\n'; }, ' ');
  return text;
}

}  // namespace

void set_quiet(bool quiet) {
  quiet_logs = quiet;
}

bool is_quiet() {
  return quiet_logs || quiet_thread;
}

QuietThread::QuietThread(bool is_quiet) {
  quiet_thread = is_quiet;
}

QuietThread::~QuietThread() {
  quiet_thread = false;
}

void write_log_line(std::string_view prefix, std::string_view message) {
  std::fputs(fmt::format("chaski: {}{}\n", prefix, printable(message)).c_str(), stderr);
}

}  // namespace chaski
