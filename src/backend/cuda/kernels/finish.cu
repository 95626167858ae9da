#include "backend/cuda/kernels/epilogue.h"

namespace chaski::backend::cuda {
namespace {

struct FinishKernel : Block<256> {
  static constexpr int kResidentBlocks = 4;

  static CHASKI_DEVICE void run(const Finish& finish, Shared& /*shared*/) {
    take_turn();
    const int row = ptx::block_x();
    const int column = (ptx::block_y() * kThreads + ptx::thread()) * kRun;
    if (column >= finish.out.stride) return;
    Floats<kRun> values = load_run(finish.out, row, column);
    const Floats<kRun> gates =
        finish.gate.data != nullptr ? load_run(finish.gate, row, column) : Floats<kRun>{};
    const Floats<kRun> biases = load_or_zeros(finish.epilogue.bias, column);
    const Floats<kRun> gate_biases = load_or_zeros(finish.epilogue.gate_bias, column);
#pragma unroll
    for (int i = 0; i < kRun; ++i)
      values[i] = activate(finish.epilogue, values[i] + biases[i], gates[i] + gate_biases[i]);
    store_run(finish.out, row, column, values);
  }
};

}  // namespace

void launch(Queue& queue, const Finish& finish) {
  launch_grid<FinishKernel>(queue, finish.rows,
                            divide_up(finish.out.stride, FinishKernel::kThreads * kRun), finish);
}

}  // namespace chaski::backend::cuda
