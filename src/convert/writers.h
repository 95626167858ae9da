#pragma once

#include "base/thread_pool.h"
#include "checkpoint/checkpoint.h"
#include "convert/convert.h"
#include "model/model.h"

// One for each kind of output.
namespace chaski::convert {

struct Conversion {
  const ConvertOptions& options;
  const checkpoint::Checkpoint& checkpoint;
  const model::Model& model;
  ThreadPool& pool;
};

/// Refuses weights that are not numbers. `name` is the matrix's.
std::vector<float> finite_row(const quant::WeightRows& source, int row, std::string_view name);

void write_gguf_file(const Conversion& conversion, const std::filesystem::path& file);
void write_gptq_folder(const Conversion& conversion, const std::filesystem::path& folder);
/// The source with the adapter's updates added, in its own float type.
void write_merged_folder(const Conversion& conversion, const std::filesystem::path& folder);
void write_fp8_folder(const Conversion& conversion, const std::filesystem::path& folder);

}  // namespace chaski::convert
