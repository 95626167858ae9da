#include "support/overflow.h"

namespace chaski::testing {
namespace {

using ops::CacheType;

// On a card, logits depend slightly on the batch.
constexpr double kTolerance = 0.02;

TEST(CudaOverflow, OfAFloat16ActivationFailsOneRequest) {
  for (const int row : {kQueryRow, kKeyRow, kValueRow})
    expect_lone_failure(model_with_outlier(row, FloatType::F16, CacheType::F16), "cuda",
                        kTolerance);
}

TEST(CudaOverflow, BeforeACacheOfBytesFailsOneRequest) {
  expect_lone_failure(model_with_outlier(kValueRow, FloatType::F16, CacheType::Int8), "cuda",
                      kTolerance);
}

}  // namespace
}  // namespace chaski::testing
