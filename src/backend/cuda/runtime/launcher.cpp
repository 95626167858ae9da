#include "backend/cuda/runtime/launcher.h"

namespace chaski::backend::cuda {

void Launcher::begin(int rows, bool is_regular, bool has_adapters) {
  size_ = &sizes_[{rows, is_regular, has_adapters}];
  if (++size_->steps == kStepsBeforeTuning && rows > FewTokenMatmul::kMaxRows) {
    mode_ = Mode::Tuning;
    if (size_->graph) gpu_.mark()->wait();
    size_->graph.reset();
  } else if (!uses_graphs_ || !is_regular || size_->steps == 1) {
    mode_ = Mode::Eager;
  } else {
    mode_ = size_->graph ? Mode::Replay : Mode::Capture;
  }
  if (mode_ == Mode::Capture) gpu_.begin_capture();
}

void Launcher::launch(const Operation& operation) {
  if (mode_ != Mode::Replay) gpu_.launch(operation);
}

void Launcher::multiply(const DenseMatmul& matmul) {
  if (mode_ == Mode::Tuning) tuner_.tune(matmul);
  if (mode_ != Mode::Replay) gpu_.multiply(matmul, tuner_.algorithm_for(matmul));
}

void Launcher::end() {
  if (mode_ == Mode::Capture) size_->graph = gpu_.end_capture();
  if (mode_ == Mode::Capture || mode_ == Mode::Replay) size_->graph->launch();
  mode_ = Mode::Eager;
}

void Launcher::forget_graphs() {
  for (auto& [key, size] : sizes_) size.graph.reset();
}

}  // namespace chaski::backend::cuda
