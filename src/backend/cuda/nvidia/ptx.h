#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include "base/numbers.h"

#define CHASKI_DEVICE __device__ __forceinline__

// Every instruction that plain C++ cannot say. The tests have a header of this name for the host.
namespace chaski::backend::cuda::ptx {

CHASKI_DEVICE int thread() {
  return threadIdx.x;
}
CHASKI_DEVICE int block_x() {
  return blockIdx.x;
}
CHASKI_DEVICE int block_y() {
  return blockIdx.y;
}

CHASKI_DEVICE void sync_block() {
  __syncthreads();
}
CHASKI_DEVICE void sync_warp() {
  __syncwarp();
}

/// `value` as the lane `source` has it. The whole warp must call this.
CHASKI_DEVICE std::uint32_t shuffle(std::uint32_t value, int source) {
  return __shfl_sync(0xFFFFFFFF, value, source);
}

/// Returns what was there.
CHASKI_DEVICE std::uint32_t atomic_add(std::uint32_t* target, std::uint32_t value) {
  return atomicAdd(target, value);
}
CHASKI_DEVICE void atomic_add(std::uint64_t* target, std::uint64_t value) {
  atomicAdd(reinterpret_cast<unsigned long long*>(target), value);
}

/// Counts a block, once its writes can be seen by all. The last of `blocks` gets true, and leaves
/// zero behind.
CHASKI_DEVICE bool arrive(std::uint32_t* count, int blocks) {
  __threadfence();
  const bool is_last = atomicInc(count, blocks - 1) == blocks - 1;
  __threadfence();
  return is_last;
}

/// Lets the next kernel start, as far as its own `wait_for_earlier`.
CHASKI_DEVICE void start_next() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Before this, a kernel may read only what no kernel of the step writes, and may write nothing.
CHASKI_DEVICE void wait_for_earlier() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

CHASKI_DEVICE float exp2(float power) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(power));
  return result;
}

/// The sine and the cosine of π × `x`.
CHASKI_DEVICE std::array<float, 2> sin_cos_pi(float x) {
  float sine, cosine;
  sincospif(x, &sine, &cosine);
  return {sine, cosine};
}

/// To within a unit of the last place.
CHASKI_DEVICE float reciprocal(float value) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

/// (bits & mask) | other, as the one instruction that the compiler would not make of it.
CHASKI_DEVICE std::uint32_t and_or(std::uint32_t bits, std::uint32_t mask, std::uint32_t other) {
  std::uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(bits), "r"(mask), "r"(other));
  return result;
}

/// Two 16-bit floats in a word.
template <typename T>
CHASKI_DEVICE std::uint32_t pack(float low, float high) {
  std::uint32_t word;
  if constexpr (std::is_same_v<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

/// Two Float8s. They saturate, and NaN stays NaN.
CHASKI_DEVICE std::uint16_t pack_fp8(float low, float high) {
#if __CUDA_ARCH__ >= 890
  std::uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
#else
  const auto code = [](float value) {
    return isnan(value) ? 0x7F : from_float<Float8>(value).bits;
  };
  return code(high) << 8 | code(low);
#endif
}

/// a × b + c, for both 16-bit floats of a word.
template <typename T>
CHASKI_DEVICE std::uint32_t multiply_add_pair(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  std::uint32_t result;
  if constexpr (std::is_same_v<T, Half>) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  }
  return result;
}

/// Four Float8s, as two pairs of float16.
CHASKI_DEVICE std::array<std::uint32_t, 2> widen_fp8(std::uint32_t four) {
#if __CUDA_ARCH__ >= 890
  std::array<std::uint32_t, 2> pairs;
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.rn.f16x2.e4m3x2 %0, low; "
      "cvt.rn.f16x2.e4m3x2 %1, high; }"
      : "=r"(pairs[0]), "=r"(pairs[1])
      : "r"(four));
  return pairs;
#else
  const auto pair = [](std::uint32_t high_bytes) {
    constexpr std::uint32_t kOtherBias = 0x5C005C00;  // 256, twice
    return multiply_add_pair<Half>((high_bytes & 0x80008000) | (high_bytes >> 1 & 0x3F803F80),
                                   kOtherBias, 0);
  };
  return {pair(__byte_perm(four, 0, 0x1404)), pair(__byte_perm(four, 0, 0x3424))};
#endif
}

/// Each of the four lowest nibbles of `choices` picks one of the eight bytes, by three of its bits.
CHASKI_DEVICE std::uint32_t pick_bytes(std::uint32_t low, std::uint32_t high,
                                       std::uint32_t choices) {
  return __byte_perm(low, high, choices);
}

CHASKI_DEVICE float widen(Half value) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
}

using Words = std::array<std::uint32_t, 4>;

// These move 16 aligned bytes.
CHASKI_DEVICE Words load(const void* source) {
  const uint4 words = *static_cast<const uint4*>(source);
  return {words.x, words.y, words.z, words.w};
}
CHASKI_DEVICE void store(void* target, const Words& words) {
  *static_cast<uint4*>(target) = {words[0], words[1], words[2], words[3]};
}

/// For what another block of this kernel wrote.
CHASKI_DEVICE Words load_fresh(const void* source) {
  const uint4 words = __ldcg(static_cast<const uint4*>(source));
  return {words.x, words.y, words.z, words.w};
}

/// For what is read once, and is written by no kernel of the step.
CHASKI_DEVICE Words load_once(const void* source) {
  Words words;
  asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(source));
  return words;
}

CHASKI_DEVICE void prefetch(const void* source) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(source));
}

CHASKI_DEVICE std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Starts to copy 16 bytes to shared memory. Unless `is_real`, they are zeros and nothing is read.
CHASKI_DEVICE void copy_async(void* target, const void* source, bool is_real) {
  asm volatile(
      "{ .reg .pred ignored; setp.eq.u32 ignored, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, "
      "ignored; }" ::"r"(shared_address(target)),
      "l"(source), "r"(is_real ? 1 : 0)
      : "memory");
}
CHASKI_DEVICE void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}
/// Waits for this thread's copies, but for those of the last `Pending` commits.
template <int Pending>
CHASKI_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// Four 8 × 8 matrices from shared memory. Lanes 8i to 8i + 7 name the rows of matrix i.
template <bool Transposes>
CHASKI_DEVICE Words load_matrices(const void* row) {
  Words words;
  if constexpr (Transposes) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
  return words;
}

/// sums (16 × 8) += a (16 × 16) × b (16 × 8) on the tensor cores. With g = lane / 4 and
/// t = lane % 4 × 2, a lane holds pairs that start at
///
///     a: (g, t), (g + 8, t), (g, t + 8), (g + 8, t + 8)
///     b: (t, g), (t + 8, g), which run down a column
///     sums: (g, t), (g + 8, t)
template <typename T>
CHASKI_DEVICE void multiply_add(const Words& a, std::uint32_t b0, std::uint32_t b1,
                                std::array<float, 4>& sums) {
  if constexpr (std::is_same_v<T, Half>) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
}

}  // namespace chaski::backend::cuda::ptx
