// Kernels that fill, move or read whole rows.
#include "backend/cuda/kernels/epilogue.h"
#include "backend/cuda/kernels/fp8_rows.h"
#include "quant/random_floats.h"

namespace chaski::backend::cuda {
namespace {

struct EmbedKernel : Block<256> {
  static CHASKI_DEVICE void run(const Embed& embed, Shared& /*shared*/) {
    // The step's records came by a copy. No later kernel may read them before that has finished.
    ptx::wait_for_earlier();
    ptx::start_next();
    const int row = ptx::block_x();
    const int source = embed.table_row_of(row);
    for (int column = ptx::thread() * kRun; column < embed.out.stride; column += kThreads * kRun)
      store_run(embed.out, row, column,
                source >= 0 ? load_run(embed.table, source, column) : Floats<kRun>{});
  }
};

/// A thread has `Count` neighbouring columns.
template <int Count>
struct MapColumnsKernel : Block<256> {
  static CHASKI_DEVICE void run(const MapColumns& map, Shared& /*shared*/) {
    take_turn();
    const int row = ptx::block_x();
    const int column = (ptx::block_y() * kThreads + ptx::thread()) * Count;
    const bool fills = map.kind == MapColumns::Kind::Fill;
    if (column >= map.columns) {
      if (fills && column < map.out.stride) store_run(map.out, row, column, Floats<Count>{});
      return;
    }
    if (fills || map.kind == MapColumns::Kind::Copy)
      return store_run(map.out, row, column, load_run<Count>(map.in, row, column));
    const bool by_one = map.kind == MapColumns::Kind::GateByOne;
    const float first_gate = load_run<1>(map.in, row, 0)[0];
    const Floats<Count> gates = by_one ? Floats<Count>{} : load_run<Count>(map.in, row, column);
    Floats<Count> values = load_run<Count>(map.out, row, column);
#pragma unroll
    for (int i = 0; i < Count; ++i)
      values[i] = times_sigmoid(values[i], by_one ? first_gate : gates[i]);
    store_run(map.out, row, column, values);
  }
};

/// Rows only move up, so a thread that owns its columns can move them in place, in order.
struct KeepRowsKernel : Block<32> {
  static constexpr int kBatch = 16;

  static CHASKI_DEVICE void run(const KeepRows& keep, Shared& /*shared*/) {
    take_turn();
    const std::size_t offset = (ptx::block_x() * kThreads + ptx::thread()) * sizeof(ptx::Words);
    if (offset >= keep.moved.row_bytes()) return;
    for (int first = 0; first < keep.rows; first += kBatch) {
      std::array<ptx::Words, kBatch> held;
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        held[i] =
            ptx::load(keep.moved.at(keep.sources[std::min(first + i, keep.rows - 1)]) + offset);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i < keep.rows) ptx::store(keep.moved.at(first + i) + offset, held[i]);
      }
    }
  }
};

/// A thread has the same bytes of every block, so the copies keep their order.
struct CopyBlocksKernel : Block<256> {
  static CHASKI_DEVICE void run(const CopyBlocks& copy, Shared& /*shared*/) {
    ptx::wait_for_earlier();
    std::byte* plane = copy.cache + ptx::block_x() * copy.plane_bytes;
    for (int index = 0; index < copy.count; ++index) {
      const auto [from, to] = copy.copies[index];
      for (std::size_t at = ptx::thread() * sizeof(ptx::Words); at < copy.block_bytes;
           at += kThreads * sizeof(ptx::Words))
        ptx::store(plane + to * copy.block_bytes + at,
                   ptx::load(plane + from * copy.block_bytes + at));
    }
  }
};

struct DrawWeightsKernel : Block<64> {
  static CHASKI_DEVICE void run(const DrawWeights& draw, Shared& /*shared*/) {
    ptx::wait_for_earlier();
    const int row = ptx::block_x();
    const auto [key, first_row, first_column] = draw.origin;
    for (int first = ptx::thread() * kRun; first < draw.out.stride; first += kThreads * kRun) {
      Floats<kRun> weights;
#pragma unroll
      for (int i = 0; i < kRun; ++i)
        weights[i] = first + i < draw.columns
                         ? quant::random_float(key, first_row + row, first_column + first + i)
                         : 0;
      store_run(draw.out, row, first, weights);
    }
  }
};

