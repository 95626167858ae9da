#pragma once

#include <span>

#include "backend/cpu/layout.h"
#include "base/numbers.h"

// A span of bfloat16 in 12 bits a weight, without loss. Decoding is bound by the bytes that it
// reads, and nearly all of a span's exponents are among the 16 up to its largest.
//
// A weight's low byte stays as it is. Its high byte is the sign and the exponent less its last bit,
// and is coded in four bits: the sign, and how far the rest is above the span's base. The few
// weights below the base are exceptions, whose high bytes are listed.
//
//   header   a word of 32 bits with the base and the count of exceptions, and then one for each
//   units    for each four words of the plain span: one of codes, and two of low bytes
namespace chaski::backend::cpu {

inline constexpr int kUnitColumns = 8;
inline constexpr int kPlainUnitBytes = 4 * kWordBytes;
inline constexpr int kCompressedUnitBytes = 3 * kWordBytes;

/// Where a code's sign and steps above the base are in a byte. The other four bits hold another
/// code, which comes to the same places when its 32-bit lane is rotated right by four.
inline constexpr int kCodeBits = 0x87;
inline constexpr int kMaxStepsAboveBase = 7;

/// Processors interleave bytes within runs of this many, whatever the size of their vectors.
inline constexpr int kInterleavedBytes = 16;

/// The first entry of a header, or one of its exceptions.
struct HeaderEntry {
  std::uint16_t number;  ///< how many exceptions follow, or an exception's index in the plain span
  std::uint16_t high_byte;  ///< the base, or the exception's
};

/// The bytes of a header, in whole cache lines.
constexpr int header_bytes_for(int exceptions) {
  return ((exceptions + 1) * static_cast<int>(sizeof(HeaderEntry)) + 63) / 64 * 64;
}

constexpr std::size_t compressed_span_bytes(int columns, int header_bytes) {
  return header_bytes + std::size_t{1} * columns / kUnitColumns * kCompressedUnitBytes;
}

/// Reads one row's weights from the start of a span.
void read_compressed_row(const std::byte* span, int header_bytes, int row,
                         std::span<float> weights);

}  // namespace chaski::backend::cpu
