#pragma once

#include "backend/cpu/kernels/row_operations.h"
#include "backend/cpu/kernels/strided_matmul.h"

// The matmul in int16. See RoundedMatmul.
//
// Without VNNI, a core has more pipes that add than pipes that multiply. There it uses Winograd's
// a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) − a0 a1 − b0 b1, whose last two terms are summed as each
// factor is rounded. Sums may wrap on the way, but they end on the same integer.
namespace chaski::backend::cpu {
namespace {

template <typename Dot>
inline constexpr bool kUsesWinograd = requires { &Dot::add_halves; };

/// Rounding makes a run longer by at most 12. The sum of two values still fits in 16 bits.
inline constexpr float kRoundedLength = 16370;
/// A shorter run is rounded to zeros, as its squares have lost their digits.
inline constexpr float kShortestRun = 1e-17F;

CHASKI_INLINE float factor_for_length(float length) {
  return length > kShortestRun ? kRoundedLength / length : 0;
}

template <typename Dot>
void round_run(const float* values, int depth, RoundedRun& out) {
  constexpr int kStep = 4 * kLanes;
  float padded[kPanelDepth];
  const int whole = tiles_for(depth, kStep) * kStep;
  if (depth < whole) {
    for (int i = 0; i < whole; ++i) padded[i] = i < depth ? values[i] : 0;
    values = padded;
  }
  Floats squares[4] = {};
  for (int i = 0; i < whole; i += kStep) {
    CHASKI_UNROLL for (int v = 0; v < 4; ++v) {
      const Floats own = load_floats(values + i + v * kLanes);
      squares[v] = multiply_add(own, own, squares[v]);
    }
  }
  const float length =
      __builtin_sqrtf(sum_of_lanes(squares[0] + squares[1] + squares[2] + squares[3]));
  const float factor = factor_for_length(length);
  out.scale = length / kRoundedLength;
  Ints own_products = {};
  for (int i = 0; i < whole; i += 2 * kLanes) {
    const Ints pairs = narrow_to_shorts(nearest_ints(load_floats(values + i) * factor),
                                        nearest_ints(load_floats(values + i + kLanes) * factor));
    store(out.pairs + i / 2, pairs);
    if constexpr (kUsesWinograd<Dot>)
      own_products = Dot::add(own_products, pairs, swap_lanes<1>(pairs));
  }
  // Each product is in two lanes.
  out.own_product = sum_of_lanes(own_products) / 2;
}

/// A panel holds strips of kTileColumns, each as [depth / 2][column].
template <typename Dot>
void round_panel(const float* values, std::size_t stride, int depth, int columns,
                 RoundedPanel& out) {
  const int vectors = tiles_for(columns, kLanes);
  Floats squares[kBandVectors] = {};
  for (int i = 0; i < depth; ++i) {
    CHASKI_UNROLL for (int v = 0; v < kBandVectors; ++v) {
      const Floats own = v < vectors ? load_floats(values + i * stride + v * kLanes) : Floats{};
      squares[v] = multiply_add(own, own, squares[v]);
    }
  }
  float factors[kPanelColumns];
  CHASKI_UNROLL for (int v = 0; v < kBandVectors; ++v) store(factors + v * kLanes, squares[v]);
  for (int column = 0; column < kPanelColumns; ++column) {
    const float length = __builtin_sqrtf(factors[column]);
    out.scales[column] = length / kRoundedLength;
    factors[column] = factor_for_length(length);
  }
  for (int v = 0; v < vectors; ++v) {
    const Floats factor = load_floats(factors + v * kLanes);
    std::int32_t* pairs =
        out.pairs + v / kTileVectors * (kPanelDepth / 2 * kTileColumns) + v % kTileVectors * kLanes;
    Ints own_products = {};
    const auto add_four = [&](int first, int count) __attribute__((always_inline)) {
      Bits codes[4] = {};
      CHASKI_UNROLL for (int i = 0; i < 4; ++i) {
        if (i < count)
          codes[i] = as<Bits>(
              nearest_ints(load_floats(values + (first + i) * stride + v * kLanes) * factor));
      }
      const auto one = as<Ints>((codes[0] & 0xFFFF) | codes[1] << 16);
      const auto other = as<Ints>((codes[2] & 0xFFFF) | codes[3] << 16);
      store(pairs + first / 2 * kTileColumns, one);
      store(pairs + (first / 2 + 1) * kTileColumns, other);
      if constexpr (kUsesWinograd<Dot>) own_products = Dot::add(own_products, one, other);
    };
    int first = 0;
    for (; first + 4 <= depth; first += 4) add_four(first, 4);
    if (first < depth) add_four(first, depth - first);
    store(out.own_products + v * kLanes, own_products);
  }
}

template <typename Dot, int Rows>
CHASKI_INLINE void sum_rounded_tile(const RoundedRun* a, const std::int32_t* b, int depth,
                                    Ints (&sums)[Rows][kTileVectors]) {
  for (int pair = 0; 2 * pair < depth; pair += 2, b += 2 * kTileColumns) {
    Ints b0[kTileVectors], b1[kTileVectors];
    CHASKI_UNROLL for (int v = 0; v < kTileVectors; ++v) {
      b0[v] = load<Ints>(b + v * kLanes);
      b1[v] = load<Ints>(b + kTileColumns + v * kLanes);
      if constexpr (kUsesWinograd<Dot>) {
        pin(b0[v]);
        pin(b1[v]);
      }
    }
    if constexpr (kUsesWinograd<Dot>) {
      CHASKI_UNROLL for (int r = 0; r < Rows; ++r) {
        const Ints a0 = splat(a[r].pairs[pair]), a1 = splat(a[r].pairs[pair + 1]);
        CHASKI_UNROLL for (int v = 0; v < kTileVectors; ++v) {
          sums[r][v] = Dot::add(sums[r][v], Dot::add_halves(a0, b1[v]), Dot::add_halves(a1, b0[v]));
          pin(sums[r][v]);
        }
      }
    } else {
      CHASKI_UNROLL for (int i = 0; i < 2 * Rows; ++i) {
        const Ints own = splat(a[i % Rows].pairs[pair + i / Rows]);
        CHASKI_UNROLL for (int v = 0; v < kTileVectors; ++v) {
          sums[i % Rows][v] = Dot::add(sums[i % Rows][v], i < Rows ? b0[v] : b1[v], own);
        }
      }
    }
  }
}

/// `tiles` tiles of `Rows` rows, times the strip that starts at `column`.
template <typename Dot, int Rows>
[[gnu::noinline]] void multiply_rounded_tiles(const RoundedMatmul& given, int row, int tiles,
                                              int column) {
  const RoundedMatmul matmul = given;
  constexpr int kStripWords = kPanelDepth / 2 * kTileColumns;
  const std::int32_t* strip = matmul.b->pairs + column * (kPanelDepth / 2);
  // The next strip follows in memory, even if it is the next panel's.
  Prefetcher prefetcher(
      {reinterpret_cast<const std::byte*>(strip + kStripWords), sizeof *strip * kStripWords},
      tiles);
  for (const int end = row + tiles * Rows; row < end; row += Rows) {
    const RoundedRun* a = matmul.a + row;
    float* c = matmul.c + row * matmul.c_stride + column;
    prefetcher.take_turn();
    Ints sums[Rows][kTileVectors];
    CHASKI_UNROLL for (int r = 0; r < Rows; ++r) {
      prefetch_part<sizeof(float) * kTileColumns, 1>(c + r * matmul.c_stride, 0);
      CHASKI_UNROLL for (int v = 0; v < kTileVectors; ++v) {
        sums[r][v] = -a[r].own_product - load<Ints>(matmul.b->own_products + column + v * kLanes);
      }
    }
    sum_rounded_tile<Dot>(a, strip, matmul.depth, sums);
    const auto write = [&](int count, bool adds) __attribute__((always_inline)) {
      CHASKI_UNROLL for (int r = 0; r < Rows; ++r) {
        CHASKI_UNROLL for (int v = 0; v < kTileVectors; ++v) {
          float* own = c + r * matmul.c_stride + v * kLanes;
          const Floats scale = load_floats(matmul.b->scales + column + v * kLanes) * a[r].scale;
          const Floats before = adds ? load_own(own, count - v * kLanes) : Floats{};
          store_first(own, multiply_add(to_floats(sums[r][v]), scale, before), count - v * kLanes);
        }
      }
    };
    if (column + kTileColumns > matmul.columns) {
      write(matmul.columns - column, matmul.adds);
    } else {
      matmul.adds ? write(kTileColumns, true) : write(kTileColumns, false);
    }
  }
}

template <typename Dot>
void multiply_rounded(const RoundedMatmul& matmul) {
  constexpr int kRows = kUsesWinograd<Dot> ? 4 : kFloatTokens;
  const int tiles = matmul.rows / kRows, rest = matmul.rows % kRows;
  for (int column = 0; column < matmul.columns; column += kTileColumns) {
    if (tiles > 0) multiply_rounded_tiles<Dot, kRows>(matmul, 0, tiles, column);
    if (rest > 0) multiply_rounded_tiles<Dot, 1>(matmul, tiles * kRows, rest, column);
  }
}

}  // namespace
}  // namespace chaski::backend::cpu
