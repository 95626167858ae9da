// A few tokens times 4-bit weights. A block streams two strips from memory straight into
// registers, and its warps share out the tiles.
//
// Codes reach the tensor cores unscaled, and a group's factors are applied to its sums. A chunk has
// two groups of 32 columns, so the eight columns of a result are four tokens for each group: a lane
// gives zeros for the inputs of the other one.
#include "backend/cuda/kernels/epilogue.h"
#include "backend/cuda/kernels/matmul/nibble_formats.h"
#include "backend/cuda/kernels/matmul/tile_shares.h"

namespace chaski::backend::cuda {
namespace {

constexpr int kTileTokens = 4;
constexpr int kMaxTokenTiles = 2;
constexpr int kChunksInFlight = 2;
constexpr int kChunkBytes = chunk_code_bytes(4);

template <typename T, typename Format, int TokenTiles>
struct NibbleKernel : Block<256> {
  static constexpr int kResidentBlocks = 2;
  static constexpr int kStride = kWarps * kChunksPerTile;
  /// Each warp's sums, by token and row.
  using Shared =
      std::array<std::array<Floats<2 * kStripRows + 1>, kTileTokens * TokenTiles>, kWarps>;
  using Sums = std::array<std::array<Floats<4>, TokenTiles>, 2>;
  /// A lane's 16 columns of a chunk.
  using Inputs = std::array<std::array<ptx::Words, 2>, TokenTiles>;

  /// A lane's share of the next chunks of a strip. Each is loaded anew as soon as it has been used.
  struct Strip {
    const std::byte* next_codes;
    FactorReader<Format> next_factors;
    std::array<ptx::Words, kChunksInFlight> codes{};
    std::array<typename Format::OfChunk, kChunksInFlight> of_chunk{};
    typename Format::OfTile of_tile{};

    CHASKI_DEVICE Strip(const Tiles& tiles, int row)
        : next_codes(tiles.codes + tiles.code_bytes(row) + warp() * kChunksPerTile * kChunkBytes +
                     lane() * sizeof(ptx::Words)),
          next_factors(tiles.factors_at(row, warp() * quant::kTileWidth)) {}

    CHASKI_DEVICE void load(const TileLayout& layout, int chunk) {
      codes[chunk % kChunksInFlight] = ptx::load_once(next_codes + chunk * kChunkBytes);
      Format::load(layout, next_factors, chunk, of_tile, of_chunk[chunk % kChunksInFlight]);
    }

    /// Asks for all codes of a tile, which is `ahead` chunks on. `left` of its chunks exist.
    CHASKI_DEVICE void prefetch(int ahead, int left) const {
      constexpr int kLaneBytes = kChunksPerTile * kChunkBytes / kLanes;
      if (lane() * kLaneBytes < left * kChunkBytes)
        ptx::prefetch(next_codes + ahead * kChunkBytes +
                      lane() * (kLaneBytes - sizeof(ptx::Words)));
    }

    CHASKI_DEVICE void advance(const TileLayout& layout) {
      next_codes += kStride * kChunkBytes;
      next_factors.advance(kWarps * layout.factor_bytes);
    }
  };

  static CHASKI_DEVICE void run(const TileMatmul& matmul, Shared& shared) {
    const int outputs = outputs_per_warp(matmul);
    const Share share = matmul.grouping.segments != nullptr
                            ? grouped_share(matmul, outputs)
                            : plain_share(matmul, 0, matmul.rows, ptx::block_x() * outputs);
    if (share.tokens == 0) return;
    const Sums sums = multiply(matmul, share);
    ptx::start_next();

#pragma unroll
    for (int i = 0; i < 2 * TokenTiles * 4; ++i) {
      const int strip = i / 4 % 2, tile = i / 8, part = i % 4;
      const float own = sums[strip][tile][part];
      const float both_groups = own + shuffle(own, lane() ^ 2);
      if (lane() % 4 >= 2) continue;
      shared[warp()][tile * kTileTokens + lane() % 2 * 2 + part % 2]
            [strip * kStripRows + lane() / 4 * 2 + part / 2] = both_groups;
    }
    ptx::sync_block();
    write_output(matmul, share, shared);
  }

