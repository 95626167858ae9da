#include "backend/cpu/matmul/dispatcher.h"

#include <algorithm>
#include <array>

namespace chaski::backend::cpu {
namespace {

using Type = InputFormat::Type;

constexpr int kMaxInputFormats = 4;  // of the modules that one matmul stacks

std::size_t input_bytes_for(int rows, int columns, Type type = Type::Float32) {
  return std::size_t{1} * rows * divide_up(columns, kSpanColumns) * span_bytes(type);
}

void write_sums(const float* sums, const PackedMatrix::Band& band, int first_token, int tokens,
                MatmulDispatcher::Write write, FloatRows& out) {
  for (int token = 0; token < tokens; ++token, sums += kBandRows) {
    if (token + kRowsAhead < tokens)
      prefetch_band(out.row(first_token + token + kRowsAhead) + band.first_row);
    float* row = out.row(first_token + token) + band.first_row;
    if (write == MatmulDispatcher::Write::Add) {
      for (int i = 0; i < band.rows; ++i) row[i] += sums[i];
    } else {
      std::copy_n(sums, band.rows, row);
    }
  }
}

}  // namespace

MatmulDispatcher::MatmulDispatcher(const Kernels& kernels, ThreadPool& pool, FloatType dtype,
                                   int max_rows, int max_columns)
    : kernels_(kernels),
      pool_(pool),
      runner_(kernels, pool.size(), dtype, max_columns),
      input_bytes_(input_bytes_for(max_rows, quant::max_stored_columns(max_columns))) {}

std::size_t MatmulDispatcher::bytes_for(int threads, int max_rows, int max_columns,
                                        std::optional<Type> type) {
  return BandRunner::bytes_for(threads) +
         (type ? input_bytes_for(max_rows, max_columns, *type)
               : kMaxInputFormats * input_bytes_for(max_rows, max_columns));
}

void MatmulDispatcher::multiply(const Input& input, const PackedMatrix& weights, Write write,
                                FloatRows& out) {
  for_each_band(input, {&weights}, [&](int band, const Task& task, const float* sums) {
    write_sums(sums, weights.bands()[band], task.first_token, task.tokens, write, out);
  });
}

void MatmulDispatcher::multiply_activated(const Input& input, const PackedMatrix* gate,
                                          const PackedMatrix& up, ops::Activation activation,
                                          FloatRows& out) {
  const auto finish = [&](int band, const Task& task, float* sums) {
    const int count = task.tokens * kBandRows;
    kernels_.activate(activation, sums, gate != nullptr ? sums + count : nullptr, count, sums);
    write_sums(sums, up.bands()[band], task.first_token, task.tokens, Write::Replace, out);
  };
  gate != nullptr ? for_each_band(input, {gate, &up}, finish) : for_each_band(input, {&up}, finish);
}

void MatmulDispatcher::prepare(const Input& input, Matrices matrices) {
  prepared_.clear();
  uses_.clear();
  for (const PackedMatrix* matrix : matrices) {
    for (const quant::WeightRows::Shape& segment : matrix->segments()) {
      PreparedInput wanted = runner_.input_for(segment, nullptr, input.count);
      const auto found = std::ranges::find_if(
          prepared_, [&](const PreparedInput& prepared) { return prepared.is_like(wanted); });
      uses_.push_back({&segment, static_cast<int>(found - prepared_.begin())});
      if (found != prepared_.end()) continue;
      if (prepared_.size() == input_pages_.size())
        input_pages_.emplace_back(input_bytes_, Pages::Size::Huge);
      wanted.spans = input_pages_[prepared_.size()].data();
      prepared_.push_back(wanted);
    }
  }
  pool_.for_each(input.count, [&](int token, int thread) {
    const float* row = input.rows.row(input.first + token);
    for (const PreparedInput& prepared : prepared_)
      runner_.prepare(row, input.rows.columns(), prepared, token, thread);
  });
}

template <typename Finish>
void MatmulDispatcher::for_each_band(const Input& input, Matrices matrices, const Finish& finish) {
  const int tokens = input.count;
  if (tokens == 0) return;
  prepare(input, matrices);
  const int bands = std::ssize((*matrices.begin())->bands());
  const BandRunner::Split split = BandRunner::split_for(
      pool_.size(), bands, std::ssize(matrices), tokens, divide_up(tokens, BandRunner::kMaxTokens));
  const int cuts = split.token_cuts, together = split.bands_together;
  const int groups = divide_up(bands, together);

  pool_.for_each(groups * cuts, [&](int index, int thread) {
    const auto boundary = [&](std::int64_t cut) { return static_cast<int>(tokens * cut / cuts); };
    const int band = index % groups * together;
    const int token = boundary(index / groups);
    const Task task{band, std::min(together, bands - band), token,
                    boundary(index / groups + 1) - token};
    float* sums = run_task(matrices, task, thread);
    for (int i = 0; i < task.bands; ++i) {
      finish(band + i, task, sums + i * matrices.size() * task.tokens * kBandRows);
    }
  });
}

float* MatmulDispatcher::run_task(Matrices matrices, const Task& task, int thread) const {
  std::array<BandRunner::Job, BandRunner::kMaxBands> jobs{};
  int count = 0;
  for (int band = task.first_band; band < task.first_band + task.bands; ++band) {
    for (const PackedMatrix* matrix : matrices) {
      const auto use = std::ranges::find(uses_, matrix->bands()[band].segment, &Use::segment);
      jobs[count++] = {matrix, band, &prepared_[use->input]};
    }
  }
  return runner_.run(std::span(jobs).first(count), task.first_token, task.tokens, thread);
}

}  // namespace chaski::backend::cpu
