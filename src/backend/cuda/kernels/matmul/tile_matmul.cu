// At each step a warp unpacks a chunk of two strips, and multiplies it by the block's tokens. With
// few tokens the warps lie side by side along the columns, which leaves many blocks. With more they
// lie one above the other, and share their inputs.
#include <algorithm>

#include "backend/cuda/kernels/epilogue.h"
#include "backend/cuda/kernels/matmul/chunks.h"
#include "backend/cuda/kernels/matmul/tile_shares.h"

namespace chaski::backend::cuda {
namespace {

constexpr int kMaxSharedBytes = 99 << 10;
constexpr int kMaxStages = 4;
// Joining split sums takes about as long as this many steps.
constexpr int kMinSplitSteps = 8;

struct Plan {
  TileMatmul matmul;
  int token_blocks, splits;
  int stages, stage_bytes;
};

template <typename T, int RowWarps, int TokenTiles>
struct TileKernel {
  // The sums of 64 tokens need more registers than 16 warps on a multiprocessor would have.
  static constexpr int kWarps = TokenTiles < 8 ? 8 : 4;
  static constexpr int kResidentBlocks = TokenTiles < 8 ? 2 : 3;
  static constexpr int kThreads = kWarps * kLanes;
  static constexpr int kColumnWarps = kWarps / RowWarps;
  static constexpr int kStepColumns = kColumnWarps * kChunkColumns;
  static constexpr int kTokens = 8 * TokenTiles;
  static constexpr int kRows = 2 * kStripRows * RowWarps;
  // Each is a line longer than it need be, so that neighbouring tokens lie in other banks.
  static constexpr int kInputBytes = kStepColumns * sizeof(T) + kLineBytes;
  static constexpr int kSumStride = kRows + 4;
  static_assert(kRows * kTokens <= Splitting::kMaxBlockSums &&
                kResidentBlocks <= Splitting::kMaxBlocks);

  /// First a ring of stages, each the warps' slots and then the inputs. At the end, the sums as
  /// [column warp][token][row].
  struct Shared {
    alignas(16) std::array<std::byte, kMaxSharedBytes> bytes;
  };
  using Sums = std::array<std::array<Floats<4>, TokenTiles>, 2>;

  static CHASKI_DEVICE int row_warp() { return warp() / kColumnWarps; }
  static CHASKI_DEVICE int column_warp() { return warp() % kColumnWarps; }

  static CHASKI_DEVICE Share share_of(const Plan& plan) {
    const TileMatmul& matmul = plan.matmul;
    const int outputs = RowWarps * outputs_per_warp(matmul);
    if (matmul.grouping.segments != nullptr) return grouped_share(matmul, outputs);
    // Blocks with the same weights are neighbours, so that all but one find them in the cache.
    const int first_token = ptx::block_x() % plan.token_blocks * kTokens;
    return plain_share(matmul, first_token, std::min(+kTokens, matmul.rows - first_token),
                       ptx::block_x() / plan.token_blocks * outputs);
  }

  static CHASKI_DEVICE void run(const Plan& plan, Shared& shared) {
    const TileMatmul& matmul = plan.matmul;
    const Share share = share_of(plan);
    if (share.tokens == 0) return;
    const Sums sums = multiply(plan, share, shared.bytes.data());
    ptx::start_next();

    auto* gathered = reinterpret_cast<float*>(shared.bytes.data());
    ptx::sync_block();
    gather(sums, share.tokens, gathered);
    ptx::sync_block();
    const auto of_block = [&](int token, int row) {
      return add_up(kColumnWarps, [&](int source, int half) {
        return ptx::load(gathered + (source * share.tokens + token) * kSumStride + row + 4 * half);
      });
    };
    if (plan.splits == 1) return write_output(matmul, share, of_block);

    // Whichever block comes last adds up all the splits, in their order.
    float* partials = matmul.splitting.partials + ptx::block_x() * plan.splits * kTokens * kRows;
    for (int at = ptx::thread() * kRun; at < share.tokens * kRows; at += kThreads * kRun) {
      store_run(FloatType::F32, partials + ptx::block_y() * kTokens * kRows + at,
                of_block(at / kRows, at % kRows));
    }
    ptx::sync_block();
    auto& is_last = reinterpret_cast<bool&>(shared.bytes[0]);
    if (ptx::thread() == 0)
      is_last = ptx::arrive(matmul.splitting.arrivals + ptx::block_x(), plan.splits);
    ptx::sync_block();
    if (!is_last) return;
    write_output(matmul, share, [&](int token, int row) {
      return add_up(plan.splits, [&](int split, int half) {
        return ptx::load_fresh(partials + (split * kTokens + token) * kRows + row + 4 * half);
      });
    });
  }

