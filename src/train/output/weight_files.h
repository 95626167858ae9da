#pragma once

#include <filesystem>

#include "model/lora/trained_with.h"
#include "train/job/job.h"
#include "train/network/parameters.h"

namespace chaski::train {

/// Reads and writes a job's parameters, as a PEFT adapter or as a Hugging Face folder.
///
/// All but `write` work on the parameters' gradients, through which Optimizer moves its state.
class WeightFiles {
 public:
  /// All must outlive this.
  WeightFiles(const Job& job, const model::Model& model, const model::TensorNames& names,
              const Method& method, const Parameters& parameters);

  /// The model's own weights, the adapter that the job names, or a fresh adapter.
  void read_start() const;
  /// What `write` wrote.
  void read(const std::filesystem::path& folder) const;
  void write(const std::filesystem::path& folder, const model::TrainedWith& trained,
             ThreadPool& pool) const;

  // One tensor for each parameter, in a safetensors file.
  void read_moments(const std::filesystem::path& file) const;
  void write_moments(const std::filesystem::path& file) const;

 private:
  void draw_adapter() const;
  void write_adapter(const std::filesystem::path& folder) const;

  const Job& job_;
  const model::Model& model_;
  const model::TensorNames& names_;
  const Method& method_;
  const Parameters& parameters_;
};

}  // namespace chaski::train
