#pragma once

#include "backend/cpu/compressed_span.h"
#include "backend/cpu/kernels/float_matmul.h"

// Compresses spans of bfloat16, and multiplies by them; compressed_span.h has the format. A span is
// expanded to its very bits for the plain kernels, so it gives the results that a plain span gives.
namespace chaski::backend::cpu {
namespace {

inline constexpr std::uint32_t kEachByte = 0x01010101;
inline constexpr int kVectorBytes = sizeof(Bits);

/// The lowest high byte, without its sign, that the span's codes reach.
inline int base_of(const std::byte* plain, int columns) {
  UnsignedShorts largest = {};
  for (int at = 0; at < columns * kWordBytes / 2; at += kVectorBytes)
    largest = larger(largest, load<UnsignedShorts>(plain + at) & 0x7FFF);
  const auto both = as<Ints>(largest);
  return larger(largest_lane(larger(both >> 24, both >> 8 & 0xFF)) - kMaxStepsAboveBase, 0);
}

/// Calls `visit(entry)` for each exception, in order.
CHASKI_INLINE void for_each_exception(const std::byte* plain, int columns, int base,
                                      const auto& visit) {
  const auto lowest = static_cast<std::uint16_t>(base << 8);
  for (int at = 0; at < columns * kWordBytes / 2; at += kVectorBytes) {
    const UnsignedShorts magnitudes = load<UnsignedShorts>(plain + at) & 0x7FFF;
    for (std::uint32_t below = shorts_below(magnitudes, lowest); below != 0; below &= below - 1) {
      const int index = at / 2 + __builtin_ctz(below);
      visit(HeaderEntry{static_cast<std::uint16_t>(index),
                        static_cast<std::uint16_t>(plain[2 * index + 1])});
    }
  }
}

inline int count_exceptions(const std::byte* plain, int columns) {
  int count = 0;
  for_each_exception(plain, columns, base_of(plain, columns), [&](HeaderEntry) { ++count; });
  return count;
}

inline void compress_span(const std::byte* plain, int columns, int header_bytes, std::byte* out) {
  const int base = base_of(plain, columns);
  std::uint16_t count = 0;
  for_each_exception(plain, columns, base,
                     [&](HeaderEntry entry) { store(out + ++count * sizeof entry, entry); });
  store(out, HeaderEntry{count, static_cast<std::uint16_t>(base)});

  out += header_bytes;
  const auto lowest = static_cast<std::uint16_t>(base << 8);
  for (int column = 0; column < columns;
       column += kUnitColumns, plain += kPlainUnitBytes, out += kCompressedUnitBytes) {
    for (int at = 0; at < kWordBytes; at += kVectorBytes) {
      Bits codes[2];
      CHASKI_UNROLL for (int half = 0; half < 2; ++half) {
        const auto first = load<UnsignedShorts>(plain + 2 * half * kWordBytes + at);
        const auto second = load<UnsignedShorts>(plain + (2 * half + 1) * kWordBytes + at);
        const auto code = [&](UnsignedShorts weights) {
          return ((weights & 0x8000) | ((weights - lowest) & kMaxStepsAboveBase << 8)) >> 8;
        };
        codes[half] = narrow_to_bytes(code(first), code(second));
        store(out + (1 + half) * kWordBytes + at, narrow_to_bytes(first & 0xFF, second & 0xFF));
      }
      store(out + at, codes[0] | codes[1] << 4 | codes[1] >> 28);
    }
  }
}

/// Writes `columns` columns as a plain span has them, apart from the exceptions' high bytes.
inline void expand_units(const std::byte* units, int columns, int base, std::byte* plain,
                         Prefetcher prefetcher) {
  const Bits bases = Bits{} + kEachByte * base;
  for (int column = 0; column < columns;
       column += kUnitColumns, units += kCompressedUnitBytes, plain += kPlainUnitBytes) {
    prefetcher.take_turn();
    CHASKI_UNROLL for (int at = 0; at < kWordBytes; at += kVectorBytes) {
      const auto codes = load<Bits>(units + at);
      CHASKI_UNROLL for (int half = 0; half < 2; ++half) {
        const Bits own = half == 0 ? codes : codes >> 4 | codes << 28;
        const Bits high = (own & kEachByte * kCodeBits) + bases;
        const auto low = load<Bits>(units + (1 + half) * kWordBytes + at);
        store(plain + 2 * half * kWordBytes + at, interleave_first_bytes(low, high));
        store(plain + (2 * half + 1) * kWordBytes + at, interleave_second_bytes(low, high));
      }
    }
  }
}

inline void multiply_compressed(const SpanMatmul& matmul,
                                void (*multiply_plain_span)(const SpanMatmul&)) {
  alignas(kCacheLine) std::byte plain[kSpanColumns * kWordBytes / 2];
  const auto head = load<HeaderEntry>(matmul.weights);
  const std::byte* exception = matmul.weights + sizeof head;
  const std::byte* const end = exception + head.number * sizeof head;
  for (int first = 0; first < matmul.columns; first += piece_columns(matmul.tokens)) {
    SpanMatmul piece = piece_of(matmul, first);
    // Expanding takes about as long as one token does, so it has that share of the fetching.
    const std::size_t early = piece.ahead.size() / (matmul.tokens + 1);
    expand_units(matmul.weights + compressed_span_bytes(first, matmul.header_bytes), piece.columns,
                 head.high_byte, plain,
                 {piece.ahead.first(early), piece.columns / kUnitColumns,
                  matmul.fetches_near && matmul.tokens == 1});
    for (; exception < end; exception += sizeof head) {
      const auto [place, high_byte] = load<HeaderEntry>(exception);
      if (place >= (first + piece.columns) * kBandRows) break;
      plain[2 * (place - first * kBandRows) + 1] = static_cast<std::byte>(high_byte);
    }
    piece.weights = plain;
    piece.ahead = piece.ahead.subspan(early);
    multiply_plain_span(piece);
  }
}

}  // namespace
}  // namespace chaski::backend::cpu