  static CHASKI_DEVICE Sums multiply(const Plan& plan, const Share& share, std::byte* ring) {
    const TileMatmul& matmul = plan.matmul;
    const Tiles& weights = matmul.weights;
    const int steps = divide_up(weights.stride, +kStepColumns);
    const int begin = steps * ptx::block_y() / plan.splits;
    const int end = steps * (ptx::block_y() + 1) / plan.splits;
    const int slots = 2 * warp() * weights.layout.slot_bytes;
    const int inputs = 2 * kWarps * weights.layout.slot_bytes;

    // A warp past the last row repeats that, and its sums are dropped.
    const int row =
        share.first_row + std::min(share.first_output + row_warp() * outputs_per_warp(matmul),
                                   matmul.outputs - outputs_per_warp(matmul));
    const bool is_gated = matmul.gate_weights.codes != nullptr;
    const StripFetcher first(weights, row);
    const StripFetcher second(is_gated ? matmul.gate_weights : weights,
                              is_gated ? row : row + kStripRows);
    const auto chunk_of = [](int step) { return step * kColumnWarps + column_warp(); };
    const int chunk_end = std::min(end * kColumnWarps, weights.stride / kChunkColumns);
    const auto fetch_weights = [&](int step, std::byte* stage) {
      if (chunk_of(step) >= chunk_end) return;
      first.fetch(weights, chunk_of(step), stage + slots);
      second.fetch(weights, chunk_of(step), stage + slots + weights.layout.slot_bytes);
    };

    // Weights do not depend on the kernels before, so memory is kept busy while those finish.
    const int ahead = plan.stages - 1;
    for (int i = 0; i < ahead; ++i) fetch_weights(begin + i, ring + i * plan.stage_bytes);
    ptx::wait_for_earlier();
    for (int i = 0; i < ahead; ++i)
      fetch_inputs(matmul.in, share, begin + i, end, ring + i * plan.stage_bytes + inputs);

    const ChunkUnpacker<T, 2> unpacker(weights.layout, share.units);
    Sums sums{};
    std::byte* const last = ring + ahead * plan.stage_bytes;
    std::byte* spare = last;
    for (int step = begin; step < end; ++step) {
      std::byte* const stage = spare == last ? ring : spare + plan.stage_bytes;
      wait_for_oldest(ahead);
      ptx::sync_block();
      fetch_weights(step + ahead, spare);
      fetch_inputs(matmul.in, share, step + ahead, end, spare + inputs);
      if (chunk_of(step) < chunk_end)
        add_chunk(unpacker.unpack(stage + slots), stage + inputs, share.tokens, sums);
      spare = stage;
    }
    ptx::wait_for_copies<0>();
    return sums;
  }

  static CHASKI_DEVICE void wait_for_oldest(int commits) {
    static_assert(kMaxStages == 4);
    if (commits == 3) return ptx::wait_for_copies<2>();
    if (commits == 2) return ptx::wait_for_copies<1>();
    ptx::wait_for_copies<0>();
  }

  /// Ends the step's copies.
  static CHASKI_DEVICE void fetch_inputs(const Rows& in, const Share& share, int step, int end,
                                         std::byte* target) {
    constexpr unsigned kLines = kStepColumns / kRun;
    const unsigned line = ptx::thread() % kLines;
    const int column = step * kStepColumns + line * kRun;
    const T* first = reinterpret_cast<const T*>(in.data) + column;
#pragma unroll
    for (unsigned turn = 0; turn < kTokens * kLines / kThreads; ++turn) {
      const int token = ptx::thread() / kLines + turn * (kThreads / kLines);
      if (step >= end || column >= in.stride || token >= share.tokens) break;
      ptx::copy_async(target + token * kInputBytes + line * kLineBytes,
                      first + std::size_t{1} * (share.first_token + token) * in.stride, true);
    }
    ptx::commit_copies();
  }

