#include "backend/cuda/runtime/launcher.h"

namespace chaski::backend::cuda {
namespace {

// A kind of step whose capture has failed so often runs eagerly from then on.
constexpr int kMaxCaptureFailures = 3;

}  // namespace

void Launcher::begin(const StepKind& kind) {
  captured_ = uses_graphs_ && kind.is_regular ? &graphs_[kind] : nullptr;
  if (captured_ != nullptr && captured_->failures == kMaxCaptureFailures) captured_ = nullptr;
  if (is_rehearsing_) {
    mode_ = Mode::Record;
  } else if (captured_ == nullptr) {
    mode_ = Mode::Eager;
  } else {
    mode_ = captured_->graph ? Mode::Replay : Mode::Record;
  }
}

void Launcher::end() {
  for (const Work& work : recorded_) {
    const auto* matmul = std::get_if<DenseMatmul>(&work);
    if (matmul != nullptr && is_rehearsing_) tuner_.tune(*matmul);
  }
  if (mode_ == Mode::Record && captured_ != nullptr) capture_recorded();
  if (!is_rehearsing_)
    captured_ != nullptr && captured_->graph ? captured_->graph->launch() : send_recorded();
  recorded_.clear();
  captured_ = nullptr;
  mode_ = Mode::Eager;
}

void Launcher::take(const Work& work) {
  if (mode_ == Mode::Eager) send(work);
  if (mode_ == Mode::Record) recorded_.push_back(work);
}

void Launcher::send(const Work& work) {
  if (const auto* matmul = std::get_if<DenseMatmul>(&work))
    return gpu_.multiply(*matmul, tuner_.algorithm_for(*matmul));
  gpu_.launch(std::get<Operation>(work));
}

void Launcher::send_recorded() {
  for (const Work& work : recorded_) send(work);
}

void Launcher::capture_recorded() {
  // The library allocates memory when it first plans a matmul, which no capture allows.
  for (const Work& work : recorded_) {
    if (const auto* matmul = std::get_if<DenseMatmul>(&work)) gpu_.count_algorithms(*matmul);
  }
  captured_->graph = gpu_.capture([&] { send_recorded(); });
  if (!captured_->graph) ++captured_->failures;
}

}  // namespace chaski::backend::cuda
