#pragma once

#include <tuple>

#include "backend/cuda/kernel_args.h"

// The kernels of matmuls, their epilogues and adapters.
namespace chaski::backend::cuda {

/// What follows a matmul: biases, and then the activation.
struct Epilogue {
  const float* bias = nullptr;
  const float* gate_bias = nullptr;
  bool activates = false;
  ops::Activation activation = ops::Activation::Silu;
  bool is_gated = false;       ///< the activation is of the gate, and multiplies the sum
  float limit = 0, slope = 1;  ///< as in ops::Gating
};

/// out = in × weightsᵀ, by the vendor's library.
struct DenseMatmul {
  int rows;
  Rows in, weights, out;
  bool adds;                 ///< to what `out` holds, which is then float32
  int outputs = out.stride;  ///< the rows of `weights`
  bool is_fp8 = false;       ///< `in` and `weights` are, whatever their type says
  // With FP8, the library may multiply each sum by a scale of its input, one of its weights, and
  // `factor`. Only some cards offer that.
  const float* input_scales = nullptr;
  const float* weight_scales = nullptr;
  float factor = 1;

  /// All but the addresses and the factor.
  using Kind = std::tuple<int, int, int, int, FloatType, FloatType, bool, bool, bool>;
  Kind kind() const {
    return {rows,       outputs, in.stride,
            out.stride, in.type, out.type,
            adds,       is_fp8,  weight_scales != nullptr};
  }
};

/// What the sums of an FP8 matmul have yet to be multiplied by.
struct SumScales {
  const float* of_rows = nullptr;  ///< null for any other matmul
  const float* of_gate_rows = nullptr;
  Fp8Rows inputs;
};

/// Applies an epilogue after a DenseMatmul, or scales or adds any rows.
struct Finish {
  int rows;
  Epilogue epilogue;
  Rows sums;
  Rows gate;  ///< null unless the activation is gated
  Rows out;   ///< may be where the sums are
  bool adds = false;
  SumScales scales;
  Fp8Rows rounded;
  float factor = 1;   ///< multiplies the epilogue's result
  float softcap = 0;  ///< is applied last, unless it is 0
};

/// A whole matmul with its epilogue, at the speed at which the weights can be read.
struct FewTokenMatmul {
  static constexpr int kMaxRows = 16;

  DenseMatmul matmul;
  Rows gate_weights;  ///< null unless the activation is gated
  Epilogue epilogue;
};

/// What blocks need to share out a matmul's columns. They do so only as long as that leaves no
/// multiprocessor more than kMaxBlocks.
struct Splitting {
  static constexpr int kMaxBlocks = 3;
  static constexpr int kMaxBlockSums = 128 * 64;

  int multiprocessors;
  float* partials;          ///< the sums of that many blocks
  std::uint32_t* arrivals;  ///< two zeros for each multiprocessor, and so again afterwards
};

/// Neighbouring inputs of a grouped matmul, which all go to one expert.
struct Segment {
  int expert;
  int first_pair;
  int pairs;  ///< 0 for a segment that only fills the grid
};

/// Makes a TileMatmul grouped. Its weights and biases are then those of all experts, one below the
/// other, and its `rows` is the most pairs in a segment.
struct Grouping {
  const Segment* segments = nullptr;
  int count = 0;
  // By expert, in the place of TileLayout::unit.
  const float* units = nullptr;
  const float* gate_units = nullptr;
};

/// A whole matmul of quantised weights and any number of tokens. Each 64 unpack the weights anew.
struct TileMatmul {
  /// By an estimate for an H100, more tokens do better with one unpacking and cuBLASLt.
  static constexpr int kMaxRows = 256;

  int rows, outputs;
  Rows in, out;
  bool adds;
  Tiles weights;
  Tiles gate_weights;  ///< in the same layout; null unless the activation is gated
  Epilogue epilogue;
  Splitting splitting;
  Grouping grouping;
};

/// One matmul of one adapter, as ops::LowRank has it.
struct LowRankWeights {
  int rank = 0;
  Rows a, b;
};

/// A few rows that have one adapter, and so share its weights.
struct AdapterTile {
  static constexpr int kRows = 8;

  int slot = 0;
  int count = 0;  ///< 0 for a tile that only fills the grid
  std::array<int, kRows> rows{};
};

/// The two halves of an adapter's matmul: `narrow` = in × aᵀ, and then out += narrow × b.
struct Shrink {
  int tile_count, max_rank;
  const AdapterTile* tiles;
  const LowRankWeights* weights;  ///< by slot
  Rows in;
  float* narrow;  ///< [tile][max_rank][row of the tile]
};

struct Expand {
  Shrink shrunk;
  Rows out;
};

}  // namespace chaski::backend::cuda
