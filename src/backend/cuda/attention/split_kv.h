#pragma once

#include <vector>

#include "backend/cuda/operations.h"
#include "model/spec.h"

namespace chaski::backend::cuda {

/// Cuts a step's attention into pieces for the card's multiprocessors.
class PieceCutter {
 public:
  struct Pieces {
    std::vector<Piece> narrow;  ///< the split ones come first
    std::vector<Piece> wide;
  };

  PieceCutter(const model::ModelSpec& spec, int multiprocessors);

  /// The longest of each kind come first, so that none is left to run alone at the end.
  Pieces cut(const Step& step) const;

  int most_split_pieces() const { return filling_pieces_; }
  /// In a step of that many rows, each of another sequence.
  int most_decoding_pieces(int rows) const;

 private:
  int tiles_of(const Piece& piece) const;
  std::vector<Piece> split(const std::vector<Piece>& whole) const;

  int group_;
  int wide_queries_;
  int widest_window_;
  int filling_pieces_;  ///< as many narrow ones as keep the card's memory busy
};

}  // namespace chaski::backend::cuda
