// A block streams 16 rows of weights from memory straight into the tensor cores' registers, and
// its warps share out the columns. A sum may take its columns in any order, so a lane's 16 bytes
// serve as fragments just as they lie, provided that the tokens are read in the same way.
#include "backend/cuda/kernels/epilogue.h"

namespace chaski::backend::cuda {
namespace {

constexpr int kStepBytes = kPadding * sizeof(Half);  // of a row: one line of the cache
constexpr int kHalfStep = kStepBytes / 2;            // what the four lanes of a row load at once
constexpr int kStepsInFlight = 2;
constexpr int kPrefetchedSteps = 4;

/// With a gate, a block has 8 outputs: their gate's rows fill the lower half of the tile.
constexpr int outputs_per_block(const FewTokenMatmul& few) {
  return few.gate_weights.data != nullptr ? 8 : 16;
}

template <typename T, int TokenTiles>
struct FewTokenKernel : Block<256> {
  static constexpr int kResidentBlocks = 3;
  using Sums = std::array<Floats<4>, TokenTiles>;
  /// Each warp's sums, by token and row of the tile.
  using Shared = std::array<std::array<Floats<16 + 1>, 8 * TokenTiles>, kWarps>;

  /// A lane's share of one step: two loads from each of its two rows.
  struct Weights {
    std::array<ptx::Words, 2> upper, lower;
  };

  struct Reader {
    const std::byte* upper;
    const std::byte* lower;
    int end;

    CHASKI_DEVICE void load(int offset, Weights& weights) const {
      if (offset >= end) return;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        weights.upper[half] = ptx::load_once(upper + offset + half * kHalfStep);
        weights.lower[half] = ptx::load_once(lower + offset + half * kHalfStep);
      }
    }
  };

  static CHASKI_DEVICE void run(const FewTokenMatmul& few, Shared& shared) {
    constexpr int kStride = kWarps * kStepBytes;
    const DenseMatmul& matmul = few.matmul;
    const int row = ptx::block_x() * outputs_per_block(few) + lane() / 4;
    const int column = lane() % 4 * kRun;
    const Reader reader{matmul.weights.at(row, column),
                        few.gate_weights.data != nullptr ? few.gate_weights.at(row, column)
                                                         : matmul.weights.at(row + 8, column),
                        static_cast<int>(matmul.weights.row_bytes())};

    // Weights do not depend on the kernels before, so memory is kept busy while those finish.
    const int start = warp() * kStepBytes;
    std::array<Weights, kStepsInFlight> weights{};
#pragma unroll
    for (int i = 0; i < kStepsInFlight; ++i) reader.load(start + i * kStride, weights[i]);
#pragma unroll
    for (int i = kStepsInFlight; i < kPrefetchedSteps; ++i) {
      if (start + i * kStride >= reader.end) break;
      ptx::prefetch(reader.upper + start + i * kStride + lane() % 4 * 16);
      ptx::prefetch(reader.lower + start + i * kStride + lane() % 4 * 16);
    }
    ptx::wait_for_earlier();

    Sums sums{};
    for (int first = start; first < reader.end; first += kStepsInFlight * kStride) {
#pragma unroll
      for (int i = 0; i < kStepsInFlight; ++i) {
        const int offset = first + i * kStride;
        if (offset >= reader.end) break;
        add_step(matmul, weights[i], offset, sums);
        reader.load(offset + kStepsInFlight * kStride, weights[i]);
      }
    }
    ptx::start_next();

#pragma unroll
    for (int tile = 0; tile < TokenTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        shared[warp()][tile * 8 + lane() % 4 * 2 + i % 2][lane() / 4 + i / 2 * 8] = sums[tile][i];
    }
    ptx::sync_block();
    write_output(few, shared);
  }

  static CHASKI_DEVICE void add_step(const DenseMatmul& matmul, const Weights& weights, int offset,
                                     Sums& sums) {
#pragma unroll
    for (int tile = 0; tile < TokenTiles; ++tile) {
      // A token that does not exist repeats the last, and its sums are dropped.
      const int token = std::min(tile * 8 + lane() / 4, matmul.rows - 1);
      const std::byte* inputs = matmul.in.at(token, lane() % 4 * kRun) + offset;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const ptx::Words in = ptx::load(inputs + half * kHalfStep);
        const ptx::Words& upper = weights.upper[half];
        const ptx::Words& lower = weights.lower[half];
        ptx::multiply_add<T>({upper[0], lower[0], upper[1], lower[1]}, in[0], in[1], sums[tile]);
        ptx::multiply_add<T>({upper[2], lower[2], upper[3], lower[3]}, in[2], in[3], sums[tile]);
      }
    }
  }

  static CHASKI_DEVICE void write_output(const FewTokenMatmul& few, const Shared& shared) {
    const int token = ptx::thread() / 16;
    const int own = ptx::thread() % 16;
    if (token >= few.matmul.rows || own >= outputs_per_block(few)) return;
    const int column = ptx::block_x() * outputs_per_block(few) + own;
    float value = load_or_zeros<1>(few.epilogue.bias, column)[0];
    float gate = load_or_zeros<1>(few.epilogue.gate_bias, column)[0];
#pragma unroll
    for (int source = 0; source < kWarps; ++source) {
      value += shared[source][token][own];
      gate += shared[source][token][own ^ 8];
    }
    value = activate(few.epilogue, value, gate);
    if (few.matmul.adds) value += load_run<1>(few.matmul.out, token, column)[0];
    store_run(few.matmul.out, token, column, Floats<1>{value});
  }
};

template <typename T>
void launch_as(Queue& queue, const FewTokenMatmul& few) {
  const int blocks = few.matmul.outputs / outputs_per_block(few);
  if (few.matmul.rows > 8) return launch_grid<FewTokenKernel<T, 2>>(queue, blocks, 1, few);
  launch_grid<FewTokenKernel<T, 1>>(queue, blocks, 1, few);
}

}  // namespace

void launch(Queue& queue, const FewTokenMatmul& few) {
  (few.matmul.in.type == FloatType::F16 ? launch_as<Half> : launch_as<BFloat16>)(queue, few);
}

}  // namespace chaski::backend::cuda
