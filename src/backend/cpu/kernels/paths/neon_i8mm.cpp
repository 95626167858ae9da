#include "backend/cpu/kernels/vectors/neon.h"

// The kernels are written over the layer above.
#include "backend/cpu/kernels/kernel_table.h"

namespace chaski::backend::cpu {
namespace {

struct Dot : SignedDot<false> {
  static constexpr int kTokens = 8;
  static constexpr int kSums = 16;

  CHASKI_INLINE static Ints add(Ints sum, int8x16_t weights, Ints inputs) {
    return vusdotq_s32(sum, as<uint8x16_t>(weights), as<int8x16_t>(inputs));
  }

  /// Two quads of two tokens at once. Each of `sums` holds two rows by the two tokens.
  CHASKI_INLINE static void add_pairs(Ints (&sums)[2], Ints first_quad, Ints second_quad,
                                      const std::int32_t* one, const std::int32_t* other) {
    const auto inputs = as<int8x16_t>(vcombine_s32(vld1_s32(one), vld1_s32(other)));
    sums[0] = vusmmlaq_s32(sums[0], as<uint8x16_t>(vzip1q_s32(first_quad, second_quad)), inputs);
    sums[1] = vusmmlaq_s32(sums[1], as<uint8x16_t>(vzip2q_s32(first_quad, second_quad)), inputs);
  }
  /// The four rows of one of the two tokens.
  CHASKI_INLINE static Ints of_token(const Ints (&sums)[2], int token) {
    return token == 0 ? vuzp1q_s32(sums[0], sums[1]) : vuzp2q_s32(sums[0], sums[1]);
  }
};

}  // namespace

extern const Kernels kNeonI8mmKernels = kernel_table<Dot, Dot>("neon-i8mm");

}  // namespace chaski::backend::cpu
