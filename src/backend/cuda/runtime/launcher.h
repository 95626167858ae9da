#pragma once

#include <compare>
#include <map>
#include <vector>

#include "backend/cuda/matmul/tuner.h"

namespace chaski::backend::cuda {

/// Sends a step's operations to the card: one by one, or as the graph of a step like it.
class Launcher {
 public:
  /// Regular steps of one kind must have the same operations, to the last argument.
  struct StepKind {
    int rows;
    bool is_regular;
    bool has_adapters = false;
    bool is_draft = false;

    auto operator<=>(const StepKind&) const = default;
  };

  Launcher(Gpu& gpu, bool uses_graphs) : gpu_(gpu), tuner_(gpu), uses_graphs_(uses_graphs) {}

  /// A rehearsed step does not run. Its matmuls are tuned, and its graph is captured.
  void set_rehearsing(bool is_rehearsing) { is_rehearsing_ = is_rehearsing; }
  bool is_rehearsing() const { return is_rehearsing_; }

  void begin(const StepKind& kind);
  void launch(const Operation& operation) { take(operation); }
  void multiply(const DenseMatmul& matmul) { take(matmul); }
  void end();

  /// For when memory that they name has moved.
  void forget_graphs() { graphs_.clear(); }

 private:
  using Work = std::variant<Operation, DenseMatmul>;
  enum class Mode { Eager, Record, Replay };

  struct Captured {
    std::unique_ptr<Graph> graph;
    int failures = 0;
  };

  void take(const Work& work);
  void send(const Work& work);
  void send_recorded();
  void capture_recorded();

  Gpu& gpu_;
  Tuner tuner_;
  bool uses_graphs_;
  bool is_rehearsing_ = false;
  std::map<StepKind, Captured> graphs_;
  Captured* captured_ = nullptr;  ///< null for a step that gets no graph
  Mode mode_ = Mode::Eager;
  std::vector<Work> recorded_;
};

}  // namespace chaski::backend::cuda
