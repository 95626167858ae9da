#include "backend/cuda/kernels/epilogue.h"
#include "backend/cuda/kernels/fp8_rows.h"

namespace chaski::backend::cuda {
namespace {

/// A block has a run for each thread or, if it is to round the result, a whole row.
struct FinishKernel : Block<256> {
  static constexpr int kResidentBlocks = 4;
  static constexpr int kColumns = kThreads * kRun;
  using Shared = BlockReducer<kWarps>;

  static CHASKI_DEVICE void run(const Finish& finish, Shared& reduce) {
    take_turn();
    const int row = ptx::block_x();
    const Fp8Rows& inputs = finish.scales.inputs;
    const float input_scale = inputs.codes != nullptr && inputs.fixed_scale == 0
                                  ? inputs.scales[row]
                                  : inputs.fixed_scale;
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

}  // namespace

void launch(Queue& queue, const Finish& finish) {
  const int across = divide_up(finish.out.stride, +FinishKernel::kColumns);
  launch_grid<FinishKernel>(queue, finish.rows, finish.rounded.codes != nullptr ? 1 : across,
                            finish);
}

}  // namespace chaski::backend::cuda
