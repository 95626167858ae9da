// Compiled without contraction, so that it rounds to the host's bits.
#include <new>

#include "backend/cuda/kernels/fp8_rows.h"

namespace chaski::backend::cuda {
namespace {

/// A block for each row, and a thread for each group.
struct RoundWeightsKernel : Block<32> {
  /// On a thread's stack, this would have the driver keep as much for every thread of the card.
  struct Scratch {
    Floats<quant::kTileWidth> weights;  ///< whose place the codes then take
    alignas(quant::GroupRounder) std::array<std::byte, sizeof(quant::GroupRounder)> rounder;
    float padding;  ///< puts neighbouring threads in other banks
  };
  struct Shared {
    BlockReducer<kWarps> reduce;
    std::array<Scratch, kThreads> of_thread;
  };

  static CHASKI_DEVICE void run(const RoundWeights& round, Shared& shared) {
    ptx::wait_for_earlier();
    const TileLayout& layout = round.out.layout;
    const bool is_fp8 = layout.codes == TileLayout::Codes::Fp8;
    const int row = round.first_row + ptx::block_x();
    float scale = 0;
    if (is_fp8) {
      scale = quant::fp8_scale(peak_of(round.in, ptx::block_x(), shared.reduce));
      if (ptx::thread() == 0 && round.row_scales != nullptr) round.row_scales[row] = scale;
    }

    const int group = 1 << layout.group_shift;
    const int scale_bytes = layout.arrays[quant::FactorArray::CoarseScales].bytes;
    for (int first = ptx::thread() * group; first < round.columns; first += kThreads * group) {
      const int count = std::min(group, round.columns - first);
      Scratch& scratch = shared.of_thread[ptx::thread()];
      auto& weights = scratch.weights;
      auto* const codes = reinterpret_cast<std::uint8_t*>(weights.data());
      for (int column = 0; column < count; column += kRun) {
        const Floats<kRun> run = load_run(round.in, ptx::block_x(), first + column);
#pragma unroll
        for (int i = 0; i < kRun; ++i) weights[column + i] = run[i];
      }
      if (is_fp8) {
        for (int i = 0; i < count; ++i) codes[i] = from_float<Float8>(weights[i] / scale).bits;
      } else {
        const auto* rounder = new (scratch.rounder.data())
            quant::GroupRounder(std::span(weights.data(), count), layout.code_bits);
        scale = rounder->round_centred(scale_bytes == sizeof(float), codes);
      }
      for (int i = count; i % kLaneColumns != 0; ++i) codes[i] = 0;

      for (int i = 0; i < count; i += kLaneColumns) {
        if (layout.code_bits == 4) round.out.put_codes<4>(row, first + i, &codes[i]);
        if (layout.code_bits == 8) round.out.put_codes<8>(row, first + i, &codes[i]);
      }
      const int place = first % quant::kTileWidth / group * kStripRows + row % kStripRows;
      store_run(scale_bytes == sizeof(float) ? FloatType::F32 : FloatType::F16,
                round.out.factors_at(row, first) + place * scale_bytes, Floats<1>{scale});
    }
  }
};

}  // namespace

void launch(Queue& queue, const RoundWeights& round) {
  launch_grid<RoundWeightsKernel>(queue, round.rows, 1, round);
}

}  // namespace chaski::backend::cuda
