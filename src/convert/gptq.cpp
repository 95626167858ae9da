#include "convert/gptq.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "convert/writers.h"
#include "quant/narrowing.h"
#include "quant/rounding.h"

namespace chaski::convert {
namespace {

constexpr int kStripColumns = 512;
constexpr int kBlockColumns = 128;
constexpr float kDamping = 0.01F;  // of the mean diagonal, as in the paper

}  // namespace

void Hessian::add(MatrixView inputs, Algebra& algebra) {
  const MatrixView columns = inputs.transposed();
  for (int first = 0; first < columns.rows; first += kStripColumns) {
    const int below = columns.rows - first;
    const int width = std::min(kStripColumns, below);
    algebra.add_product(columns.part(first, 0, below, inputs.rows),
                        columns.part(first, 0, width, inputs.rows), 1,
                        view().part(first, first, below, width));
  }
}

GptqRounder::GptqRounder(Hessian hessian, Algebra& algebra)
    : algebra_(algebra),
      order_(hessian.view().rows),
      feedback_(std::ssize(order_), std::ssize(order_)) {
  const MatrixView sums = hessian.view();
  const MatrixView lower = feedback_.view();
  std::iota(order_.begin(), order_.end(), 0);
  double trace = 0;
  for (const int column : order_) trace += sums(column, column);
  if (!std::isfinite(trace))
    fail("the model's activations on the calibration text are not numbers");
  std::ranges::stable_sort(order_, {}, [&](int column) { return sums(column, column); });

  // More damping is needed only where rounding has spoiled a nearly singular sum.
  for (double damping = std::max(kDamping * trace / sums.rows, 1e-20);; damping *= 10) {
    algebra.pool().for_each(lower.rows, [&](int row, int /*thread*/) {
      for (int place = 0; place <= row; ++place)
        lower(row, place) =
            sums(std::max(order_[row], order_[place]), std::min(order_[row], order_[place]));
      lower(row, row) += static_cast<float>(damping);
    });
    if (algebra.factorize(lower)) break;
    if (damping > trace) fail("the model's activations on the calibration text are too large");
  }
  std::vector<float> diagonal(lower.rows);
  for (int row = 0; row < lower.rows; ++row) {
    diagonal[row] = lower(row, row);
    for (int place = 0; place < row; ++place) lower(row, place) /= diagonal[place];
  }
}

RoundedMatrix GptqRounder::round(const quant::WeightRows& source, std::string_view name, int bits,
                                 int group_size) {
  const int rows = source.rows();
  const int columns = source.columns();
  const int middle = 1 << (bits - 1);
  RoundedMatrix rounded{rows,
                        columns,
                        bits,
                        group_size,
                        std::vector<std::uint8_t>(std::size_t{1} * rows * columns),
                        std::vector<Half>(std::size_t{1} * rows * divide_up(columns, group_size))};
  // Each weight gives way to its error once it is rounded.
  FloatMatrix working(rows, columns);
  const MatrixView values = working.view();
  algebra_.pool().for_each(rows, [&](int row, int /*thread*/) {
    const std::vector<float> weights = finite_row(source, row, name);
    for (int first = 0; first < columns; first += group_size) {
      const quant::GroupRounder group(
          {&weights[first], static_cast<std::size_t>(std::min(group_size, columns - first))}, bits);
      rounded.scales[first / group_size * rows + row] =
          quant::narrow_scale(group.best_centred(false).scale);
    }
    for (int place = 0; place < columns; ++place) values(row, place) = weights[order_[place]];
  });
  source.release(0, rows);

  const MatrixView feedback = feedback_.view();
  for (int end = columns; end > 0; end -= kBlockColumns) {
    const int width = std::min(kBlockColumns, end);
    const int first = end - width;
    FloatMatrix owed(rows, width);
    algebra_.add_product(values.part(0, end, rows, columns - end),
                         feedback.part(end, first, columns - end, width).transposed(), 1,
                         owed.view());
    algebra_.pool().for_each(rows, [&](int row, int /*thread*/) {
      float* own = &owed.view()(row, 0);
      for (int i = width - 1; i >= 0; --i) {
        const int column = order_[first + i];
        const float scale = to_float(rounded.scales[column / group_size * rows + row]);
        float& value = values(row, first + i);
        const int level =
            scale == 0 ? 0 : quant::nearest_int((value + own[i]) / scale, -middle, middle - 1);
        rounded.codes[std::size_t{1} * row * columns + column] = level + middle;
        const float error = value -= scale * static_cast<float>(level);
        const float* shares = &feedback(first + i, first);
        for (int earlier = 0; earlier < i; ++earlier) own[earlier] += error * shares[earlier];
      }
    });
  }
  return rounded;
}

}  // namespace chaski::convert
