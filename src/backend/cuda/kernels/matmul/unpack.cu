// Kernels that turn tiles into floats, a chunk for each warp.
#include "backend/cuda/kernels/matmul/chunks.h"

namespace chaski::backend::cuda {
namespace {

template <typename T>
struct ChunkKernel : Block<256> {
  struct Shared {
    alignas(16) std::array<std::array<std::byte, kLargestSlotBytes>, kWarps> slots;
  };

  static constexpr int blocks_across(const Tiles& tiles) {
    return divide_up(tiles.stride, kWarps * kChunkColumns);
  }
  static CHASKI_DEVICE int chunk() { return ptx::block_y() * kWarps + warp(); }
  static CHASKI_DEVICE int column() { return chunk() * kChunkColumns + lane() % 4 * kLaneColumns; }

  static CHASKI_DEVICE LaneWeights read(const Tiles& tiles, int first_row, Shared& shared) {
    std::byte* slot = shared.slots[warp()].data();
    StripFetcher(tiles, first_row).fetch(tiles, chunk(), slot);
    ptx::commit_copies();
    ptx::wait_for_copies<0>();
    ptx::sync_warp();
    return ChunkUnpacker<T, 1>(tiles.layout, {tiles.layout.unit}).unpack(slot)[0];
  }
};

template <typename T>
struct UnpackKernel : ChunkKernel<T> {
  using Base = ChunkKernel<T>;

  static CHASKI_DEVICE void run(const Unpack& unpack, typename Base::Shared& shared) {
    if (Base::column() >= unpack.in.stride) return;
    const int first_row = ptx::block_x() * kStripRows;
    const LaneWeights weights = Base::read(unpack.in, first_row, shared);
    ptx::wait_for_earlier();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      ptx::store(unpack.out.at(first_row + lane() / 4 * 2 + i / 2, Base::column() + i % 2 * kRun),
                 weights[i / 2][i % 2]);
    }
  }
};

template <typename T>
struct EmbedKernel : ChunkKernel<T> {
  using Base = ChunkKernel<T>;

  static CHASKI_DEVICE void run(const EmbedTiles& task, typename Base::Shared& shared) {
    // The step's records came by a copy. No later kernel may read them before that has finished.
    ptx::wait_for_earlier();
    ptx::start_next();
    if (Base::column() >= task.table.stride) return;
    const Embed& embed = task.embed;
    const int source = embed.table_row_of(ptx::block_x());
    const int columns = source >= 0 ? task.columns : 0;
    const int token = std::max(source, 0);
    const LaneWeights weights = Base::read(task.table, token - token % kStripRows, shared);
    if (lane() / 4 != token % kStripRows / 2) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const ptx::Words pairs = token % 2 == 0 ? weights[0][half] : weights[1][half];
      const int column = Base::column() + half * kRun;
      Floats<kRun> values = widen_run(task.type, pairs);
#pragma unroll
      for (int i = 0; i < kRun; ++i) values[i] = column + i < columns ? values[i] : 0;
      store_run(embed.out, ptx::block_x(), column, values);
    }
  }
};

template <typename Kernel, typename Arguments>
void launch_across(Queue& queue, int blocks, const Tiles& tiles, const Arguments& arguments) {
  launch_grid<Kernel>(queue, blocks, Kernel::blocks_across(tiles), arguments);
}

}  // namespace

void launch(Queue& queue, const Unpack& unpack) {
  const int strips = unpack.rows / kStripRows;
  if (unpack.out.type == FloatType::F16)
    return launch_across<UnpackKernel<Half>>(queue, strips, unpack.in, unpack);
  launch_across<UnpackKernel<BFloat16>>(queue, strips, unpack.in, unpack);
}

void launch(Queue& queue, const EmbedTiles& embed) {
  if (embed.type == FloatType::F16)
    return launch_across<EmbedKernel<Half>>(queue, embed.embed.rows, embed.table, embed);
  launch_across<EmbedKernel<BFloat16>>(queue, embed.embed.rows, embed.table, embed);
}

}  // namespace chaski::backend::cuda
