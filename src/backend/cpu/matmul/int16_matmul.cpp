#include "backend/cpu/matmul/int16_matmul.h"

#include <algorithm>

namespace chaski::backend::cpu {
namespace {

// A task's rounded rows stay in the L2 cache while all bands pass over them.
constexpr int kTaskRows = 128;
constexpr int kSumFloats = 2 * kTaskRows * kPanelColumns;

int rows_in(const ops::LinearWeights& linear) {
  int rows = 0;
  for (const quant::Weights& segment : linear.segments) rows += segment->rows();
  return rows;
}

/// `row` counts through all segments.
void read_row(const ops::LinearWeights& linear, int row, float* out) {
  auto segment = linear.segments.begin();
  for (; row >= (*segment)->rows(); ++segment) row -= (*segment)->rows();
  dequantize_row(**segment, row, {out, out + (*segment)->columns()});
}

std::size_t run_bytes(int rows, int columns) {
  return sizeof(RoundedRun) * rows * divide_up(columns, kPanelDepth);
}

}  // namespace

bool multiplies_in_int16(const Workload& workload, const Kernels& kernels) {
  const auto is_16_bit = [](const quant::Weights& segment) {
    return segment->is_float() && segment->encoding() != quant::Encoding(FloatType::F32);
  };
  return workload.pools && workload.dtype != FloatType::F32 &&
         kernels.panels.multiply_rounded != nullptr &&
         std::ranges::all_of(workload.matrices, [&](const ops::LinearWeights& matrix) {
           return std::ranges::all_of(matrix.segments, is_16_bit);
         });
}

Int16Matrix::Int16Matrix(const ops::LinearWeights& linear, Packer packer, Progress& progress)
    : rows_(rows_in(linear)),
      columns_(linear.segments[0]->columns()),
      bias_(linear.bias),
      pages_(bytes_for(linear), Pages::Size::Huge) {
  bias_.resize(std::size_t{1} * bands() * kPanelColumns);
  const PanelKernels& kernels = packer.kernels.panels;
  packer.pool.for_each(bands(), [&](int band, int /*thread*/) {
    std::vector<float> rows(std::size_t{1} * kPanelColumns * columns_);
    std::vector<float> turned(std::size_t{1} * kPanelDepth * kPanelColumns);
    const int first = band * kPanelColumns;
    for (int row = first; row < std::min(rows_, first + kPanelColumns); ++row)
      read_row(linear, row, &rows[std::size_t{1} * (row - first) * columns_]);
    for (int run = 0; run < runs(); ++run) {
      const int depth = std::min(kPanelDepth, columns_ - run * kPanelDepth);
      kernels.transpose(&rows[std::size_t{1} * run * kPanelDepth], columns_, kPanelColumns, depth,
                        turned.data(), kPanelColumns);
      kernels.round_panel(turned.data(), kPanelColumns, depth, kPanelColumns,
                          pages_.data<RoundedPanel>()[band * runs() + run]);
    }
  });
  for (const quant::Weights& segment : linear.segments) segment->release(0, segment->rows());
  progress.add(sizeof(std::int16_t) * rows_ * columns_);
}

std::size_t Int16Matrix::bytes_for(const ops::LinearWeights& linear) {
  return sizeof(RoundedPanel) * divide_up(rows_in(linear), kPanelColumns) *
         divide_up(linear.segments[0]->columns(), kPanelDepth);
}

Int16Dispatcher::Int16Dispatcher(const Kernels& kernels, ThreadPool& pool, int max_rows,
                                 int max_columns)
    : kernels_(kernels),
      pool_(pool),
      max_rows_(max_rows),
      runs_(run_bytes(max_rows, max_columns), Pages::Size::Huge),
      sums_(pool.size(), kSumFloats) {}

std::size_t Int16Dispatcher::bytes_for(int threads, int max_rows, int max_columns) {
  return run_bytes(max_rows, max_columns) + FloatRows::bytes_for(threads, kSumFloats);
}

void Int16Dispatcher::for_each_task(const Input& input, const Int16Matrix& shape,
                                    const auto& visit) {
  pool_.for_each(input.count, [&](int row, int /*thread*/) {
    for (int run = 0; run < shape.runs(); ++run) {
      const int first = run * kPanelDepth;
      kernels_.panels.round_run(input.rows.row(input.first + row) + first,
                                std::min(kPanelDepth, shape.columns() - first),
                                runs_.data<RoundedRun>()[run * max_rows_ + row]);
    }
  });
  // The kernels take rows in tiles of four or six.
  constexpr int kRowUnit = 4;
  const int cuts = divide_up(input.count, kTaskRows);
  const auto boundary = [&](int cut) {
    return std::min(input.count, divide_up(input.count, kRowUnit) * cut / cuts * kRowUnit);
  };
  pool_.for_each(cuts * shape.bands(), [&](int index, int thread) {
    const int cut = index / shape.bands(), first = boundary(cut);
    visit(Task{first, boundary(cut + 1) - first, index % shape.bands(), sums_.row(thread)});
  });
}

void Int16Dispatcher::write_product(const Int16Matrix& weights, const Task& task,
                                    float* sums) const {
  const float* bias = &weights.bias()[std::size_t{1} * task.band * kPanelColumns];
  for (int row = 0; row < task.rows; ++row)
    std::copy_n(bias, kPanelColumns, sums + row * kPanelColumns);
  for (int run = 0; run < weights.runs(); ++run) {
    kernels_.panels.multiply_rounded(
        {runs_.data<RoundedRun>() + run * max_rows_ + task.first_row,
         &weights.panel(task.band, run), sums, kPanelColumns, task.rows,
         std::min(kPanelDepth, weights.columns() - run * kPanelDepth), kPanelColumns, true});
  }
}

void Int16Dispatcher::multiply(const Input& input, const Int16Matrix& weights, Write write,
                               FloatRows& out) {
  for_each_task(input, weights, [&](const Task& task) {
    write_product(weights, task, task.sums);
    const int first = task.band * kPanelColumns;
    const int count = std::min(kPanelColumns, weights.rows() - first);
    for (int row = 0; row < task.rows; ++row) {
      const float* sums = task.sums + row * kPanelColumns;
      float* target = out.row(task.first_row + row) + first;
      for (int i = 0; i < count; ++i)
        target[i] = write == Write::Add ? target[i] + sums[i] : sums[i];
    }
  });
}

void Int16Dispatcher::multiply_activated(const Input& input, const Int16Matrix* gate,
                                         const Int16Matrix& up, ops::Activation activation,
                                         FloatRows& out) {
  for_each_task(input, up, [&](const Task& task) {
    float* ups = gate != nullptr ? task.sums + kSumFloats / 2 : nullptr;
    write_product(gate != nullptr ? *gate : up, task, task.sums);
    if (gate != nullptr) write_product(up, task, ups);
    kernels_.activate(activation, task.sums, ups, task.rows * kPanelColumns, task.sums);
    const int first = task.band * kPanelColumns;
    for (int row = 0; row < task.rows; ++row) {
      std::copy_n(task.sums + row * kPanelColumns, std::min(kPanelColumns, up.rows() - first),
                  out.row(task.first_row + row) + first);
    }
  });
}

}  // namespace chaski::backend::cpu
