#include "backend/cuda/attention/split_kv.h"

#include <algorithm>
#include <functional>

#include "base/units.h"

namespace chaski::backend::cuda {
namespace {

constexpr int kBlocksPerMultiprocessor = 8;
constexpr int kMostSplits = 64;  // one block joins them, one after another

}  // namespace

PieceCutter::PieceCutter(const model::ModelSpec& spec, int multiprocessors)
    : group_(spec.heads / spec.kv_heads),
      wide_queries_(Attend::wide_queries(spec.head_size)),
      widest_window_(spec.windows.empty() ? model::kNoWindow : std::ranges::max(spec.windows)),
      filling_pieces_(divide_up(kBlocksPerMultiprocessor * multiprocessors, spec.kv_heads)) {}

PieceCutter::Pieces PieceCutter::cut(const Step& step) const {
  Pieces pieces;
  for (const auto& [first_row, rows, position, first_block, adapter] : step.chunks) {
    const int queries = rows * group_;
    const bool is_wide = rows > 1 && queries > Attend::kNarrowQueries;
    const int size = is_wide ? wide_queries_ : Attend::kNarrowQueries;
    for (int first = 0; first < queries; first += size) {
      (is_wide ? pieces.wide : pieces.narrow)
          .push_back({first_row, position, first_block, first, std::min(size, queries - first)});
    }
  }
  for (std::vector<Piece>* kind : {&pieces.narrow, &pieces.wide})
    std::ranges::stable_sort(*kind, std::greater(),
                             [&](const Piece& piece) { return tiles_of(piece); });
  pieces.narrow = split(pieces.narrow);
  return pieces;
}

int PieceCutter::most_decoding_pieces(int rows) const {
  const int whole = rows * divide_up(group_, Attend::kNarrowQueries);
  return std::min(whole + filling_pieces_, whole * kMostSplits);
}

int PieceCutter::tiles_of(const Piece& piece) const {
  const int keys = piece.position + divide_up(piece.first_query + piece.queries, group_);
  return divide_up(std::min(keys, widest_window_), Attend::kNarrowKeys);
}

/// A piece is split if it has several times a fair share of all the keys.
std::vector<Piece> PieceCutter::split(const std::vector<Piece>& whole) const {
  std::int64_t tiles = 0;
  for (const Piece& piece : whole) tiles += tiles_of(piece);
  const std::int64_t share = divide_up<std::int64_t>(tiles, filling_pieces_);
  std::vector<Piece> pieces;
  for (Piece piece : whole) {
    piece.splits =
        static_cast<int>(std::clamp<std::int64_t>(tiles_of(piece) / share, 1, kMostSplits));
    for (; piece.split < piece.splits; ++piece.split) pieces.push_back(piece);
  }
  return pieces;
}

}  // namespace chaski::backend::cuda
