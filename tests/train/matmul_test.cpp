#include "train/compute/matmul.h"

#include <cmath>

#include "support/formats.h"
#include "support/kernel_paths.h"
#include "train/operations/frozen_matrix.h"

namespace chaski::train {
namespace {

class TrainingMatmul : public testing::OnEachPath {
 protected:
  /// What follows each row is NaN, and must stay out of every result.
  Rows random_matrix(int rows, int columns) {
    Rows matrix = workspace_.matrix(rows, columns);
    std::fill_n(matrix.data, rows * matrix.stride, std::nanf(""));
    ++key_;
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; i < columns; ++i)
        matrix[row][i] = static_cast<float>(random_fraction(key_, row * columns + i) - 0.5);
    }
    return matrix;
  }

  static double at(const Factor& factor, int row, int column) {
    return factor.is_transposed ? factor.floats[column][row] : factor.floats[row][column];
  }

  /// The largest error of `c`, over the lengths of the row and the column that make each value.
  static double error_of(const Factor& a, const Factor& b, const Rows& c, double times = 1) {
    double largest = 0;
    for (int row = 0; row < c.rows; ++row) {
      for (int column = 0; column < c.columns; ++column) {
        double sum = 0, a_squares = 0, b_squares = 0;
        for (int i = 0; i < b.rows(); ++i) {
          const double x = at(a, row, i), y = at(b, i, column);
          sum += x * y;
          a_squares += x * x;
          b_squares += y * y;
        }
        const double error =
            std::abs(c[row][column] / times - sum) / std::sqrt(a_squares * b_squares + 1e-30);
        largest = std::isnan(error) ? 1 : std::max(largest, error);
      }
    }
    return largest;
  }

  static double bound_for(Precision precision) {
    return precision == Precision::Exact ? 1e-6 : 2e-4;
  }

  ThreadPool threads_{3};
  Workspace workspace_{kernels(), &threads_, {64, 3, true}};
  std::uint64_t key_ = 0;
};
CHASKI_ON_EACH_PATH(TrainingMatmul);

TEST_P(TrainingMatmul, TakesAnyShapeEitherWayRound) {
  for (const auto [rows, depth, columns] :
       {std::array{1, 1, 1}, {7, 1027, 67}, {101, 5, 9}, {67, 66, 65}}) {
    for (int turns = 0; turns < 8; ++turns) {
      const Factor a =
          (turns & 1) != 0 ? transposed(random_matrix(depth, rows)) : random_matrix(rows, depth);
      const Factor b = (turns & 2) != 0 ? transposed(random_matrix(columns, depth))
                                        : random_matrix(depth, columns);
      const Precision precision = (turns & 4) != 0 ? Precision::MayRound : Precision::Exact;
      const Rows c = random_matrix(rows, columns);
      matmul(workspace_, a, b, c, Write::Replace, precision);
      matmul(workspace_, a, b, c, Write::Add, precision);
      EXPECT_LT(error_of(a, b, c, 2), bound_for(precision)) << rows << " rows, case " << turns;
      EXPECT_TRUE(std::isnan(c[rows - 1][columns]));
    }
  }
}

TEST_P(TrainingMatmul, NoSumOverflowsAndANaNGetsThrough) {
  // Equal values make the largest sum, and a lone value makes the largest factor.
  const Rows a = workspace_.zeroed(workspace_.matrix(4, 1024)), c = random_matrix(4, 4);
  std::ranges::fill(a.row(0), -3e4F);
  a[1][0] = a[2][2] = -1;
  matmul(workspace_, a, transposed(a), c, Write::Replace, Precision::MayRound);
  EXPECT_LT(error_of(a, transposed(a), c), 2e-3);
  a[3][9] = std::nanf("");
  matmul(workspace_, a, transposed(a), c, Write::Replace, Precision::MayRound);
  EXPECT_TRUE(std::isnan(c[3][0]) && std::isnan(c[0][3]));
}

TEST_P(TrainingMatmul, MultipliesByEveryFormatAndItsTranspose) {
  constexpr int kOutputs = 70, kTokens = 2;
  for (const quant::Format& format : testing::all_formats()) {
    const int inputs = format.block_weights > 1 ? 768 : 549;
    const quant::Weights source = quant::random_rows(kOutputs, inputs, format, 1);
    const Rows weights = workspace_.matrix(kOutputs, inputs);
    for (int row = 0; row < kOutputs; ++row) dequantize_row(*source, row, weights.row(row));
    FrozenMatrix matrix({{source}}, Precision::MayRound);
    const Pages memory(matrix.packed_bytes(), Pages::Size::Small);
    Progress progress("", 0);
    matrix.load(memory.data(), {kernels(), threads_}, progress);

    const Rows in = random_matrix(kTokens, inputs), out = random_matrix(kTokens, kOutputs);
    matrix.forward(workspace_, in, out);
    EXPECT_LT(error_of(in, transposed(weights), out), bound_for(Precision::MayRound))
        << format.name;
    matrix.backward(workspace_, out, in, Write::Replace);
    EXPECT_LT(error_of(out, weights, in), bound_for(Precision::MayRound)) << format.name;
  }
}

}  // namespace
}  // namespace chaski::train
