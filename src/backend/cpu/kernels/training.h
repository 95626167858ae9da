#pragma once

#include "backend/cpu/kernels/float_matmul.h"
#include "backend/cpu/kernels/row_operations.h"

#ifdef CHASKI_COMPRESSES_BFLOAT16
#include "backend/cpu/kernels/compressed_bfloat16.h"
#endif

// training_kernels.h says what each of these does.
namespace chaski::backend::cpu {
namespace {

inline constexpr int kTileVectors = float_vectors(kFloatTokens);
inline constexpr int kTileColumns = kTileVectors * kLanes;

/// Writes only the first `count` lanes, since another thread may own what follows them.
CHASKI_INLINE void store_first(float* target, Floats values, int count) {
  if (count >= kLanes) return store(target, values);
  float lanes[kLanes];
  store(lanes, values);
  for (int i = 0; i < count; ++i) target[i] = lanes[i];
}

/// Reads only the first `count` values, for the same reason.
CHASKI_INLINE Floats load_own(const float* source, int count) {
  if (count >= kLanes) return load_floats(source);
  float lanes[kLanes] = {};
  for (int i = 0; i < count; ++i) lanes[i] = source[i];
  return load_floats(lanes);
}

/// Swaps the two blocks off the diagonal, in each square of twice `Size` lanes.
template <int Size, int... Lane>
CHASKI_INLINE void swap_blocks(Floats (&rows)[kLanes], std::integer_sequence<int, Lane...> lanes) {
  CHASKI_UNROLL for (int row = 0; row < kLanes; ++row) {
    if ((row & Size) != 0) continue;
    const Floats upper = rows[row], lower = rows[row | Size];
    rows[row] =
        __builtin_shufflevector(upper, lower, (Lane & Size ? kLanes + Lane - Size : Lane)...);
    rows[row | Size] =
        __builtin_shufflevector(upper, lower, (Lane & Size ? kLanes + Lane : Lane + Size)...);
  }
  if constexpr (Size > 1) swap_blocks<Size / 2>(rows, lanes);
}

inline void transpose(const float* in, std::size_t in_stride, int rows, int columns, float* out,
                      std::size_t out_stride) {
  const int whole_rows = rows / kLanes * kLanes, whole_columns = columns / kLanes * kLanes;
  for (int row = 0; row < whole_rows; row += kLanes) {
    for (int column = 0; column < whole_columns; column += kLanes) {
      Floats square[kLanes];
      CHASKI_UNROLL for (int i = 0; i < kLanes; ++i) {
        square[i] = load_floats(in + (row + i) * in_stride + column);
      }
      swap_blocks<kLanes / 2>(square, std::make_integer_sequence<int, kLanes>());
      CHASKI_UNROLL for (int i = 0; i < kLanes; ++i) {
        store(out + (column + i) * out_stride + row, square[i]);
      }
    }
  }
  for (int row = 0; row < rows; ++row) {
    for (int column = row < whole_rows ? whole_columns : 0; column < columns; ++column)
      out[column * out_stride + row] = in[row * in_stride + column];
  }
}

/// The floats go to the span's scratch.
inline void widen_plain_span(const SpanMatmul& span) {
  auto* out = reinterpret_cast<float*>(span.scratch);
  if (span.tile != nullptr && span.tile->fp8) {
    SpanFactors factors;
    factors.read(*span.tile, span.weights);
    widen(Fp8Weights{span.weights + factor_bytes(*span.tile), &factors,
                     __builtin_ctz(summed_columns(*span.tile))},
          span.columns, out);
  } else if (span.tile != nullptr) {
    dequantize(span, out);
  } else if (span.float_type == FloatType::F32) {
    std::memcpy(out, span.weights, sizeof(float) * span.columns * kBandRows);
  } else if (span.float_type == FloatType::F16) {
    widen(PlainWeights<Half>{reinterpret_cast<const Half*>(span.weights), kBandRows}, span.columns,
          out);
  } else {
    widen(PairedWeights{span.weights}, span.columns, out);
  }
}

inline void read_span(const SpanMatmul& span, float* out) {
  SpanMatmul whole = span;
  whole.scratch = reinterpret_cast<std::byte*>(out);
  whole.inputs = whole.scratch;
  // With so many tokens, a compressed span is expanded in one piece.
  whole.tokens = kSpanColumns;
#ifdef CHASKI_COMPRESSES_BFLOAT16
  if (span.header_bytes > 0) return multiply_compressed(whole, widen_plain_span);
#endif
  widen_plain_span(whole);
}

template <int Rows, int Vectors>
[[gnu::noinline]] void multiply_strided_tile(const StridedMatmul& matmul, int row, int column) {
  const auto [first_a, a_row_stride, a_depth_stride, first_b, b_stride, first_c, c_stride, rows,
              depth, columns, adds] = matmul;
  const float *a = first_a + row * a_row_stride, *b = first_b + column;
  float* c = first_c + row * c_stride + column;
  const int count = Vectors > 1 ? kLanes : columns - column;
  Floats sums[Rows][Vectors];
  CHASKI_UNROLL for (int r = 0; r < Rows; ++r) {
    CHASKI_UNROLL for (int v = 0; v < Vectors; ++v) {
      sums[r][v] = adds ? load_own(c + r * c_stride + v * kLanes, count) : Floats{};
    }
  }
  for (int i = 0; i < depth; ++i, a += a_depth_stride, b += b_stride) {
    CHASKI_UNROLL for (int r = 0; r < Rows; ++r) {
      const Floats factor = splat(a[r * a_row_stride]);
      CHASKI_UNROLL for (int v = 0; v < Vectors; ++v) {
        sums[r][v] = multiply_add(load_floats(b + v * kLanes), factor, sums[r][v]);
      }
    }
  }
  CHASKI_UNROLL for (int r = 0; r < Rows; ++r) {
    CHASKI_UNROLL for (int v = 0; v < Vectors; ++v) {
      store_first(c + r * c_stride + v * kLanes, sums[r][v], count);
    }
  }
}

inline void multiply_strided(const StridedMatmul& matmul) {
  for_each_tile<kFloatTokens>(matmul.rows, [&](int row, auto count) {
    int column = 0;
    for (; column + kTileColumns <= matmul.columns; column += kTileColumns)
      multiply_strided_tile<count, kTileVectors>(matmul, row, column);
    for (; column < matmul.columns; column += kLanes)
      multiply_strided_tile<count, 1>(matmul, row, column);
  });
}

/// Rounding makes a run longer by at most 8.
inline constexpr float kRoundedLength = 32700;
/// A shorter run is rounded to zeros, as its squares have lost their digits.
inline constexpr float kShortestRun = 1e-17F;

inline void round_run(const float* values, int depth, RoundedRun& out) {
  Floats squares[2] = {};
  for (int i = 0; i < depth; i += kLanes) {
    const Floats own = load_first(values + i, depth - i);
    squares[0] = std::exchange(squares[1], multiply_add(own, own, squares[0]));
  }
  const float length = __builtin_sqrtf(sum_of_lanes(squares[0] + squares[1]));
  const float inverse = length > kShortestRun ? kRoundedLength / length : 0;
  out.scale = length / kRoundedLength;
  auto* codes = reinterpret_cast<std::byte*>(out.pairs);
  for (int i = 0; i < depth; i += kLanes)
    store_uint16s(codes + 2 * i,
                  nearest_ints(load_first(values + i, depth - i) * inverse) & 0xFFFF);
}

/// A panel holds strips of kTileColumns, each as [depth / 2][column].
inline void round_panel(const float* values, std::size_t stride, int depth, int columns,
                        RoundedPanel& out) {
  const int vectors = tiles_for(columns, kLanes);
  Floats inverses[kBandVectors] = {};
  for (int i = 0; i < depth; ++i) {
    CHASKI_UNROLL for (int v = 0; v < kBandVectors; ++v) {
      const Floats own = v < vectors ? load_floats(values + i * stride + v * kLanes) : Floats{};
      inverses[v] = multiply_add(own, own, inverses[v]);
    }
  }
  for (int column = 0; column < vectors * kLanes; ++column) {
    const float length = __builtin_sqrtf(inverses[column / kLanes][column % kLanes]);
    out.scales[column] = length / kRoundedLength;
    inverses[column / kLanes][column % kLanes] =
        length > kShortestRun ? kRoundedLength / length : 0;
  }
  for (int v = 0; v < vectors; ++v) {
    const Floats inverse = inverses[v];
    const float* source = values + v * kLanes;
    std::int32_t* pairs =
        out.pairs + v / kTileVectors * (kPanelDepth / 2 * kTileColumns) + v % kTileVectors * kLanes;
    for (int i = 0; i < depth; i += 2, source += 2 * stride, pairs += kTileColumns) {
      const auto low = as<Bits>(nearest_ints(load_floats(source) * inverse));
      const auto high =
          i + 1 < depth ? as<Bits>(nearest_ints(load_floats(source + stride) * inverse)) : Bits{};
      store(pairs, (low & 0xFFFF) | high << 16);
    }
  }
}

template <typename Dot, int Rows>
[[gnu::noinline]] void multiply_rounded_tile(const RoundedMatmul& matmul, int row, int column) {
  const RoundedRun* a = matmul.a + row;
  const std::int32_t* b = matmul.b->pairs + column * (kPanelDepth / 2);
  float* c = matmul.c + row * matmul.c_stride + column;
  Ints sums[Rows][kTileVectors] = {};
  CHASKI_UNROLL for (int r = 0; r < Rows; ++r) {
    prefetch_part<sizeof(float) * kTileColumns, 1>(c + r * matmul.c_stride, 0);
  }
  const auto add_pair = [&](int pair) __attribute__((always_inline)) {
    Ints weights[kTileVectors];
    CHASKI_UNROLL for (int v = 0; v < kTileVectors; ++v) {
      weights[v] = load<Ints>(b + pair * kTileColumns + v * kLanes);
      pin(weights[v]);
    }
    CHASKI_UNROLL for (int r = 0; r < Rows; ++r) {
      const Ints input = splat(a[r].pairs[pair]);
      CHASKI_UNROLL for (int v = 0; v < kTileVectors; ++v) {
        sums[r][v] = Dot::add(sums[r][v], weights[v], input);
        pin(sums[r][v]);
      }
    }
  };
  constexpr int kPairsATurn = 4;
  const int pairs = (matmul.depth + 1) / 2;
  int pair = 0;
  for (; pair + kPairsATurn <= pairs; pair += kPairsATurn) {
    CHASKI_UNROLL for (int i = 0; i < kPairsATurn; ++i) add_pair(pair + i);
  }
  for (; pair < pairs; ++pair) add_pair(pair);

  const auto write = [&](int count) __attribute__((always_inline)) {
    CHASKI_UNROLL for (int r = 0; r < Rows; ++r) {
      CHASKI_UNROLL for (int v = 0; v < kTileVectors; ++v) {
        float* own = c + r * matmul.c_stride + v * kLanes;
        const Floats scale = load_floats(matmul.b->scales + column + v * kLanes) * a[r].scale;
        const Floats before = matmul.adds ? load_own(own, count - v * kLanes) : Floats{};
        store_first(own, multiply_add(to_floats(sums[r][v]), scale, before), count - v * kLanes);
      }
    }
  };
  column + kTileColumns <= matmul.columns ? write(kTileColumns) : write(matmul.columns - column);
}

template <typename Dot>
void multiply_rounded(const RoundedMatmul& matmul) {
  constexpr int kStripWords = kPanelDepth / 2 * kTileColumns;
  for (int column = 0; column < matmul.columns; column += kTileColumns) {
    // The next strip follows in memory, even if it is the next panel's.
    const std::int32_t* next = matmul.b->pairs + column * (kPanelDepth / 2) + kStripWords;
    Prefetcher prefetcher({reinterpret_cast<const std::byte*>(next), sizeof *next * kStripWords},
                          tiles_for(matmul.rows, kFloatTokens));
    for_each_tile<kFloatTokens>(matmul.rows, [&](int row, auto count) {
      prefetcher.take_turn();
      multiply_rounded_tile<Dot, count>(matmul, row, column);
    });
  }
}

struct ValueAndSlope {
  Floats value, slope;
};

CHASKI_INLINE ValueAndSlope activation_at(const ops::Gating& gating, Floats x) {
  using enum ops::Activation;
  if (gating.activation == Gelu) {
    const Floats share = normal_share(x);
    return {x * share, share + x * 0.39894228F * exponential(-0.5F * x * x)};
  }
  // The others are a sigmoid of some power, most of them times x.
  const bool is_tanh = gating.activation == TanhGelu;
  const float linear = is_tanh ? 1.5957691F : gating.limit != 0 ? gating.slope : 1;
  const float cubic = is_tanh ? 1.5957691F * 0.044715F : 0;
  const Floats sigmoid = 1 / (1 + exponential(-x * (linear + cubic * x * x)));
  const Floats slope = sigmoid * (1 - sigmoid) * (linear + 3 * cubic * x * x);
  if (gating.activation == Sigmoid) return {sigmoid, slope};
  return {x * sigmoid, sigmoid + x * slope};
}

inline void gate_backward(const GatingBackward& task) {
  const bool is_limited = task.gating.limit != 0;
  const Floats limit = splat(is_limited ? task.gating.limit : kInfinity);
  for (int i = 0; i < task.count; i += kLanes) {
    const int count = task.count - i;
    const Floats gate = load_floats(task.gates + i);
    const Floats up = task.ups != nullptr ? load_floats(task.ups + i) : splat(1.0F);
    const Floats gradient = load_own(task.output_gradient + i, count);
    const auto [value, slope] = activation_at(task.gating, smaller(gate, limit));
    const Floats factor = is_limited ? larger(smaller(up, limit), -limit) + 1 : up;
    const auto add = [&](float* target, Floats more) {
      if (target != nullptr) store_first(target + i, load_own(target + i, count) + more, count);
    };
    add(task.gate_gradient, gate > limit ? Floats{} : gradient * factor * slope);
    add(task.up_gradient, larger(up, -up) > limit ? Floats{} : gradient * value);
  }
}

template <typename Int16Dot>
constexpr TrainingKernels training_kernels() {
  TrainingKernels kernels{transpose,   read_span, multiply_strided, round_run,
                          round_panel, nullptr,   gate_backward};
  if constexpr (!std::is_void_v<Int16Dot>) kernels.multiply_rounded = multiply_rounded<Int16Dot>;
  return kernels;
}

}  // namespace
}  // namespace chaski::backend::cpu
