#pragma once

#include <array>
#include <cstdint>

namespace chaski::quant {

// An entry picks the magnitudes of eight weights with 2 bits each, lowest first.
extern const std::array<std::uint16_t, 256> kIq2XxsCodebook;
extern const std::array<std::uint16_t, 512> kIq2XsCodebook;
extern const std::array<std::uint16_t, 1024> kIq2SCodebook;

// Or of four, with 3 bits each.
extern const std::array<std::uint16_t, 256> kIq3XxsCodebook;
extern const std::array<std::uint16_t, 512> kIq3SCodebook;

// An entry has eight of -1, 0 and 1, as 0, 1 and 2.
extern const std::array<std::uint16_t, 2048> kIq1Codebook;

}  // namespace chaski::quant
