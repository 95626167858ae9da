#pragma once

#include "backend/cpu/kernels.h"
#include "backend/cpu/kernels/vector_math.h"

// The gated delta rule, taken token by token, so that its bits do not depend on how a sequence is
// cut. With S as [key][value], a token does S ← αS + k ⊗ β(v − αSᵀk), and gives Sᵀq.
//
// The columns of S do not depend on each other. They are stored in strips, and a strip stays in the
// nearest cache while all the task's tokens pass over it.
namespace chaski::backend::cpu {
namespace {

inline constexpr int kStripVectors = kLanes == 4 && kRegisters == 32 ? 4 : 2;
inline constexpr int kStripColumns = kStripVectors * kLanes;
static_assert(ops::DeltaNetShape::kPadding % kStripColumns == 0);

/// silu(convolution(inputs)) for `count` channels. Returns the sum of their squares.
inline float convolve(const float* inputs, const float* weights, int taps, int stride, int count,
                      float* out) {
  Floats squares = {};
  for (int i = 0; i < count; i += kLanes) {
    Floats sum = {};
    for (int tap = 0; tap < taps; ++tap) {
      sum = multiply_add(load_floats(inputs + tap * stride + i),
                         load_floats(weights + tap * stride + i), sum);
    }
    const Floats value = sum / (1 + exponential(-sum));
    store(out + i, value);
    squares = multiply_add(value, value, squares);
  }
  return sum_of_lanes(squares);
}

/// Writes each token's q, k and v to the scratch rows. k gets length 1, and q 1 / √(key size).
inline void prepare_delta_inputs(const DeltaNetTask& task) {
  constexpr float kEpsilon = 1e-6F;
  const ops::DeltaNetShape& shape = *task.shape;
  const int stride = shape.kept_columns(), keys = shape.padded_key_size();
  for (int token = 0; token < task.tokens; ++token) {
    float* row = task.scratch + token * stride;
    const auto convolve_from = [&](int first, int count) {
      return convolve(task.inputs + token * stride + first, task.convolution + first, shape.taps,
                      stride, count, row + first);
    };
    const float query_squares = convolve_from(0, keys), key_squares = convolve_from(keys, keys);
    convolve_from(2 * keys, shape.padded_value_size());
    const float query_factor =
        1 / __builtin_sqrtf((query_squares + kEpsilon) * static_cast<float>(shape.key_size));
    const float key_factor = 1 / __builtin_sqrtf(key_squares + kEpsilon);
    for (int i = 0; i < keys; i += kLanes) {
      store(row + i, load_floats(row + i) * query_factor);
      store(row + keys + i, load_floats(row + keys + i) * key_factor);
    }
  }
}

/// One pass over a strip updates it, reads it with this token's query, and reads it with the next
/// token's key.
inline void advance_strip(const DeltaNetTask& task, int column) {
  const ops::DeltaNetShape& shape = *task.shape;
  const int stride = shape.kept_columns(), keys = shape.padded_key_size(), rows = shape.key_size;
  const int values = shape.padded_value_size();
  const float* from = task.from + column * rows;
  float* to = task.to + column * rows;

  Floats recalled[kStripVectors] = {};
  for (int i = 0; i < rows; ++i) {
    const Floats key = splat(task.scratch[keys + i]);
    CHASKI_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      recalled[v] =
          multiply_add(load_floats(from + i * kStripColumns + v * kLanes), key, recalled[v]);
    }
  }
  // The first token's pass fetches the next strip from memory.
  const float* next_strip = from + rows * kStripColumns;
  for (int token = 0; token < task.tokens; ++token, from = to) {
    const float* query = task.scratch + token * stride;
    const float* key = query + keys;
    const float* next_key = token + 1 < task.tokens ? key + stride : key;
    const float* rates = task.inputs + (token + shape.taps - 1) * stride + 2 * keys + values;
    const Floats strength = splat(rates[0]), decay = splat(rates[1]);
    Floats changes[kStripVectors], outputs[kStripVectors] = {};
    CHASKI_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      changes[v] = strength * (load_floats(key + keys + column + v * kLanes) - decay * recalled[v]);
      recalled[v] = Floats{};
    }
    for (int i = 0; i < rows; ++i) {
      const Floats q = splat(query[i]), k = splat(key[i]), next = splat(next_key[i]);
      if (token == 0)
        prefetch_part<sizeof(float) * kStripColumns, 1>(next_strip + i * kStripColumns, 0);
      CHASKI_UNROLL for (int v = 0; v < kStripVectors; ++v) {
        const int at = i * kStripColumns + v * kLanes;
        const Floats state = multiply_add(k, changes[v], decay * load_floats(from + at));
        store(to + at, state);
        outputs[v] = multiply_add(state, q, outputs[v]);
        recalled[v] = multiply_add(state, next, recalled[v]);
      }
    }
    CHASKI_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      store(task.outputs + token * values + column + v * kLanes, outputs[v]);
    }
  }
}

inline void run_delta_net(const DeltaNetTask& task) {
  prepare_delta_inputs(task);
  for (int column = 0; column < task.shape->value_size; column += kStripColumns)
    advance_strip(task, column);
}

}  // namespace
}  // namespace chaski::backend::cpu