  static CHASKI_DEVICE Sums multiply(const TileMatmul& matmul, const Share& share) {
    const TileLayout& layout = matmul.weights.layout;
    const int row = share.first_row + share.first_output;
    const bool is_gated = matmul.gate_weights.codes != nullptr;
    std::array strips = {
        Strip(matmul.weights, row),
        Strip(is_gated ? matmul.gate_weights : matmul.weights, is_gated ? row : row + kStripRows)};
    // Of the row's chunks, from the warp's tile on.
    int left = matmul.weights.stride / kChunkColumns - warp() * kChunksPerTile;

    // Weights do not depend on the kernels before, so memory is kept busy while those finish.
#pragma unroll
    for (int i = 0; i < 2 * kChunksInFlight; ++i) {
      if (i / 2 < left) strips[i % 2].load(layout, i / 2);
    }
#pragma unroll
    for (const Strip& strip : strips) strip.prefetch(0, left);
    ptx::wait_for_earlier();

    const int token = lane() / 4 % kTileTokens;
    const int tokens = lane() % 4 / 2 == lane() / 4 / kTileTokens ? share.tokens - token : 0;
    const std::byte* source = matmul.in.at(share.first_token + token,
                                           warp() * quant::kTileWidth + lane() % 4 * kLaneColumns);
    Inputs inputs{};
    const auto load_inputs = [&](int chunk) {
#pragma unroll
      for (int i = 0; i < 2 * TokenTiles; ++i) {
        if (chunk >= left || i / 2 * kTileTokens >= tokens) continue;
        inputs[i / 2][i % 2] = ptx::load(source + i / 2 * kTileTokens * matmul.in.row_bytes() +
                                         (chunk * kChunkColumns + i % 2 * kRun) * sizeof(T));
      }
    };
    // With more tokens, no registers are left to load inputs ahead into.
    constexpr bool kLoadsAhead = TokenTiles == 1;
    if (kLoadsAhead) load_inputs(0);

    const float zero = Format::kBase + static_cast<float>(layout.zero);
    Sums sums{};
    for (; left > 0; left -= kStride, source += kStride * kChunkColumns * sizeof(T)) {
      const std::array of_tiles = {strips[0].of_tile, strips[1].of_tile};
#pragma unroll
      for (const Strip& strip : strips) strip.prefetch(kStride, left - kStride);
#pragma unroll
      for (int chunk = 0; chunk < kChunksPerTile; ++chunk) {
        if (chunk >= left) break;
        if (!kLoadsAhead) {
          inputs = {};
          load_inputs(chunk);
        }
        const Inputs ordered = in_order_of_nibbles(inputs);
        if (kLoadsAhead) load_inputs(chunk + 1 < kChunksPerTile ? chunk + 1 : kStride);
        const auto totals = totals_of(ordered);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          add_chunk(strips[i].codes[chunk % kChunksInFlight], ordered, totals,
                    Format::factors(zero, share.units[i], of_tiles[i],
                                    strips[i].of_chunk[chunk % kChunksInFlight]),
                    sums[i]);
          const int next = chunk + kChunksInFlight;
          if (next == kChunksPerTile) strips[i].advance(layout);
          if (next / kChunksPerTile * kStride + next % kChunksPerTile < left)
            strips[i].load(layout, next % kChunksPerTile);
        }
      }
    }
    return sums;
  }

  /// One mask takes the columns 0 and 2 of a word's eight, then 1 and 3, 4 and 6, and 5 and 7.
  static CHASKI_DEVICE Inputs in_order_of_nibbles(const Inputs& inputs) {
    Inputs ordered;
#pragma unroll
    for (int i = 0; i < 8 * TokenTiles; ++i) {
      const ptx::Words& run = inputs[i / 8][i / 4 % 2];
      const int first = i % 4 / 2 * 2;
      ordered[i / 8][i / 4 % 2][i % 4] =
          ptx::pick_bytes(run[first], run[first + 1], i % 2 == 0 ? 0x5410 : 0x7632);
    }
    return ordered;
  }

  /// The sum of each group's inputs, in the layout of the other sums.
  static CHASKI_DEVICE std::array<Floats<4>, TokenTiles> totals_of(const Inputs& inputs) {
    constexpr std::uint32_t kOnes = from_float<T>(1).bits * 0x10001U;
    std::array<Floats<4>, TokenTiles> totals{};
    if constexpr (Format::kHasShifts) {
#pragma unroll
      for (int i = 0; i < 4 * TokenTiles; ++i) {
        const ptx::Words& run = inputs[i / 4][i / 2 % 2];
        ptx::multiply_add<T>({kOnes, kOnes, kOnes, kOnes}, run[i % 2 * 2], run[i % 2 * 2 + 1],
                             totals[i / 4]);
      }
    }
    return totals;
  }

