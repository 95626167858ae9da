#include "base/numbers.h"

#include <cmath>

#include <gtest/gtest.h>

namespace chaski {
namespace {

template <typename T>
void expect_nearest_even(decltype(T::bits) largest) {
  using Bits = decltype(T::bits);
  for (Bits bits = 0; bits < largest; ++bits) {
    const float low = to_float(T{bits});
    const float middle = low + (to_float(T{static_cast<Bits>(bits + 1)}) - low) / 2;
    ASSERT_EQ(from_float<T>(low).bits, bits);
    ASSERT_EQ(from_float<T>(-low).bits, bits | 0x80 << 8 * (sizeof(T) - 1));
    ASSERT_EQ(from_float<T>(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(from_float<T>(middle).bits, bits + bits % 2);
    ASSERT_EQ(from_float<T>(std::nextafter(middle, INFINITY)).bits, bits + 1);
  }
}

TEST(Numbers, EveryValueRoundsToNearestEven) {
  expect_nearest_even<Half>(0x7BFF);
  expect_nearest_even<BFloat16>(0x7F7F);
}

TEST(Numbers, Float8RoundsToNearestEvenAndSaturates) {
  expect_nearest_even<Float8>(0x7E);
  EXPECT_EQ(to_float(Float8{0x01}), 0x1p-9F);
  EXPECT_EQ(to_float(from_float<Float8>(-1e9F)), -448.0F);
}

TEST(Numbers, HalfHasItsStandardValues) {
  EXPECT_EQ(to_float(Half{0x0001}), 0x1p-24F);
  EXPECT_EQ(to_float(Half{0xC000}), -2.0F);
  EXPECT_EQ(to_float(Half{0x7C00}), INFINITY);
}

TEST(Numbers, HalfOverflowsAndNanSurvives) {
  EXPECT_EQ(to_float(from_float<Half>(65519.0F)), 65504.0F);
  EXPECT_EQ(to_float(from_float<Half>(65520.0F)), INFINITY);
  EXPECT_EQ(to_float(from_float<Half>(-1e9F)), -INFINITY);
  EXPECT_TRUE(std::isnan(to_float(from_float<Half>(NAN))));
  EXPECT_TRUE(std::isnan(to_float(from_float<BFloat16>(NAN))));
}

}  // namespace
}  // namespace chaski
