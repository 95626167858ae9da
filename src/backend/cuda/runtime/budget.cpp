#include "backend/cuda/runtime/budget.h"

#include <algorithm>

#include "backend/cuda/attention/attention.h"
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

std::uint64_t bytes_beyond_footprint(const ops::LinearWeights& linear, FloatType type) {
  std::uint64_t counted = 0;
  std::uint64_t taken = 0;
  for (const quant::Weights& rows : linear.segments)
    counted += rows->rows() * packed_row_bytes(rows->encoding(), rows->shape().stored_columns());
  for (const Stack& stack : stacks_of(linear, type)) taken += stack.device_bytes();
  return taken - std::min(taken, counted);
}

void check_supported(const model::Model& model) {
  if (model.dtype == FloatType::F32)
    fail("float32 does not run on CUDA; use --dtype bfloat16 or float16");
  if (model.cache_type != ops::cache_type_of(model.dtype) && !has_scales(model.cache_type)) {
    fail("on CUDA --kv-cache-dtype must be int8, fp8 or the model's type, {}",
         name_of(model.dtype));
  }
  if (model.spec.head_size > Attend::kLargestHead || model.spec.head_size % 2 != 0) {
    fail("on CUDA a head's size must be even and at most {}, not {}", Attend::kLargestHead,
         model.spec.head_size);
  }
}

}  // namespace

Budget::Budget(Card card, const model::Model& model)
    : card_(std::move(card)),
      spec_(model.spec),
      type_(model.dtype),
      cache_type_(model.cache_type),
      needs_{.sum_columns = std::max(spec_.feed_forward, spec_.hidden)} {
  check_supported(model);
  for_each_linear(model.weights, [&](const ops::LinearWeights& linear) {
    needs_.add(card_, linear, type_);
    padding_bytes_ += bytes_beyond_footprint(linear, type_);
  });
}

BatchLimits Budget::advice() const {
  return card_.multiprocessors >= kLargeCardMultiprocessors ? kLargeCard : kSmallCard;
}

std::uint64_t Budget::working_bytes(int rows) const {
  rows = bucket_of(rows);
  std::uint64_t bytes =
      kLibraryBytes + padding_bytes_ + needs_.bytes(card_, rows) +
      PagedAttention::bytes_for(card_, spec_, cache_type_, rows) +
      2 * DeviceRows::bytes_for(std::min(rows, kLogitRows), spec_.vocabulary, FloatType::F32) +
      DeviceRows::bytes_for(rows, spec_.hidden, FloatType::F32);
  for (const int columns :
       {spec_.hidden, spec_.qkv_width(), spec_.query_width(), spec_.feed_forward}) {
    bytes += DeviceRows::bytes_for(rows, columns, type_);
  }
  if (spec_.ranks == 1) return bytes;
  return bytes + kNcclBytes + DeviceRows::bytes_for(rows, spec_.hidden, type_) +
         DeviceRows::bytes_for(std::min(rows, kLogitRows) * (spec_.ranks + 1), spec_.own_tokens(),
                               FloatType::F32);
}

std::uint64_t Budget::cache_bytes_per_token() const {
  return PagedAttention::bytes_per_token(spec_, cache_type_);
}

}  // namespace chaski::backend::cuda
