#include "train/optimizer.h"

#include <cmath>

#include "train/compute/vectors.h"

namespace chaski::train {
namespace {

constexpr std::size_t kPiece = 1 << 16;

}  // namespace

Optimizer::Optimizer(Parameters& parameters, const AdamOptions& options, const Workspace& workspace,
                     parallel::Group* ranks)
    : parameters_(parameters),
      options_(options),
      workspace_(workspace),
      ranks_(ranks),
      rank_(ranks != nullptr ? ranks->rank() : 0),
      rank_count_(ranks != nullptr ? ranks->size() : 1),
      blocks_(static_cast<int>(divide_up(parameters.count(), kPiece * rank_count_))),
      moments_(moment_bytes(parameters.count(), rank_count_), Pages::Size::Huge) {
  parameters.allocate(kPiece * rank_count_, workspace.pages());
}

std::uint64_t Optimizer::parameter_bytes(std::size_t count) {
  return 2 * count * sizeof(float);
}

std::uint64_t Optimizer::moment_bytes(std::size_t count, int ranks) {
  return 2 * divide_up(count, kPiece * ranks) * kPiece * sizeof(float);
}

std::span<float> Optimizer::own_piece(std::span<float> all, int block) const {
  return all.subspan(kPiece * rank_count_ * block + kPiece * rank_, kPiece);
}

std::span<float> Optimizer::piece_of(State state, int block) const {
  if (state == State::Values) return own_piece(parameters_.values(), block);
  return {
      moments_.data<float>() + kPiece * (state == State::FirstMoments ? block : blocks_ + block),
      kPiece};
}

void Optimizer::reduce_scatter() {
  if (ranks_ == nullptr) return;
  std::vector<float> received(kPiece * rank_count_);
  for (int block = 0; block < blocks_; ++block) {
    ranks_->all_to_all(
        std::as_bytes(parameters_.gradients().subspan(block * received.size(), received.size())),
        reinterpret_cast<std::byte*>(received.data()));
    float* sums = own_piece(parameters_.gradients(), block).data();
    std::copy_n(received.data(), kPiece, sums);
    for (int rank = 1; rank < rank_count_; ++rank)
      add_scaled(&received[rank * kPiece], 1, kPiece, sums);
  }
}

void Optimizer::gather(State state, std::span<float> all) {
  if (ranks_ == nullptr && state == State::Values && all.data() == parameters_.values().data())
    return;
  std::vector<float> own(kPiece);
  for (int block = 0; block < blocks_; ++block) {
    float* whole = &all[kPiece * rank_count_ * block];
    std::ranges::copy(piece_of(state, block), ranks_ != nullptr ? own.data() : whole);
    if (ranks_ != nullptr)
      ranks_->all_gather(std::as_bytes(std::span(own)), reinterpret_cast<std::byte*>(whole));
  }
}

void Optimizer::clear_gradients() {
  workspace_.for_each(blocks_ * rank_count_, [&](int piece, int /*thread*/) {
    std::ranges::fill(parameters_.gradients().subspan(piece * kPiece, kPiece), 0.0F);
  });
}

double Optimizer::sum_gradients() {
  reduce_scatter();
  constexpr int kRun = 1024;  // of squares that are summed in float32
  std::vector<double> squares(blocks_);
  workspace_.for_each(blocks_, [&](int block, int /*thread*/) {
    const float* piece = own_piece(parameters_.gradients(), block).data();
    for (std::size_t i = 0; i < kPiece; i += kRun)
      squares[block] += dot(piece + i, piece + i, kRun);
  });
  if (ranks_ != nullptr) squares = ranks_->gathered<double>(squares);
  return std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0));
}

void Optimizer::update(int step, double rate, double gradient_norm) {
  const double limit = options_.max_grad_norm;
  const auto clip =
      static_cast<float>(limit > 0 ? std::min(1.0, limit / (gradient_norm + 1e-6)) : 1);
  const auto new_first = static_cast<float>(1 - options_.beta1),
             new_second = static_cast<float>(1 - options_.beta2);
  const auto beta2 = static_cast<float>(options_.beta2),
             epsilon = static_cast<float>(options_.epsilon);
  const auto step_size = static_cast<float>(rate / (1 - std::pow(options_.beta1, step)));
  const auto correction = static_cast<float>(1 / std::sqrt(1 - std::pow(options_.beta2, step)));
  const auto decay = static_cast<float>(1 - rate * options_.weight_decay);
  const float* end_of_matrices = parameters_.values().data() + parameters_.end_of_matrices();
  workspace_.for_each(blocks_, [&](int block, int /*thread*/) {
    float* __restrict values = piece_of(State::Values, block).data();
    float* __restrict first = piece_of(State::FirstMoments, block).data();
    float* __restrict second = piece_of(State::SecondMoments, block).data();
    const float* gradients = own_piece(parameters_.gradients(), block).data();
    const auto decayed =
        std::clamp<std::ptrdiff_t>(end_of_matrices - values, 0, decay != 1 ? kPiece : 0);
    for (std::ptrdiff_t i = 0; i < decayed; ++i) values[i] *= decay;
    for (std::size_t i = 0; i < kPiece; ++i) {
      const float gradient = gradients[i] * clip;
      first[i] += (gradient - first[i]) * new_first;
      second[i] = second[i] * beta2 + gradient * gradient * new_second;
      values[i] -= step_size * first[i] / (std::sqrt(second[i]) * correction + epsilon);
    }
  });
  gather(State::Values, parameters_.values());
  clear_gradients();
}

void Optimizer::import_state(State state, const std::function<void()>& fill) {
  if (rank_ == 0) fill();
  // The other ranks add zeros.
  reduce_scatter();
  workspace_.for_each(blocks_, [&](int block, int /*thread*/) {
    std::ranges::copy(own_piece(parameters_.gradients(), block), piece_of(state, block).begin());
  });
  if (state == State::Values) gather(state, parameters_.values());
  clear_gradients();
}

void Optimizer::export_state(State state, const std::function<void()>& use) {
  gather(state, parameters_.gradients());
  if (rank_ == 0) use();
  clear_gradients();
}

}  // namespace chaski::train
