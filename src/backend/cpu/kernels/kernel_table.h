#pragma once

#include "backend/cpu/kernels/attention.h"
#include "backend/cpu/kernels/delta_net.h"
#include "backend/cpu/kernels/encoder_attention.h"
#include "backend/cpu/kernels/float_matmul.h"
#include "backend/cpu/kernels/integer_matmul.h"
#include "backend/cpu/kernels/limit_loops.h"
#include "backend/cpu/kernels/row_operations.h"
#include "backend/cpu/kernels/training.h"
#include "backend/cpu/kernels/transpose.h"
#include "backend/cpu/kernels/two_level_matmul.h"

#ifdef __AVX2__
#include "backend/cpu/kernels/rounded_matmul.h"
#endif
#ifdef CHASKI_COMPRESSES_BFLOAT16
#include "backend/cpu/kernels/compressed_bfloat16.h"
#endif

namespace chaski::backend::cpu {
namespace {

template <typename Dot>
constexpr bool kMultipliesTwoLevels = requires { Dot::kIsOneInstruction; };

template <typename Narrow, typename Wide>
void prepare_input(const InputFormat& format, const float* values, int first, int columns,
                   std::byte* spans, std::size_t span_stride) {
  if constexpr (kMultipliesTwoLevels<Wide>) {
    if (format.type == InputFormat::Type::TwoLevel) {
      for (int at = 0; at < columns; at += kSpanColumns) {
        std::byte* span = spans + (first + at) / kSpanColumns * span_stride;
        round_span<sizeof(typename Wide::Weights) / 4>(format, values + at,
                                                       *reinterpret_cast<TwoLevelSpan*>(span));
      }
      return;
    }
  }
  for (int column = first; column < first + columns;
       column += kBlockColumns, values += kBlockColumns) {
    std::byte* span = spans + column / kSpanColumns * span_stride;
    const int at = column % kSpanColumns;
    auto& rounded = *reinterpret_cast<Int8Span*>(span);
    if (format.type == InputFormat::Type::Float32) {
      std::memcpy(span + sizeof(float) * at, values, sizeof(float) * kBlockColumns);
    } else if (format.type == InputFormat::Type::BFloat16) {
      round_floats(values, kBlockColumns, FloatType::BF16, span + sizeof(BFloat16) * at);
    } else if (format.narrow) {
      round_block<Narrow>(format, values, at / kBlockColumns, rounded);
    } else {
      round_block<Wide>(format, values, at / kBlockColumns, rounded);
    }
  }
}

template <typename Narrow, typename Wide, typename Int16Dot, typename BFloat16Dot>
void multiply(const SpanMatmul& matmul) {
  const InputFormat& input = matmul.input_format;
  if (input.type == InputFormat::Type::Int8) {
    return input.narrow ? multiply_integers<Narrow>(matmul) : multiply_integers<Wide>(matmul);
  }
  if constexpr (kMultipliesTwoLevels<Wide>) {
    if (input.type == InputFormat::Type::TwoLevel)
      return multiply_two_level<Wide, Int16Dot>(matmul);
  }
  void (*multiply_plain_span)(const SpanMatmul&) = multiply_float32_in_pieces;
  if constexpr (!std::is_void_v<BFloat16Dot>) {
    if (input.type == InputFormat::Type::BFloat16)
      multiply_plain_span = multiply_bfloat16<BFloat16Dot>;
  }
#ifdef CHASKI_COMPRESSES_BFLOAT16
  if (matmul.header_bytes > 0) return multiply_compressed(matmul, multiply_plain_span);
#endif
  multiply_plain_span(matmul);
}

template <typename Int16Dot>
constexpr PanelKernels panel_kernels() {
#ifdef __AVX2__
  return {transpose, round_run<Int16Dot>, round_panel<Int16Dot>, multiply_rounded<Int16Dot>};
#else
  return {transpose};
#endif
}

/// `Narrow` is the dot product for inputs in a narrow format, and `Wide` the one for any.
template <typename Narrow, typename Wide, typename Int16Dot = void, typename BFloat16Dot = void>
constexpr Kernels kernel_table(const char* name) noexcept {
  return {.name = name,
          .multiplies_bfloat16 = !std::is_void_v<BFloat16Dot>,
          .multiplies_two_levels = kMultipliesTwoLevels<Wide>,
          .multiplies_int16 = !std::is_void_v<Int16Dot>,
          .prepare_input = prepare_input<Narrow, Wide>,
          .multiply = multiply<Narrow, Wide, Int16Dot, BFloat16Dot>,
          .multiply_plain = multiply_plain,
#ifdef CHASKI_COMPRESSES_BFLOAT16
          .count_exceptions = count_exceptions,
          .compress_span = compress_span,
#endif
          .attend = attend<Int16Dot>,
          .attend_both_ways = attend_both_ways,
          .score_index_keys = score_index_keys,
          .run_delta_net = run_delta_net,
          .normalize = normalize,
          .activate = activate,
          .gate = gate,
          .add_weighted = add_weighted,
          .scale_and_cap = scale_and_cap,
          .largest = largest,
          .exponentials = exponentials,
          .round_floats = round_floats,
          .round_to_int16 = round_to_int16,
          .read_memory = read_memory,
          .do_arithmetic = do_arithmetic<Narrow, Wide, BFloat16Dot>,
          .panels = panel_kernels<Int16Dot>(),
          .training = {read_span, multiply_strided, gate_backward}};
}

}  // namespace
}  // namespace chaski::backend::cpu
