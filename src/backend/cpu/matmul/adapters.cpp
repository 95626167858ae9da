#include "backend/cpu/matmul/adapters.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace chaski::backend::cpu {
namespace {

constexpr int kStripRanks = PlainMatmul::kOutputUnit;
constexpr int kMaxTaskRows = 24;

/// The first band and the count of them.
std::pair<int, int> bands_of(const ops::LowRank& matmul, int first_rank) {
  int first = matmul.outputs, end = 0;
  for (int rank = first_rank; rank < std::min(matmul.rank, first_rank + kStripRanks); ++rank) {
    for (int output = 0; output < matmul.outputs; ++output) {
      if (matmul.b[std::size_t{1} * rank * matmul.outputs + output] == 0) continue;
      first = std::min(first, output);
      end = std::max(end, output + 1);
    }
  }
  return {first / kBandRows, std::max(0, divide_up(end, kBandRows) - first / kBandRows)};
}

void append_strip(const ops::LowRank& matmul, int first_rank, int first_band, int bands,
                  std::vector<float>& weights) {
  const auto at = [&](const std::vector<float>& matrix, int width, std::size_t rank, int column) {
    return first_rank + rank < 1U * matmul.rank && column < width
               ? matrix[(first_rank + rank) * width + column]
               : 0;
  };
  for (int input = 0; input < matmul.inputs; ++input) {
    for (int rank = 0; rank < kStripRanks; ++rank)
      weights.push_back(at(matmul.a, matmul.inputs, rank, input));
  }
  for (int band = first_band; band < first_band + bands; ++band) {
    for (int i = 0; i < kStripRanks * kBandRows; ++i)
      weights.push_back(
          at(matmul.b, matmul.outputs, i / kBandRows, band * kBandRows + i % kBandRows));
  }
}

}  // namespace

Adapters::Adapters(const Kernels& kernels, ThreadPool& pool, FloatType dtype,
                   const StepLimits& limits, int widest)
    : kernels_(kernels),
      pool_(pool),
      type_(dtype == FloatType::F32 ? dtype : FloatType::F16),
      loaded_(limits.adapters),
      gathered_inputs_(pool.size() * kMaxTaskRows, widest),
      gathered_sums_(pool.size() * kMaxTaskRows, widest) {}

void Adapters::load(int slot, std::span<const ops::LowRank> matmuls) {
  Loaded& loaded = loaded_.at(slot) = {};
  std::vector<float> weights;
  for (const ops::LowRank& matmul : matmuls) {
    std::vector<Strip>& strips = loaded.matmuls.emplace_back();
    for (int rank = 0; rank < matmul.rank; rank += kStripRanks) {
      const auto [first_band, bands] = bands_of(matmul, rank);
      if (bands == 0) continue;
      strips.push_back({weights.size() * size_of(type_), first_band, bands});
      append_strip(matmul, rank, first_band, bands, weights);
    }
  }
  loaded.pages = Pages(weights.size() * size_of(type_), Pages::Size::Huge);
  with_float_type(type_, [&]<typename T>(T) {
    std::ranges::transform(weights, loaded.pages.data<T>(), from_float<T>);
  });
}

Adapters::Assignment Adapters::assign(const std::vector<int>& slots) {
  std::vector<int> rows(slots.size());
  std::iota(rows.begin(), rows.end(), 0);
  std::ranges::stable_sort(rows, {}, [&](int row) { return slots[row]; });
  std::vector<Task> tasks;
  for (int index = 0; index < std::ssize(rows); ++index) {
    const int slot = slots[rows[index]];
    if (slot == Step::kNoAdapter) continue;
    if (tasks.empty() || tasks.back().slot != slot || tasks.back().count == kMaxTaskRows)
      tasks.push_back({slot, index, 0});
    ++tasks.back().count;
  }
  return {std::move(rows), std::move(tasks)};
}

void Adapters::begin(const Step& step) {
  of_tokens_ = assign(step.adapter_slots());
  of_outputs_ = assign(step.output_adapter_slots());
}

void Adapters::add(const FloatRows& in, bool holds_outputs, int matmul, FloatRows& out) {
  const Assignment& assignment = holds_outputs ? of_outputs_ : of_tokens_;
  pool_.for_each(static_cast<int>(assignment.tasks.size()), [&](int index, int thread) {
    const Task& task = assignment.tasks[index];
    const std::vector<Strip>& strips = loaded_[task.slot].matmuls[matmul];
    if (strips.empty()) return;
    const std::span rows(&assignment.rows[task.first], task.count);
    const auto add_strips = [&](const FloatRows& from, FloatRows& to, int first_row) {
      for (const Strip& strip : strips) add_strip(strip, task, in.columns(), from, to, first_row);
    };
    // A last band that is not whole could leave NaN in the zeros after a row.
    if (rows.back() - rows.front() == task.count - 1 && out.columns() % kBandRows == 0)
      return add_strips(in, out, rows.front());

    const int first = thread * kMaxTaskRows;
    for (int i = 0; i < task.count; ++i) {
      std::copy_n(in.row(rows[i]), in.columns(), gathered_inputs_.row(first + i));
      std::copy_n(out.row(rows[i]), out.columns(), gathered_sums_.row(first + i));
    }
    add_strips(gathered_inputs_, gathered_sums_, first);
    for (int i = 0; i < task.count; ++i)
      std::copy_n(gathered_sums_.row(first + i), out.columns(), out.row(rows[i]));
  });
}

void Adapters::add_strip(const Strip& strip, const Task& task, int inputs, const FloatRows& in,
                         FloatRows& out, int first_row) const {
  const std::byte* weights = loaded_[task.slot].pages.data() + strip.offset;
  alignas(64) std::array<float, kMaxTaskRows * kStripRanks> narrow;
  std::fill_n(narrow.begin(), task.count * kStripRanks, 0.0F);
  kernels_.multiply_plain({weights, type_, inputs, kStripRanks, in.row(first_row),
                           static_cast<int>(in.stride()), narrow.data(), kStripRanks, task.count});
  weights += inputs * kStripRanks * size_of(type_);

  for (int band = strip.first_band; band < strip.first_band + strip.bands; ++band) {
    kernels_.multiply_plain({weights, type_, kStripRanks, kBandRows, narrow.data(), kStripRanks,
                             out.row(first_row) + band * kBandRows, static_cast<int>(out.stride()),
                             task.count});
    weights += kStripRanks * kBandRows * size_of(type_);
  }
}

}  // namespace chaski::backend::cpu
