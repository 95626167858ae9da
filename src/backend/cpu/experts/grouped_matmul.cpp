#include "backend/cpu/experts/grouped_matmul.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>
#include <utility>

namespace chaski::backend::cpu {
namespace {

using Jobs = std::array<BandRunner::Job, BandRunner::kMaxBands>;

std::size_t prepared_bytes(int columns, const ExpertSizes& sizes, FloatType dtype) {
  using enum InputFormat::Type;
  return std::size_t{1} * divide_up(columns, kSpanColumns) *
         span_bytes(sizes.has_only_integers && dtype != FloatType::F32 ? Int8 : Float32);
}

/// The `index`-th of `parts` even parts of `count` things.
quant::Range part_of(int count, int index, int parts) {
  const auto boundary = [&](std::int64_t part) { return static_cast<int>(count * part / parts); };
  return {boundary(index), boundary(index + 1) - boundary(index)};
}

int band_count(const PackedMatrix& matrix) {
  return static_cast<int>(matrix.bands().size());
}

}  // namespace

GroupedMatmul::GroupedMatmul(const Kernels& kernels, ThreadPool& pool, BandRunner& runner,
                             const ExpertSizes& sizes, FloatType dtype, int max_rows)
    : kernels_(kernels),
      pool_(pool),
      runner_(runner),
      input_bytes_(prepared_bytes(sizes.inputs, sizes, dtype)),
      activation_bytes_(prepared_bytes(sizes.width, sizes, dtype)),
      gate_inputs_(input_bytes_ * max_rows * sizes.chosen, Pages::Size::Huge),
      up_inputs_(input_bytes_ * max_rows * sizes.chosen, Pages::Size::Huge),
      down_inputs_(activation_bytes_ * max_rows * sizes.chosen, Pages::Size::Huge),
      activations_(max_rows * sizes.chosen, sizes.width) {}

std::size_t GroupedMatmul::bytes_for(const ExpertSizes& sizes, FloatType dtype, int max_rows) {
  return (2 * prepared_bytes(sizes.inputs, sizes, dtype) +
          prepared_bytes(sizes.width, sizes, dtype) + FloatRows::bytes_for(1, sizes.width)) *
         max_rows * sizes.chosen;
}

void GroupedMatmul::run(const Call& call) {
  if (call.rows == 0) return;
  sort_pairs(call);
  experts_read_ += used_.size();
  call.experts.begin_step(used_);
  prepare_inputs(call);
  plan_expansion();
  expand(call);
  prepare_reordered_activations();
  contract(call);
  call.experts.end_step(used_);
}

void GroupedMatmul::sort_pairs(const Call& call) {
  const int chosen = call.router.routing().chosen, pairs = call.rows * chosen;
  const auto expert_of = [&](int row, int place) {
    return call.router.expert(call.routes.row(row), place);
  };
  std::vector<int> next_pair(call.router.routing().experts);
  for (int row = 0; row < call.rows; ++row) {
    for (int place = 0; place < chosen; ++place) ++next_pair[expert_of(row, place)];
  }

  // A step's weights push all else out of the caches. Fetched together, these misses overlap.
  for (int index = 0; index < std::ssize(next_pair); ++index) {
    if (next_pair[index] > 0) call.experts.at(index).prefetch_layout();
  }

  used_.clear();
  groups_.clear();
  group_of_pair_.clear();
  for (int index = 0, first = 0; index < std::ssize(next_pair); ++index) {
    const int count = std::exchange(next_pair[index], first);
    if (count == 0) continue;
    const PackedExpert& expert = call.experts.at(index);
    const auto input = [&](const PackedMatrix& matrix, const Pages& pages, std::size_t bytes) {
      using enum BandRunner::Written;
      return runner_.input_for(matrix.segments()[0], pages.data() + first * bytes, count,
                               &matrix == &expert.down ? ByBands : ByRows);
    };
    Group group{&expert,
                first,
                count,
                input(expert.gate, gate_inputs_, input_bytes_),
                input(expert.up, up_inputs_, input_bytes_),
                input(expert.down, down_inputs_, activation_bytes_)};
    if (group.up.is_like(group.gate)) group.up = group.gate;
    group_of_pair_.insert(group_of_pair_.end(), count, static_cast<int>(groups_.size()));
    groups_.push_back(group);
    used_.push_back(index);
    first += count;
  }

  rows_.resize(pairs);
  weights_.resize(pairs);
  pairs_of_rows_.clear();
  for (int row = 0; row < call.rows; ++row) {
    for (int place = 0; place < chosen; ++place) {
      const int pair = pairs_of_rows_.emplace_back(next_pair[expert_of(row, place)]++);
      rows_[pair] = row;
      weights_[pair] = call.router.weight(call.routes.row(row), place);
    }
  }
}

void GroupedMatmul::prepare_inputs(const Call& call) {
  const int chosen = call.router.routing().chosen;
  const int spans = divide_up(call.in.columns(), kSpanColumns);
  pool_.for_each(call.rows, [&](int row, int thread) {
    // A row is rounded once, and copied for the experts that take it in the same form.
    const PreparedInput* made = nullptr;
    int made_token = 0;
    const auto write = [&](const PreparedInput& input, int token) {
      if (made == nullptr || !made->is_like(input) || input.order != nullptr) {
        std::tie(made, made_token) = std::pair(&input, token);
        return runner_.prepare(call.in.row(row), call.in.columns(), input, token, thread);
      }
      for (int span = 0; span < spans; ++span) {
        std::memcpy(input.token(token) + span * input.span_stride,
                    made->token(made_token) + span * made->span_stride,
                    span_bytes(input.format.type));
      }
    };
    for (const int pair : std::span(pairs_of_rows_).subspan(row * chosen, chosen)) {
      const Group& group = groups_[group_of_pair_[pair]];
      write(group.gate, pair - group.first_pair);
      if (group.up.spans != group.gate.spans) write(group.up, pair - group.first_pair);
    }
  });
}

void GroupedMatmul::plan_expansion() {
  // A step of few rows still needs some tasks for each thread.
  const int all_bands = static_cast<int>(groups_.size()) * band_count(groups_[0].expert->gate);
  const int together = BandRunner::split_for(pool_.size(), all_bands, 2, 1, 1).bands_together;
  tasks_.clear();
  for (int index = 0; const Group& group : groups_) {
    const int bands = band_count(group.expert->gate);
    const int cuts = divide_up(group.pairs, BandRunner::kMaxTokens);
    for (int cut = 0; cut < cuts; ++cut) {
      const quant::Range pairs = part_of(group.pairs, cut, cuts);
      for (int band = 0; band < bands; band += together)
        tasks_.push_back({index, band, std::min(together, bands - band), pairs.first, pairs.count});
    }
    ++index;
  }
}

void GroupedMatmul::expand(const Call& call) {
  pool_.for_each(std::ssize(tasks_), [&](int index, int thread) {
    const ExpandTask& task = tasks_[index];
    const Group& group = groups_[task.group];
    Jobs jobs{};
    for (int i = 0; i < task.bands; ++i) {
      jobs[2 * i] = {&group.expert->gate, task.first_band + i, &group.gate};
      jobs[2 * i + 1] = {&group.expert->up, task.first_band + i, &group.up};
    }
    // After the last task come the down projections.
    const std::byte* next = groups_[0].expert->down.bands()[0].bytes;
    if (index + 1 < std::ssize(tasks_)) {
      const ExpandTask& following = tasks_[index + 1];
      next = groups_[following.group].expert->gate.bands()[following.first_band].bytes;
    }
    float* sums =
        runner_.run(std::span(jobs).first(2 * task.bands), task.first, task.pairs, thread, next);

    const int count = task.pairs * kBandRows;
    for (int i = 0; i < task.bands; ++i, sums += 2 * count) {
      const PackedMatrix::Band& band = jobs[2 * i].weights();
      kernels_.gate(call.gating, sums, sums + count, count);
      keep_activations(group, task, band, sums);
    }
  });
}

void GroupedMatmul::keep_activations(const Group& group, const ExpandTask& task,
                                     const PackedMatrix::Band& band, float* activations) {
  const PreparedInput& down = group.down;
  for (int pair = task.first; pair < task.first + task.pairs; ++pair, activations += kBandRows) {
    if (band.rows < kBandRows) std::fill(activations + band.rows, activations + kBandRows, 0.0F);
    if (down.order != nullptr) {
      std::copy_n(activations, band.rows,
                  activations_.row(group.first_pair + pair) + band.first_row);
    } else {
      kernels_.prepare_input(down.format, activations, band.first_row, band.rows, down.token(pair),
                             down.span_stride);
    }
  }
}

void GroupedMatmul::prepare_reordered_activations() {
  const auto is_reordered = [](const Group& group) { return group.down.order != nullptr; };
  if (std::ranges::none_of(groups_, is_reordered)) return;
  pool_.for_each(std::ssize(rows_), [&](int pair, int thread) {
    const Group& group = groups_[group_of_pair_[pair]];
    if (!is_reordered(group)) return;
    runner_.prepare(activations_.row(pair), group.expert->down.columns(), group.down,
                    pair - group.first_pair, thread);
  });
}

void GroupedMatmul::contract(const Call& call) {
  // One thread makes an output's whole sum, so the order of its terms is fixed.
  const int bands = band_count(groups_[0].expert->down);
  const int typical_pairs = static_cast<int>(rows_.size() / groups_.size());
  const BandRunner::Split split = BandRunner::split_for(pool_.size(), bands, 1, typical_pairs, 1);
  const int cuts = split.token_cuts, together = split.bands_together;
  const int columns = divide_up(bands, together);
  pool_.for_each(columns * cuts, [&](int index, int thread) {
    const int band = index % columns * together;
    contract_part(call, {band, std::min(together, bands - band)},
                  part_of(call.rows, index / columns, cuts), thread);
  });
}

void GroupedMatmul::contract_part(const Call& call, quant::Range bands, quant::Range rows,
                                  int thread) {
  for (int row = rows.first; !call.adds && row < rows.end(); ++row)
    std::fill_n(call.out.row(row) + bands.first * kBandRows, bands.count * kBandRows, 0.0F);

  const PackedMatrix& first_down = groups_[0].expert->down;
  for (const Group& group : groups_) {
    Jobs jobs{};
    for (int i = 0; i < bands.count; ++i)
      jobs[i] = {&group.expert->down, bands.first + i, &group.down};
    const std::byte* next = &group != &groups_.back()
                                ? (&group + 1)->expert->down.bands()[bands.first].bytes
                                : first_down.bands()[bands.end() % band_count(first_down)].bytes;

    const std::span own(&rows_[group.first_pair], group.pairs);
    const auto first = static_cast<int>(std::ranges::lower_bound(own, rows.first) - own.begin());
    const auto count =
        static_cast<int>(std::ranges::lower_bound(own, rows.end()) - own.begin()) - first;
    const int cuts = divide_up(count, BandRunner::kMaxTokens);
    for (int cut = 0; cut < cuts; ++cut) {
      const quant::Range part = part_of(count, cut, cuts);
      const int pair = group.first_pair + first + part.first;
      const float* sums = runner_.run(std::span(jobs).first(bands.count), first + part.first,
                                      part.count, thread, next);
      for (int i = 0; i < bands.count; ++i, sums += part.count * kBandRows) {
        const PackedMatrix::Band& band = jobs[i].weights();
        kernels_.add_weighted({sums, part.count, &rows_[pair], &weights_[pair],
                               call.out.row(0) + band.first_row, call.out.stride(), band.rows});
      }
    }
  }
}

}  // namespace chaski::backend::cpu
