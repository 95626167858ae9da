#pragma once

#include <gmock/gmock.h>

#include "chaski/error.h"

namespace chaski::testing {

/// Matches a callable that throws chaski::Error with every one of `parts` in its message.
template <typename... Parts>
auto refuses_with(const Parts&... parts) {
  return ::testing::ThrowsMessage<Error>(::testing::AllOf(::testing::HasSubstr(parts)...));
}

}  // namespace chaski::testing
