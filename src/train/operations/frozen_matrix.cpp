#include "train/operations/frozen_matrix.h"

#include "train/compute/vectors.h"

namespace chaski::train {

FrozenMatrix::FrozenMatrix(const ops::LinearWeights& weights, Precision precision)
    : matrix_(weights), precision_(precision) {}

std::uint64_t FrozenMatrix::bytes(const backend::cpu::Kernels& kernels) const {
  // Twelve bits of sixteen, and a list of exceptions.
  constexpr double kCompressedShare = 0.765;
  const bool is_compressed = kernels.compress_span != nullptr &&
                             matrix_.segments()[0].encoding == quant::Encoding(FloatType::BF16);
  return static_cast<std::uint64_t>(matrix_.bytes() * (is_compressed ? kCompressedShare : 1));
}

std::size_t FrozenMatrix::load(std::byte* memory, backend::cpu::Packer packer, Progress& progress) {
  matrix_.pack(memory, packer, &progress);
  return matrix_.held_bytes();
}

void FrozenMatrix::for_each_part(const auto& visit) const {
  const auto ends_part = [](const Factor::Band& band, const Factor::Band& next) {
    return band.rows < backend::cpu::kBandRows || band.segment->order != next.segment->order;
  };
  for (std::span<const Factor::Band> rest = matrix_.bands(); !rest.empty();) {
    const auto last = std::ranges::adjacent_find(rest, ends_part);
    const std::span own(rest.begin(), last != rest.end() ? last + 1 : last);
    visit(Factor(own), own[0].first_row, own[0].segment->order.get());
    rest = rest.subspan(own.size());
  }
}

void FrozenMatrix::forward(Workspace& workspace, const Rows& in, const Rows& out) const {
  for_each_part([&](const Factor& weights, int first, const std::vector<int>* order) {
    const Rows stored = order != nullptr ? workspace.token_rows(in.rows, weights.columns()) : in;
    workspace.for_each_row(order != nullptr ? in.rows : 0, [&](int row) {
      std::ranges::transform(*order, stored[row], [&](int column) {
        return column == quant::kPadding ? 0 : in[row][column];
      });
    });
    matmul(workspace, stored, transposed(weights), out.some_columns(first, weights.rows()),
           Write::Replace, precision_);
  });
  workspace.for_each_row(bias().empty() ? 0 : out.rows,
                         [&](int row) { add_scaled(bias().data(), 1, out.columns, out[row]); });
}

void FrozenMatrix::backward(Workspace& workspace, const Rows& gradient, const Rows& of_input,
                            Write write) const {
  for_each_part([&](const Factor& weights, int first, const std::vector<int>* order) {
    const Rows own = gradient.some_columns(first, weights.rows());
    const Write now = std::exchange(write, Write::Add);
    if (order == nullptr) return matmul(workspace, own, weights, of_input, now, precision_);
    const Rows stored = workspace.token_rows(own.rows, weights.columns());
    matmul(workspace, own, weights, stored, Write::Replace, precision_);
    workspace.for_each_row(own.rows, [&](int row) {
      if (now == Write::Replace) std::ranges::fill(of_input.row(row), 0.0F);
      for (int i = 0; i < stored.columns; ++i) {
        if ((*order)[i] != quant::kPadding) of_input[row][(*order)[i]] += stored[row][i];
      }
    });
  });
}

Rows FrozenMatrix::look_up(Workspace& workspace, std::span<const int> rows) const {
  Rows out = workspace.token_rows(static_cast<int>(rows.size()), inputs());
  workspace.for_each_row(out.rows, [&](int row) { matrix_.read_row(rows[row], out[row]); });
  if (matrix_.bands()[0].bytes == nullptr) release_source();
  return out;
}

}  // namespace chaski::train
