#pragma once

#include "backend/cpu/kernels/tile_spans.h"

// Matmuls of floats. Whatever the number of tokens, an output is one chain of multiply-adds in the
// order of the columns.
namespace chaski::backend::cpu {
namespace {

inline constexpr int kFloatTokens = 6;
inline constexpr int kFloatSums = kRegisters * 3 / 4;
inline constexpr int kMaxFloatVectors = kBandVectors < 8 ? kBandVectors : 8;

// A source of weights has `kStep` columns at a time, which `Input` values multiply.

/// Weights as [column][output].
template <typename Element>
struct PlainWeights {
  static constexpr int kStep = 1;
  using Input = float;

  const Element* first;
  int stride;

  CHASKI_INLINE Floats at(int column, int /*part*/, int output) const {
    return load_floats(first + column * stride + output);
  }
  CHASKI_INLINE static Floats add(Floats sum, Floats weights, float input) {
    return multiply_add(weights, splat(input), sum);
  }
};

/// A band of bfloat16, widened in registers.
struct PairedWeights {
  static constexpr int kStep = 2;
  using Input = float;

  const std::byte* words;

  CHASKI_INLINE Floats at(int column, int part, int output) const {
    const auto pairs = load<Bits>(words + column * (kWordBytes / 2) + 4 * output);
    return as<Floats>(part == 0 ? pairs << 16 : pairs & 0xFFFF0000);
  }
  CHASKI_INLINE static Floats add(Floats sum, Floats weights, float input) {
    return multiply_add(weights, splat(input), sum);
  }
};

/// A band of bfloat16 for a processor that multiplies it in pairs. A pair counts as one column.
template <typename BFloat16Dot>
struct NativePairs {
  static constexpr int kStep = 1;
  using Input = std::int32_t;

  const std::byte* words;

  CHASKI_INLINE Ints at(int column, int /*part*/, int output) const {
    return load<Ints>(words + column * kWordBytes + 4 * output);
  }
  CHASKI_INLINE static Floats add(Floats sum, Ints weights, std::int32_t input) {
    return BFloat16Dot::add(sum, weights, splat(input));
  }
};

/// sums[token][output] += inputs[token][column] × weights[column][output]
struct FloatTile {
  const void* inputs;
  int input_stride;
  int columns;
  float* sums;
  int sum_stride;

