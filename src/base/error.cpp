#include "base/error.h"

#include <cerrno>
#include <stdexcept>
#include <system_error>

namespace chaski {

void ensure(bool holds, std::string_view invariant) {
  if (!holds) throw std::logic_error(fmt::format("broken invariant: {}", invariant));
}

std::string last_system_error() {
  return std::generic_category().message(errno);
}

}  // namespace chaski
