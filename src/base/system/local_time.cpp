#include "base/system/local_time.h"

#include <array>
#include <ctime>

namespace chaski {

// Debian 13's fmt/chrono.h does not compile with the cross builds' clang.
std::string local_time(const std::string& format) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 512> text{};
  const std::size_t size =
      std::strftime(text.data(), text.size(), format.c_str(), localtime_r(&now, &local));
  return {text.data(), size};
}

}  // namespace chaski