struct GatherKernel : Block<256> {
  static CHASKI_DEVICE void run(const Gather& gather, Shared& /*shared*/) {
    ptx::start_next();
    const int first = (ptx::block_y() * kThreads + ptx::thread()) * kRun;
    if (first >= gather.out.stride) return;
    const std::array<ptx::Words, 2> order = {ptx::load(gather.order + first),
                                             ptx::load(gather.order + first + 4)};
    ptx::wait_for_earlier();
    ptx::store(gather.out.at(ptx::block_x(), first),
               pick_columns(gather.in.at(ptx::block_x()), order));
  }
};

struct JoinColumnsKernel : Block<256> {
  static CHASKI_DEVICE void run(const JoinColumns& join, Shared& /*shared*/) {
    take_turn();
    const int row = ptx::block_x();
    const int column = (ptx::block_y() * kThreads + ptx::thread()) * kRun;
    if (column >= join.out.stride) return;
    const int rank = column / join.in.stride;
    store_run(join.out, row, column,
              load_run(join.in, rank * join.rows + row, column % join.in.stride));
  }
};

struct RoundRowsKernel : Block<256> {
  using Shared = BlockReducer<kWarps>;

  static CHASKI_DEVICE void run(const RoundRows& round, Shared& reduce) {
    take_turn();
    round_row(round.in, ptx::block_x(), round.out, reduce);
  }
};

struct FingerprintKernel : Block<256> {
  static CHASKI_DEVICE void run(const Fingerprint& print, Shared& /*shared*/) {
    ptx::wait_for_earlier();
    const std::size_t stride = sizeof(ptx::Words) * print.blocks * kThreads;
    std::uint64_t sum = 0;
#pragma unroll 4
    for (std::size_t at = sizeof(ptx::Words) * (ptx::block_x() * kThreads + ptx::thread());
         at < print.bytes; at += stride) {
      const ptx::Words words = ptx::load(print.data + at);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        sum += std::uint64_t{words[i]} * (static_cast<std::uint32_t>(at + i) * 0x9E3779B9U | 1);
    }
    sum = across_lanes(sum, Sum());
    if (lane() == 0) ptx::atomic_add(print.sum, sum);
  }
};

}  // namespace

void launch(Queue& queue, const Embed& embed) {
  launch_grid<EmbedKernel>(queue, embed.rows, 1, embed);
}

void launch(Queue& queue, const MapColumns& map) {
  const auto is_aligned = [](const Rows& rows) {
    return reinterpret_cast<std::uintptr_t>(rows.data) % sizeof(ptx::Words) == 0;
  };
  constexpr int kThreads = MapColumnsKernel<1>::kThreads;
  if (map.columns % kRun == 0 && is_aligned(map.out) &&
      (map.kind == MapColumns::Kind::GateByOne || is_aligned(map.in)))
    return launch_grid<MapColumnsKernel<kRun>>(queue, map.rows,
                                               divide_up(map.columns, kThreads * kRun), map);
  launch_grid<MapColumnsKernel<1>>(queue, map.rows, divide_up(map.columns, kThreads), map);
}

void launch(Queue& queue, const KeepRows& keep) {
  const auto threads = static_cast<int>(keep.moved.row_bytes() / sizeof(ptx::Words));
  launch_grid<KeepRowsKernel>(queue, divide_up(threads, KeepRowsKernel::kThreads), 1, keep);
}

void launch(Queue& queue, const CopyBlocks& copy) {
  launch_grid<CopyBlocksKernel>(queue, copy.planes, 1, copy);
}

void launch(Queue& queue, const DrawWeights& draw) {
  launch_grid<DrawWeightsKernel>(queue, draw.rows, 1, draw);
}

void launch(Queue& queue, const Gather& gather) {
  launch_grid<GatherKernel>(queue, gather.rows,
                            divide_up(gather.out.stride, GatherKernel::kThreads * kRun), gather);
}

void launch(Queue& queue, const JoinColumns& join) {
  launch_grid<JoinColumnsKernel>(
      queue, join.rows, divide_up(join.out.stride, JoinColumnsKernel::kThreads * kRun), join);
}

void launch(Queue& queue, const RoundRows& round) {
  launch_grid<RoundRowsKernel>(queue, round.rows, 1, round);
}

void launch(Queue& queue, const Fingerprint& print) {
  launch_grid<FingerprintKernel>(queue, print.blocks, 1, print);
}

}  // namespace chaski::backend::cuda
