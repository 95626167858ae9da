#include "backend/cuda/runtime/budget.h"

#include <algorithm>

#include "backend/cuda/attention/attention.h"
#include "backend/cuda/experts/grouped_matmul.h"
#include "base/error.h"

namespace chaski::backend::cuda {
namespace {

// Matmuls reach the arithmetic limit at a few thousand rows; a smaller card would take too long
// over such a step.
constexpr int kLargeCardMultiprocessors = 100;
constexpr BatchLimits kLargeCard{.rows = 8192, .sequences = 1024};
constexpr BatchLimits kSmallCard{.rows = 2048, .sequences = 256};
// cuBLASLt's workspace and code, the graphs, and what allocations are rounded up by.
constexpr std::uint64_t kLibraryBytes = 512 << 20;
constexpr std::uint64_t kNcclBytes = 512 << 20;

std::uint64_t footprint_bytes(const ops::LinearWeights& linear) {
  std::uint64_t bytes = 0;
  for (const quant::Weights& rows : linear.segments)
    bytes += rows->rows() * packed_row_bytes(rows->encoding(), rows->shape().stored_columns());
  return bytes;
}

std::uint64_t bytes_beyond_footprint(const ops::LinearWeights& linear, FloatType type) {
  std::uint64_t taken = 0;
  for (const Stack& stack : stacks_of(linear, type)) taken += stack.device_bytes();
  return taken - std::min(taken, footprint_bytes(linear));
}

std::uint64_t bytes_beyond_footprint(std::span<const ops::ExpertWeights> experts, FloatType type) {
  std::uint64_t counted = 0;
  std::uint64_t taken = 0;
  for (const auto projection :
       {&ops::ExpertWeights::gate, &ops::ExpertWeights::up, &ops::ExpertWeights::down}) {
    for (const ops::ExpertWeights& expert : experts) counted += footprint_bytes(expert.*projection);
    taken += ExpertStacks(experts, projection, type).device_bytes();
  }
  return taken - std::min(taken, counted);
}

void check_types(const Workload& workload) {
  if (workload.dtype == FloatType::F32)
    fail("float32 does not run on CUDA; use --dtype bfloat16 or float16");
  if (workload.cache_type != ops::cache_type_of(workload.dtype) &&
      !has_scales(workload.cache_type)) {
    fail("on CUDA --kv-cache-dtype must be int8, fp8 or the model's type, {}",
         name_of(workload.dtype));
  }
}

}  // namespace

std::string obstacle_for(const Workload& workload) {
  const auto because = [&](std::string_view cause) {
    return fmt::format("{} does not run on CUDA yet, because {}", workload.name, cause);
  };
  if (!workload.extras.empty()) return because("it has " + *workload.extras.begin());
  for (const ops::DeltaNetShape& net : workload.state.delta_nets) {
    if (const int size = std::max(net.key_size, net.value_size); size > RunDeltaNet::kLargestHead)
      return fmt::format("on CUDA a delta net's heads must be at most {} wide, not {}",
                         RunDeltaNet::kLargestHead, size);
  }
  for (const AttentionParams& layer : workload.attention) {
    if (layer.heads.size > Attend::kLargestHead || layer.heads.size % 2 != 0) {
      return fmt::format("on CUDA a head's size must be even and at most {}, not {}",
                         Attend::kLargestHead, layer.heads.size);
    }
  }
  return "";
}

void check_supported(const Workload& workload) {
  if (const std::string obstacle = obstacle_for(workload); !obstacle.empty()) fail("{}", obstacle);
  check_types(workload);
}

Budget::Budget(Card card, Workload workload)
    : card_(std::move(card)),
      workload_(std::move(workload)),
      needs_{.sum_columns = workload_.widest_sum} {
  check_types(workload_);
  for (const ops::LinearWeights& matrix : workload_.matrices) {
    needs_.add(card_, matrix, workload_.dtype);
    padding_bytes_ += bytes_beyond_footprint(matrix, workload_.dtype);
  }
  for (const ExpertLayer& layer : workload_.expert_layers)
    padding_bytes_ += bytes_beyond_footprint(layer.experts, workload_.dtype);
}

BatchLimits Budget::default_batch() const {
  return card_.multiprocessors >= kLargeCardMultiprocessors ? kLargeCard : kSmallCard;
}

std::uint64_t Budget::working_bytes(int rows) const {
  rows = bucket_of(rows);
  const int logit_rows = std::min(rows, kLogitRows);
  std::uint64_t bytes = kLibraryBytes + padding_bytes_ + needs_.bytes(card_, rows) +
                        PagedAttention::bytes_for(card_, workload_, rows) +
                        2 * DeviceRows::bytes_for(logit_rows, workload_.vocabulary, FloatType::F32);
  for (const BufferSpec& buffer : workload_.buffers)
    bytes += DeviceRows::bytes_for(rows, buffer.columns, type_of(buffer));
  if (workload_.experts) bytes += GroupedMatmul::bytes_for(*workload_.experts, rows);
  if (workload_.ranks == 1) return bytes;
  return bytes + kNcclBytes +
         DeviceRows::bytes_for(logit_rows * (workload_.ranks + 1), workload_.own_tokens,
                               FloatType::F32);
}

std::uint64_t Budget::cache_bytes_per_token() const {
  return PagedAttention::cache_bytes_per_token(workload_);
}

}  // namespace chaski::backend::cuda
