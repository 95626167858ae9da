#pragma once

#include <deque>

#include "backend/cuda/runtime/device_memory.h"
#include "backend/cuda/runtime/step_records.h"

namespace chaski::backend::cuda {

/// Carries steps to the device and their results back, without waiting for the steps before.
class Transfers {
 public:
  explicit Transfers(Gpu& gpu) : gpu_(gpu) {}

  /// Makes room for usual steps, so that graphs last.
  void reserve(int max_rows, int cache_blocks);

  /// Returns whether the device's buffers moved.
  bool send(const Step& step, const StepRecords& records);

  // On the device.
  template <typename T>
  const T* record(std::size_t offset) const {
    return records_.at<const T>(offset);
  }
  Sampled* results() const { return results_.at<Sampled>(); }
  TokenLogprob* tops() const { return results_.at<TokenLogprob>(flights_.back().tops_offset); }

  /// Fetches the logits of one of the last step's outputs.
  void keep_logits(int output, const std::byte* logits, int vocabulary);
  /// Follows the last step's work. Without results, `take` passes over the step.
  void receive(bool has_results);

  StepResult take();

  /// Each step's results then bring back this counter of the device.
  void watch(const std::uint64_t* counter) { counter_ = counter; }
  /// As it was after the last step that was taken.
  std::uint64_t counted() const { return counted_; }

 private:
  struct Flight {
    GrowingMemory sent{GrowingMemory::Place::Host};
    GrowingMemory received{GrowingMemory::Place::Host};
    std::size_t tops_offset = 0;
    std::size_t result_bytes = 0;
    std::span<const SampleTask> tasks;  ///< in `sent`
    StepResult result;
    std::unique_ptr<Marker> landed;
  };

  Gpu& gpu_;
  const std::uint64_t* counter_ = nullptr;
  std::uint64_t counted_ = 0;
  std::deque<Flight> flights_;
  std::vector<Flight> spare_;
  // Last, because freeing them waits for the copies into `flights_`.
  GrowingMemory records_{GrowingMemory::Place::Device};
  GrowingMemory results_{GrowingMemory::Place::Device};
};

}  // namespace chaski::backend::cuda
