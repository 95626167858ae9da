#pragma once

#include <cstdint>

namespace chaski {

using TokenId = std::int32_t;

struct TokenLogprob {
  TokenId token = 0;
  float logprob = 0;

  bool operator==(const TokenLogprob&) const = default;
};

}  // namespace chaski
