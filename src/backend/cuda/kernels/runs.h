#pragma once

#include <cmath>

#include "backend/cuda/kernels/threads.h"

// Elements of any float type, read and written as float.
namespace chaski::backend::cuda {

template <int Count>
using Floats = std::array<float, Count>;

CHASKI_DEVICE float widen(FloatType type, std::uint32_t bits) {
  if (type == FloatType::BF16) return std::bit_cast<float>(bits << 16);
  return ptx::widen(Half{static_cast<std::uint16_t>(bits)});
}

CHASKI_DEVICE std::uint32_t narrow(FloatType type, float low, float high) {
  return type == FloatType::BF16 ? ptx::pack<BFloat16>(low, high) : ptx::pack<Half>(low, high);
}

CHASKI_DEVICE Floats<kRun> widen_run(FloatType type, const ptx::Words& pairs) {
  Floats<kRun> values;
#pragma unroll
  for (int i = 0; i < kRun; ++i) values[i] = widen(type, pairs[i / 2] >> i % 2 * 16);
  return values;
}

/// `Count` is 1, or kRun from an aligned address.
template <int Count = kRun>
CHASKI_DEVICE Floats<Count> load_run(FloatType type, const void* source) {
  Floats<Count> values;
  if constexpr (Count == 1) {
    values[0] = type == FloatType::F32 ? *static_cast<const float*>(source)
                                       : widen(type, *static_cast<const std::uint16_t*>(source));
  } else if (type == FloatType::F32) {
    const ptx::Words low = ptx::load(source);
    const ptx::Words high = ptx::load(static_cast<const float*>(source) + 4);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      values[i] = std::bit_cast<float>(low[i]);
      values[4 + i] = std::bit_cast<float>(high[i]);
    }
  } else {
    values = widen_run(type, ptx::load(source));
  }
  return values;
}

template <std::size_t Count>
CHASKI_DEVICE void store_run(FloatType type, void* target, const std::array<float, Count>& values) {
  if constexpr (Count == 1) {
    if (type == FloatType::F32) {
      *static_cast<float*>(target) = values[0];
    } else {
      *static_cast<std::uint16_t*>(target) = narrow(type, values[0], 0);
    }
  } else if (type == FloatType::F32) {
    ptx::Words low;
    ptx::Words high;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      low[i] = std::bit_cast<std::uint32_t>(values[i]);
      high[i] = std::bit_cast<std::uint32_t>(values[4 + i]);
    }
    ptx::store(target, low);
    ptx::store(static_cast<float*>(target) + 4, high);
  } else {
    ptx::Words words;
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] = narrow(type, values[2 * i], values[2 * i + 1]);
    ptx::store(target, words);
  }
}

template <int Count = kRun>
CHASKI_DEVICE Floats<Count> load_run(const Rows& rows, int row, int column) {
  return load_run<Count>(rows.type, rows.at(row, column));
}

template <std::size_t Count>
CHASKI_DEVICE void store_run(const Rows& rows, int row, int column,
                             const std::array<float, Count>& values) {
  store_run(rows.type, rows.at(row, column), values);
}

CHASKI_DEVICE void write_run(const Rows& rows, int row, int column, bool adds,
                             Floats<kRun> values) {
  if (adds) {
    const Floats<kRun> old = load_run(rows, row, column);
#pragma unroll
    for (int i = 0; i < kRun; ++i) values[i] += old[i];
  }
  store_run(rows, row, column, values);
}

/// Eight of a row's 16-bit elements. A negative column gives a zero.
CHASKI_DEVICE ptx::Words pick_columns(const std::byte* row,
                                      const std::array<ptx::Words, 2>& columns) {
  ptx::Words pairs{};
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    const auto column = static_cast<int>(columns[i / 4][i % 4]);
    if (column >= 0)
      pairs[i / 2] |= std::uint32_t{reinterpret_cast<const std::uint16_t*>(row)[column]}
                      << i % 2 * 16;
  }
  return pairs;
}

/// Zeros if `vector` is null.
template <int Count = kRun>
CHASKI_DEVICE Floats<Count> load_or_zeros(const float* vector, int first) {
  return vector != nullptr ? load_run<Count>(FloatType::F32, vector + first) : Floats<Count>{};
}

}  // namespace chaski::backend::cuda
