#include "backend/cuda/kernels/epilogue.h"
#include "backend/cuda/kernels/fp8_rows.h"

namespace chaski::backend::cuda {
namespace {

constexpr int kWidestGate = 32768;

CHASKI_DEVICE float input_scale_of(const Finish& finish, int row) {
  const Fp8Rows& inputs = finish.scales.inputs;
  return inputs.codes != nullptr && inputs.fixed_scale == 0 ? inputs.scales[row]
                                                            : inputs.fixed_scale;
}

/// A block has a run for each thread or, if it is to round the result, a whole row.
struct FinishKernel : Block<256> {
  static constexpr int kResidentBlocks = 4;
  static constexpr int kColumns = kThreads * kRun;
  using Shared = BlockReducer<kWarps>;

  static CHASKI_DEVICE void run(const Finish& finish, Shared& reduce) {
    take_turn();
    const int row = ptx::block_x();
    const float input_scale = input_scale_of(finish, row);
    const auto read = [&](const Rows& sums, const float* row_scales, int column) {
      if (sums.data == nullptr) return Floats<kRun>{};
      Floats<kRun> values = load_run(sums, row, column);
      if (row_scales == nullptr) return values;
      const Floats<kRun> scales = load_run(FloatType::F32, row_scales + column);
#pragma unroll
      for (int i = 0; i < kRun; ++i) values[i] *= scales[i] * input_scale;
      return values;
    };
    const int first = ptx::block_y() * kColumns;
    const int end = finish.rounded.codes != nullptr ? finish.out.stride
                                                    : std::min(finish.out.stride, first + kColumns);
    for (int column = first + ptx::thread() * kRun; column < end; column += kColumns) {
      Floats<kRun> values =
          apply(finish.epilogue, column, read(finish.sums, finish.scales.of_rows, column),
                read(finish.gate, finish.scales.of_gate_rows, column));
#pragma unroll
      for (float& value : values) {
        value *= finish.factor;
        if (finish.softcap != 0) value = finish.softcap * std::tanh(value / finish.softcap);
      }
      write_run(finish.out, row, column, finish.adds, values);
    }
    // This replaces the input's scale only past a barrier, when every thread has read that.
    round_row(finish.out, row, finish.rounded, reduce);
  }
};

/// The same for an MLP's usual epilogue, activation(gate) × up with no biases, in one type. It
/// reads the row once, and keeps it in shared memory until the row's FP8 scale is known.
template <typename T, ops::Activation Activation>
struct GateKernel : Block<256> {
  static constexpr int kResidentBlocks = 4;
  static constexpr int kColumns = kThreads * kRun;
  static constexpr FloatType kType = std::is_same_v<T, Half> ? FloatType::F16 : FloatType::BF16;

  struct Shared {
    BlockReducer<kWarps> reduce;
    alignas(16) std::array<T, kWidestGate> row;
  };

  static CHASKI_DEVICE void run(const Finish& finish, Shared& shared) {
    take_turn();
    const int row = ptx::block_x();
    const bool rounds = finish.rounded.codes != nullptr;
    const float input_scale = input_scale_of(finish, row);
    const auto read = [&](const Rows& sums, const float* row_scales, int column) {
      Floats<kRun> values = load_run(kType, reinterpret_cast<const T*>(sums.at(row)) + column);
      if (finish.scales.of_rows == nullptr) return values;
      const Floats<kRun> scales = load_run(FloatType::F32, row_scales + column);
#pragma unroll
      for (int i = 0; i < kRun; ++i) values[i] *= scales[i] * input_scale;
      return values;
    };
    auto* const out = reinterpret_cast<T*>(finish.out.at(row));
    const int first = ptx::block_y() * kColumns;
    const int end = rounds ? finish.out.stride : std::min(finish.out.stride, first + kColumns);
    float peak = 0;
#pragma unroll 1
    for (int column = first + ptx::thread() * kRun; column < end; column += kColumns) {
      Floats<kRun> values = read(finish.sums, finish.scales.of_rows, column);
      const Floats<kRun> gates = read(finish.gate, finish.scales.of_gate_rows, column);
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        values[i] *= activation_of(Activation, gates[i]);
        peak = std::fmax(peak, std::abs(values[i]));
      }
      store_run(kType, out + column, values);
      if (rounds) store_run(kType, &shared.row[column], values);
    }
    if (!rounds) return;
    round_runs<kWarps>(
        row, finish.out.stride, finish.rounded,
        [&](int column) { return load_run(kType, &shared.row[column]); },
        [&] { return shared.reduce(widen(kType, narrow(kType, peak, 0)), Largest()); });
  }
};

bool is_usual_gate(const Finish& finish) {
  const Epilogue& epilogue = finish.epilogue;
  const FloatType type = finish.out.type;
  return epilogue.is_gated && epilogue.bias == nullptr && epilogue.gate_bias == nullptr &&
         epilogue.limit == 0 && !finish.adds && finish.factor == 1 && finish.softcap == 0 &&
         type != FloatType::F32 && finish.sums.type == type && finish.gate.type == type &&
         finish.out.stride <= kWidestGate &&
         (epilogue.activation == ops::Activation::Silu ||
          epilogue.activation == ops::Activation::TanhGelu);
}

template <typename T>
void launch_gate(Queue& queue, int across, const Finish& finish) {
  using Silu = GateKernel<T, ops::Activation::Silu>;
  using TanhGelu = GateKernel<T, ops::Activation::TanhGelu>;
  const int unused = kWidestGate - (finish.rounded.codes != nullptr ? finish.out.stride : 0);
  const int bytes = sizeof(typename Silu::Shared) - unused * sizeof(T);
  finish.epilogue.activation == ops::Activation::Silu
      ? launch_grid<Silu>(queue, finish.rows, across, finish, bytes)
      : launch_grid<TanhGelu>(queue, finish.rows, across, finish, bytes);
}

}  // namespace

void launch(Queue& queue, const Finish& finish) {
  const int across =
      finish.rounded.codes != nullptr ? 1 : divide_up(finish.out.stride, +FinishKernel::kColumns);
  if (!is_usual_gate(finish)) return launch_grid<FinishKernel>(queue, finish.rows, across, finish);
  (finish.out.type == FloatType::F16 ? launch_gate<Half> : launch_gate<BFloat16>)(queue, across,
                                                                                  finish);
}

}  // namespace chaski::backend::cuda
