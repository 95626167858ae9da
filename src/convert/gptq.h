#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "convert/float_matrix.h"
#include "quant/weight_rows.h"

// GPTQ (Frantar et al., 2022), in the form of LDLQ (Chee et al., 2023), which needs no inverse.
namespace chaski::convert {

/// The sum of x xᵀ over the inputs of a matmul. Only its lower triangle is kept.
class Hessian {
 public:
  explicit Hessian(int size) : sums_(size, size) {}

  /// `inputs` has a row for each token.
  void add(MatrixView inputs, Algebra& algebra);
  MatrixView view() { return sums_.view(); }

 private:
  FloatMatrix sums_;
};

/// weight = scale × (code − the middle code)
struct RoundedMatrix {
  int rows, columns, bits, group_size;
  std::vector<std::uint8_t> codes;  ///< [row][column]
  std::vector<Half> scales;         ///< [group][row]
};

/// Rounds a column at a time, and makes up for each error in the columns that are still to come.
/// The columns with the largest inputs go first. Scales are fixed beforehand, so that groups stay
/// in order and any kernel runs the result at full speed.
class GptqRounder {
 public:
  GptqRounder(Hessian hessian, Algebra& algebra);

  /// `name` is the matrix's, for errors.
  RoundedMatrix round(const quant::WeightRows& source, std::string_view name, int bits,
                      int group_size);

 private:
  Algebra& algebra_;
  std::vector<int> order_;  ///< the column at each place; the last place is rounded first
  FloatMatrix feedback_;    ///< how much of the error at one place goes to each place before it
};

}  // namespace chaski::convert
