#include <fmt/ranges.h>
#include <sys/auxv.h>

#include "backend/cpu/kernels.h"
#include "base/error.h"

namespace chaski::backend::cpu {

extern const Kernels kPortableKernels, kAvx2Kernels, kAvx512Kernels, kAvx512VnniKernels,
    kAvx512Bf16Kernels, kNeonKernels, kNeonDotprodKernels, kNeonI8mmKernels, kRvv128Kernels,
    kRvv256Kernels;

std::vector<KernelPath> kernel_paths() {
#if defined(__x86_64__)
  // Every processor with these two has F16C as well.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  return {{&kPortableKernels, true},
          {&kAvx2Kernels, avx2},
          {&kAvx512Kernels, avx512},
          {&kAvx512VnniKernels, vnni},
          {&kAvx512Bf16Kernels, vnni && __builtin_cpu_supports("avx512bf16")}};
#elif defined(__aarch64__)
  const bool dotprod = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  return {{&kPortableKernels, true},
          {&kNeonKernels, true},
          {&kNeonDotprodKernels, dotprod},
          {&kNeonI8mmKernels, dotprod && (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0}};
#elif defined(CHASKI_RVV)
  long vector_bytes = 0;
  // The register is vlenb, which only a processor with vectors has.
  if ((getauxval(AT_HWCAP) >> ('V' - 'A') & 1) != 0)
    asm volatile("csrr %0, 0xC22" : "=r"(vector_bytes));
  return {{&kPortableKernels, true},
          {&kRvv128Kernels, vector_bytes >= 16},
          {&kRvv256Kernels, vector_bytes >= 32}};
#else
  return {{&kPortableKernels, true}};
#endif
}

const Kernels& choose_kernels(std::string_view name) {
  const Kernels* chosen = nullptr;
  std::vector<std::string_view> usable;
  for (const auto& [kernels, runs_here] : kernel_paths()) {
    if (!runs_here) continue;
    usable.emplace_back(kernels->name);
    if (name == "auto" || name == kernels->name) chosen = kernels;
  }
  if (chosen == nullptr) {
    fail("--isa {} does not run on this processor; use auto, {}", name, fmt::join(usable, ", "));
  }
  return *chosen;
}

}  // namespace chaski::backend::cpu
