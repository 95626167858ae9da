#include "cli/output.h"

#include <cstdio>

#include "base/error.h"

namespace chaski::cli {

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write the output: {}", last_system_error());
  }
}

}  // namespace chaski::cli