  static CHASKI_DEVICE void add_chunk(const ptx::Words& codes, const Inputs& inputs,
                                      const std::array<Floats<4>, TokenTiles>& totals,
                                      const GroupFactors& factors,
                                      std::array<Floats<4>, TokenTiles>& sums) {
    std::array<Floats<4>, TokenTiles> unscaled{};
#pragma unroll
    for (int quad = 0; quad < 4; ++quad) {
      const std::uint32_t even = codes[quad / 2], odd = codes[2 + quad / 2];
      const int first = quad % 2 * 4;
      const ptx::Words weights = {Format::pair(even, first), Format::pair(odd, first),
                                  Format::pair(even, first + 8), Format::pair(odd, first + 8)};
#pragma unroll
      for (int tile = 0; tile < TokenTiles; ++tile) {
        const ptx::Words& run = inputs[tile][quad / 2];
        ptx::multiply_add<T>(weights, run[quad % 2 * 2], run[quad % 2 * 2 + 1], unscaled[tile]);
      }
    }
#pragma unroll
    for (int i = 0; i < 4 * TokenTiles; ++i) {
      float& sum = sums[i / 4][i % 4];
      sum += factors.scales[i % 4 / 2] * unscaled[i / 4][i % 4];
      if constexpr (Format::kHasShifts) sum += factors.shifts[i % 4 / 2] * totals[i / 4][i % 4];
    }
  }

  static CHASKI_DEVICE void write_output(const TileMatmul& matmul, const Share& share,
                                         const Shared& shared) {
    const int token = warp(), own = lane();
    if (token >= share.tokens || own >= outputs_per_warp(matmul)) return;
    const int column = share.first_output + own;
    float value = load_or_zeros<1>(matmul.epilogue.bias, share.first_row + column)[0];
    float gate = load_or_zeros<1>(matmul.epilogue.gate_bias, share.first_row + column)[0];
#pragma unroll
    for (int source = 0; source < kWarps; ++source) {
      value += shared[source][token][own];
      gate += shared[source][token][own ^ kStripRows];
    }
    value = activate(matmul.epilogue, value, gate);
    if (matmul.adds) value += load_run<1>(matmul.out, share.first_token + token, column)[0];
    store_run(matmul.out, share.first_token + token, column, Floats<1>{value});
  }
};

template <typename T, typename Format>
bool launch_format(Queue& queue, const TileMatmul& matmul) {
  if (1 << matmul.weights.layout.group_shift != Format::format().group) return false;
  const int blocks = matmul.outputs / outputs_per_warp(matmul) * std::max(1, matmul.grouping.count);
  matmul.rows <= kTileTokens
      ? launch_grid<NibbleKernel<T, Format, 1>>(queue, blocks, 1, matmul)
      : launch_grid<NibbleKernel<T, Format, kMaxTokenTiles>>(queue, blocks, 1, matmul);
  return true;
}

template <typename T>
bool launch_as(Queue& queue, const TileMatmul& matmul) {
  const TileLayout& layout = matmul.weights.layout;
  if (layout.byte_scale == quant::TileFormat::ByteScale::PowerOfTwo)
    return launch_format<T, FloatNibbles<T>>(queue, matmul);
  if (layout.codes != TileLayout::Codes::Integers) return false;
  const auto& [scales, fine_scales, offsets, fine_offsets] = layout.arrays;
  if (scales.by_group && offsets.bytes == 0) {
    if (scales.bytes == sizeof(float))
      return launch_format<T, FlatNibbles<T, std::uint64_t, 128>>(queue, matmul);
    return launch_format<T, FlatNibbles<T, std::uint32_t, 128>>(queue, matmul) ||
           launch_format<T, FlatNibbles<T, std::uint32_t, 32>>(queue, matmul);
  }
  return fine_scales.bytes != 0 && offsets.bytes == sizeof(Half) &&
         launch_format<T, TwoLevelNibbles<T>>(queue, matmul);
}

}  // namespace

bool launch_for_nibbles(Queue& queue, const TileMatmul& matmul) {
  const TileLayout& layout = matmul.weights.layout;
  if (matmul.rows > kTileTokens * kMaxTokenTiles || layout.code_bits != 4) return false;
  return (matmul.in.type == FloatType::F16 ? launch_as<Half> : launch_as<BFloat16>)(queue, matmul);
}

}  // namespace chaski::backend::cuda