  static CHASKI_DEVICE void add_chunk(const std::array<LaneWeights, 2>& weights,
                                      const std::byte* inputs, int tokens, Sums& sums) {
    inputs += (column_warp() * kChunkColumns + lane() % 4 * kLaneColumns) * sizeof(T);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int tile = 0; tile < TokenTiles; ++tile) {
        // A token that does not exist repeats the last, and its sums are dropped.
        const int token = std::min(tile * 8 + lane() / 4, tokens - 1);
        const ptx::Words in = ptx::load(inputs + token * kInputBytes + half * kLineBytes);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const ptx::Words& even = weights[i % 2][0][half];
          const ptx::Words& odd = weights[i % 2][1][half];
          const int pair = i / 2 * 2;
          ptx::multiply_add<T>({even[pair], odd[pair], even[pair + 1], odd[pair + 1]}, in[pair],
                               in[pair + 1], sums[i % 2][tile]);
        }
      }
    }
  }

  static CHASKI_DEVICE void gather(const Sums& sums, int tokens, float* gathered) {
    gathered += column_warp() * tokens * kSumStride + row_warp() * 2 * kStripRows + lane() / 4 * 2;
#pragma unroll
    for (int tile = 0; tile < TokenTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int token = tile * 8 + lane() % 4 * 2 + i % 2;
        if (token < tokens)
          gathered[token * kSumStride + i / 4 * kStripRows + i / 2 % 2] = sums[i / 4][tile][i % 4];
      }
    }
  }

  /// `load(source, half)` gives four floats of a run.
  template <typename Load>
  static CHASKI_DEVICE Floats<kRun> add_up(int sources, const Load& load) {
    Floats<kRun> total{};
#pragma unroll 4
    for (int source = 0; source < sources; ++source) {
      const std::array<ptx::Words, 2> halves = {load(source, 0), load(source, 1)};
#pragma unroll
      for (int i = 0; i < kRun; ++i) total[i] += std::bit_cast<float>(halves[i / 4][i % 4]);
    }
    return total;
  }

  template <typename Total>
  static CHASKI_DEVICE void write_output(const TileMatmul& matmul, const Share& share,
                                         const Total& total) {
    const int per_warp = outputs_per_warp(matmul);
    const int outputs = RowWarps * per_warp;
    const int own = ptx::thread() * kRun % outputs;
    const int row = own / per_warp * 2 * kStripRows + own % per_warp;
    const int column = share.first_output + own;
    if (column >= matmul.outputs) return;
    for (int token = ptx::thread() * kRun / outputs; token < share.tokens;
         token += kThreads * kRun / outputs) {
      const Floats<kRun> gates =
          per_warp == kStripRows ? total(token, row + kStripRows) : Floats<kRun>{};
      write_run(matmul.out, share.first_token + token, column, matmul.adds,
                apply(matmul.epilogue, share.first_row + column, total(token, row), gates));
    }
  }
};

template <typename T, int RowWarps, int TokenTiles>
void launch_shaped(Queue& queue, const TileMatmul& matmul) {
  using Kernel = TileKernel<T, RowWarps, TokenTiles>;
  const int tokens = std::min(matmul.rows, +Kernel::kTokens);
  const bool is_grouped = matmul.grouping.segments != nullptr;
  Plan plan{matmul, is_grouped ? matmul.grouping.count : divide_up(matmul.rows, tokens)};
  const int blocks =
      plan.token_blocks * divide_up(matmul.outputs, RowWarps * outputs_per_warp(matmul));
  plan.splits =
      is_grouped
          ? 1
          : std::max(1,
                     std::min(Kernel::kResidentBlocks * matmul.splitting.multiprocessors / blocks,
                              matmul.in.stride / Kernel::kStepColumns / kMinSplitSteps));
  plan.stage_bytes =
      2 * Kernel::kWarps * matmul.weights.layout.slot_bytes + tokens * Kernel::kInputBytes;
  plan.stages = std::min(kMaxStages, kMaxSharedBytes / plan.stage_bytes);
  const int sum_bytes = Kernel::kColumnWarps * tokens * Kernel::kSumStride * sizeof(float);
  launch_grid<Kernel>(queue, blocks, plan.splits, plan,
                      std::max(plan.stages * plan.stage_bytes, sum_bytes));
}

template <typename T>
void launch_as(Queue& queue, const TileMatmul& matmul) {
  if (matmul.rows <= 8) return launch_shaped<T, 1, 1>(queue, matmul);
  if (matmul.rows <= 16) return launch_shaped<T, 2, 2>(queue, matmul);
  if (matmul.rows <= 32) return launch_shaped<T, 4, 4>(queue, matmul);
  launch_shaped<T, 4, 8>(queue, matmul);
}

}  // namespace

void launch(Queue& queue, const TileMatmul& matmul) {
  if (launch_for_nibbles(queue, matmul)) return;
  (matmul.in.type == FloatType::F16 ? launch_as<Half> : launch_as<BFloat16>)(queue, matmul);
}

}  // namespace chaski::backend::cuda