  FloatTile from_token(int token) const {
    return {static_cast<const std::byte*>(inputs) + 4 * token * input_stride, input_stride, columns,
            sums + token * sum_stride, sum_stride};
  }
};

inline constexpr int kColumnsATurn = 8;

template <int Tokens, int Vectors, typename Weights>
[[gnu::noinline]] void multiply_float_tile(const Weights weights, const FloatTile& given,
                                           int output, Prefetcher& shared_prefetcher) {
  const FloatTile tile = given;
  using Input = typename Weights::Input;
  Prefetcher prefetcher = shared_prefetcher;
  Floats sums[Tokens][Vectors];
  CHASKI_UNROLL for (int t = 0; t < Tokens; ++t) {
    CHASKI_UNROLL for (int v = 0; v < Vectors; ++v) {
      sums[t][v] = load_floats(tile.sums + t * tile.sum_stride + output + v * kLanes);
    }
  }
  const auto add_step = [&](int column) __attribute__((always_inline)) {
    CHASKI_UNROLL for (int part = 0; part < Weights::kStep; ++part) {
      CHASKI_UNROLL for (int t = 0; t < Tokens; ++t) {
        const auto input = load<Input>(static_cast<const Input*>(tile.inputs) +
                                       t * tile.input_stride + column + part);
        CHASKI_UNROLL for (int v = 0; v < Vectors; ++v) {
          sums[t][v] =
              Weights::add(sums[t][v], weights.at(column, part, output + v * kLanes), input);
        }
      }
    }
  };
  int column = 0;
  for (; column + kColumnsATurn <= tile.columns; column += kColumnsATurn) {
    prefetcher.take_turn();
    // Native pairs are multiplied so fast that the next tile would wait for these.
    if constexpr (std::is_integral_v<Input> && Tokens == kFloatTokens) {
      constexpr int kTurns = kSpanColumns / 2 / kColumnsATurn;
      const FloatTile next = tile.from_token(Tokens);
      prefetch_part<Tokens * kSpanColumns * 2, kTurns>(next.inputs, column / kColumnsATurn);
      prefetch_part<Tokens * kBandRows * sizeof(float), kTurns>(next.sums, column / kColumnsATurn);
    }
    CHASKI_UNROLL for (int i = 0; i < kColumnsATurn; i += Weights::kStep) add_step(column + i);
  }
  for (; column < tile.columns; column += Weights::kStep) add_step(column);
  CHASKI_UNROLL for (int t = 0; t < Tokens; ++t) {
    CHASKI_UNROLL for (int v = 0; v < Vectors; ++v) {
      store(tile.sums + t * tile.sum_stride + output + v * kLanes, sums[t][v]);
    }
  }
  shared_prefetcher = prefetcher;
}

constexpr int float_vectors(int tokens) {
  return vectors_for(tokens < kFloatTokens ? tokens : kFloatTokens, kFloatSums, kMaxFloatVectors);
}

/// How often `multiply_floats` lets the prefetcher work.
constexpr int float_turns(int tokens, int columns, int outputs) {
  const int turns = tiles_for(tokens, kFloatTokens) * (columns / kColumnsATurn) * outputs /
                    (float_vectors(tokens) * kLanes);
  return turns > 0 ? turns : 1;
}

/// `outputs` is a multiple of the lanes.
template <int Tokens, typename Weights>
void multiply_float_rows(const Weights& weights, const FloatTile& tile, int outputs,
                         Prefetcher& prefetcher) {
  constexpr int kVectors = float_vectors(Tokens);
  int output = 0;
  for (; output + kVectors * kLanes <= outputs; output += kVectors * kLanes) {
    multiply_float_tile<Tokens, kVectors>(weights, tile, output, prefetcher);
  }
  for (; output < outputs; output += kLanes) {
    multiply_float_tile<Tokens, 1>(weights, tile, output, prefetcher);
  }
}

template <typename Weights>
void multiply_floats(const Weights& weights, const FloatTile& tile, int tokens, int outputs,
                     Prefetcher& prefetcher) {
  for_each_tile<kFloatTokens>(tokens, [&](int first, auto count) {
    multiply_float_rows<count>(weights, tile.from_token(first), outputs, prefetcher);
  });
}

template <typename Weights>
void widen(const Weights& weights, int columns, float* out) {
  for (int column = 0; column < columns; column += Weights::kStep) {
    CHASKI_UNROLL for (int part = 0; part < Weights::kStep; ++part) {
      CHASKI_UNROLL for (int row = 0; row < kBandRows; row += kLanes) {
        store(out + (column + part) * kBandRows + row, weights.at(column, part, row));
      }
    }
  }
}

inline void dequantize(const SpanMatmul& span, float* out) {
  const quant::TileFormat& format = *span.tile;
  SpanFactors factors;
  factors.read(format, span.weights);
  with_levels(format, span.weights, [&](auto levels) {
    for (int column = 0; column < span.columns; column += 4) {
      const int group = column / summed_columns(format);
      for (int row = 0; row < kBandRows; row += kLanes) {
        const Ints quad = levels.at(column / kBlockColumns, column % kBlockColumns / 4, row);
        const Floats scale = load_floats(&factors.scales[group][row]);
        const Floats offset =
            format.has_offset ? load_floats(&factors.negated_offsets[group][row]) : Floats{};
        CHASKI_UNROLL for (int i = 0; i < 4; ++i) {
          store(out + (column + i) * kBandRows + row,
                scale * to_floats((quad >> 8 * i & 0xFF) - format.zero) + offset);
        }
      }
    }
  });
}

/// A span of FP8 tiles, widened and scaled in registers.
struct Fp8Weights {
  static constexpr int kStep = 4;
  using Input = float;

  const std::byte* words;
  const SpanFactors* factors;
  int group_shift;

