#include "backend/cpu/compressed_span.h"

#include <bit>

namespace chaski::backend::cpu {

void read_compressed_row(const std::byte* span, int header_bytes, int row,
                         std::span<float> weights) {
  constexpr int kWordWeights = kWordBytes / sizeof(BFloat16), kHalfRun = kInterleavedBytes / 2;
  const auto head = load_unaligned<HeaderEntry>(span);
  const auto weight_of = [&](int column, int high_byte) {
    const int word = column % kUnitColumns / 2, place = 2 * row + column % 2;
    const int byte = place / kHalfRun * kInterleavedBytes + word % 2 * kHalfRun + place % kHalfRun;
    const std::byte* unit = span + header_bytes + column / kUnitColumns * kCompressedUnitBytes;
    if (high_byte < 0) {
      const auto lane = std::rotr(load_unaligned<std::uint32_t>(unit + byte / 4 * 4), word / 2 * 4);
      high_byte = static_cast<int>(lane >> byte % 4 * 8 & kCodeBits) + head.high_byte;
    }
    const int low_byte = std::to_integer<int>(unit[(1 + word / 2) * kWordBytes + byte]);
    return to_float(BFloat16{static_cast<std::uint16_t>(high_byte << 8 | low_byte)});
  };
  for (int column = 0; column < std::ssize(weights); ++column)
    weights[column] = weight_of(column, -1);
  for (int index = 1; index <= head.number; ++index) {
    const auto [place, high_byte] = load_unaligned<HeaderEntry>(span + index * sizeof(HeaderEntry));
    const int column = place / kWordWeights * 2 + place % 2;
    if (place % kWordWeights / 2 == row && column < std::ssize(weights))
      weights[column] = weight_of(column, high_byte);
  }
}

}  // namespace chaski::backend::cpu