  CHASKI_INLINE Floats at(int column, int part, int output) const {
    const auto quads = load<Bits>(words + column * (kWordBytes / 4) + 4 * output);
    return from_fp8(quads << 8 * (3 - part)) *
           load_floats(&factors->scales[column >> group_shift][output]);
  }
  CHASKI_INLINE static Floats add(Floats sum, Floats weights, float input) {
    return multiply_add(weights, splat(input), sum);
  }
};

/// Any weights times float32 inputs.
inline void multiply_float32(const SpanMatmul& matmul) {
  const int tokens = matmul.tokens;
  auto* widened = reinterpret_cast<float*>(matmul.scratch);
  const FloatTile tile{matmul.inputs, kSpanColumns, matmul.columns, matmul.sums, kBandRows};
  Prefetcher prefetcher(matmul.ahead, float_turns(tokens, matmul.columns, kBandRows),
                        matmul.fetches_near && tokens == 1);
  const auto multiply_widened = [&](const float* weights) {
    multiply_floats(PlainWeights<float>{weights, kBandRows}, tile, tokens, kBandRows, prefetcher);
  };
  const auto multiply_narrow = [&](const auto& weights) {
    if (tokens <= kFloatTokens) {
      return multiply_floats(weights, tile, tokens, kBandRows, prefetcher);
    }
    widen(weights, matmul.columns, widened);
    multiply_widened(widened);
  };
  if (matmul.tile != nullptr && matmul.tile->fp8) {
    SpanFactors factors;
    factors.read(*matmul.tile, matmul.weights);
    const Fp8Weights weights{matmul.weights + factor_bytes(*matmul.tile), &factors,
                             __builtin_ctz(summed_columns(*matmul.tile))};
    if (tokens == 1) return multiply_float_rows<1>(weights, tile, kBandRows, prefetcher);
    widen(weights, matmul.columns, widened);
    multiply_widened(widened);
  } else if (matmul.tile != nullptr) {
    dequantize(matmul, widened);
    multiply_widened(widened);
  } else if (matmul.float_type == FloatType::F32) {
    multiply_widened(reinterpret_cast<const float*>(matmul.weights));
  } else if (matmul.float_type == FloatType::F16) {
    multiply_narrow(PlainWeights<Half>{reinterpret_cast<const Half*>(matmul.weights), kBandRows});
  } else {
    multiply_narrow(PairedWeights{matmul.weights});
  }
}

/// Few tokens take a span of floats in pieces. What is made of a piece then stays in the nearest
/// cache, and memory stands idle for less long while that is made.
inline int piece_columns(int tokens) {
  return tokens <= 24 ? 64 : kSpanColumns;
}

/// The columns from `first` on, with their share of the fetching. Its `weights` are the whole
/// span's.
inline SpanMatmul piece_of(const SpanMatmul& matmul, int first) {
  SpanMatmul piece = matmul;
  piece.columns = smaller(piece_columns(matmul.tokens), matmul.columns - first);
  piece.inputs += first * (span_bytes(matmul.input_format.type) / kSpanColumns);
  const auto fetched_before = [&](int column) {
    return matmul.ahead.begin() + static_cast<int>(matmul.ahead.size()) * column / matmul.columns;
  };
  piece.ahead = {fetched_before(first), fetched_before(first + piece.columns)};
  return piece;
}

/// Like multiply_float32, but 16-bit weights that have to be widened go in pieces.
inline void multiply_float32_in_pieces(const SpanMatmul& matmul) {
  if (matmul.tile != nullptr || matmul.float_type == FloatType::F32 ||
      matmul.tokens <= kFloatTokens)
    return multiply_float32(matmul);
  for (int first = 0; first < matmul.columns; first += piece_columns(matmul.tokens)) {
    SpanMatmul piece = piece_of(matmul, first);
    piece.weights += first * kWordBytes / 2;
    multiply_float32(piece);
  }
}

inline void multiply_plain(const PlainMatmul& matmul) {
  const auto& [weights, type, columns, outputs, inputs, input_stride, sums, sum_stride, tokens] =
      matmul;
  const FloatTile tile{inputs, input_stride, columns, sums, sum_stride};
  // What follows it in memory is the next that is needed.
  constexpr int kAhead = 4096;
  const std::size_t bytes = std::size_t{1} * columns * outputs * (type == FloatType::F32 ? 4 : 2);
  Prefetcher prefetcher({weights + kAhead, bytes}, float_turns(tokens, columns, outputs));
  if (type == FloatType::F32)
    return multiply_floats(PlainWeights<float>{reinterpret_cast<const float*>(weights), outputs},
                           tile, tokens, outputs, prefetcher);
  multiply_floats(PlainWeights<Half>{reinterpret_cast<const Half*>(weights), outputs}, tile, tokens,
                  outputs, prefetcher);
}

template <typename BFloat16Dot>
void multiply_bfloat16(const SpanMatmul& matmul) {
  const int pairs = matmul.columns / 2;
  Prefetcher prefetcher(matmul.ahead, float_turns(matmul.tokens, pairs, kBandRows),
                        matmul.fetches_near && matmul.tokens == 1);
  multiply_floats(NativePairs<BFloat16Dot>{matmul.weights},
                  {matmul.inputs, kSpanColumns / 2, pairs, matmul.sums, kBandRows}, matmul.tokens,
                  kBandRows, prefetcher);
}

}  // namespace
}  // namespace chaski::backend::cpu
