#pragma once

#include <cmath>
#include <functional>
#include <numeric>

#include <gmock/gmock.h>

#include "backend/check/trial.h"
#include "backend/cpu/device.h"
#include "backend/cuda/device.h"
#include "backend/cuda/runtime/open_gpu.h"
#include "support/tiny_model.h"
#include "support/workload.h"

// Runs the same operations on two devices.
namespace chaski::testing {

using backend::linear_of;
using backend::Precision;
using backend::random_floats;
using backend::Step;
using backend::step_of;
using backend::View;
using Floats = std::vector<float>;

struct Cache {
  int block_size = 16;
  std::optional<ops::CacheType> type;
  ops::CacheScales scales;
};

/// "cuda", "cpu" or one of the CPU's kernel paths. The CPU works in float32.
inline std::unique_ptr<backend::Device> open_named(backend::Workload workload, FloatType type,
                                                   const std::string& name, const Cache& cache) {
  workload.dtype = name == "cuda" ? type : FloatType::F32;
  workload.cache_type = cache.type.value_or(ops::cache_type_of(type));
  EngineOptions options{.threads = 1, .enforce_eager = true};
  if (name == "cuda")
    return backend::cuda::open_device(backend::cuda::open_gpu(), workload, options);
  if (name != "cpu") options.isa = name;
  return backend::cpu::open_device(workload, options);
}

class Device : public backend::Trial {
 public:
  Device(const backend::Workload& workload, FloatType type, const std::string& name,
         const Cache& cache = {})
      : Trial(open_named(workload, type, name, cache),
              {.rows = 600,
               .block_size = cache.block_size,
               .adapters = 3,
               .adapter_rank = 5,
               .states = 4,
               .draft_tokens = 3},
              4096 / cache.block_size),
        is_cpu_(name != "cuda") {}

  backend::Sampler& sampler() const { return device().sampler(); }
  bool is_cpu() const { return is_cpu_; }

  /// Adds the view's rows to what is compared.
  void keep(View view, std::size_t columns) {
    std::ranges::copy(read(view, columns), std::back_inserter(kept_));
  }
  const Floats& kept() const { return kept_; }

 private:
  bool is_cpu_;
  Floats kept_;
};

struct Target {
  std::string device;
  FloatType type;  ///< of activations on a card, and of floats in weights and the cache
};

inline std::vector<Target> card_targets() {
  return {{"cuda", FloatType::F16}, {"cuda", FloatType::BF16}};
}

/// The portable path is what the others are compared with. The tests beside this folder hold it to
/// the plain definitions.
inline std::vector<Target> all_targets() {
  std::vector<Target> targets = card_targets();
  for (const std::string& path : backend::cpu::describe_device().usable_paths) {
    if (path != "portable") targets.push_back({path, FloatType::F16});
  }
  return targets;
}

inline std::string name_of_target(const ::testing::TestParamInfo<Target>& entry) {
  std::string name = entry.param.device == "cuda" ? "cuda_" + std::string(name_of(entry.param.type))
                                                  : "cpu_" + entry.param.device;
  std::ranges::replace(name, '-', '_');
  return name;
}

class OnEachTarget : public ::testing::TestWithParam<Target> {
 protected:
  static FloatType type() { return GetParam().type; }

  /// How many of this type's roundings make one of bfloat16.
  static float coarse() { return type() == FloatType::F16 ? 8 : 1; }

  /// The target may differ from the portable path by that many roundings of a value, or of a
  /// typical one where it is smaller.
  static void expect_alike(const backend::Workload& workload, float roundings,
                           const std::function<void(Device&)>& work, const Cache& cache = {}) {
    Device reference(workload, type(), "portable", cache);
    Device target(workload, type(), GetParam().device, cache);
    work(reference);
    work(target);
    const Floats& expected = reference.kept();
    ASSERT_FALSE(expected.empty());
    const float typical =
        std::sqrt(std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0F) /
                  static_cast<float>(expected.size()));
    const float unit = roundings * (type() == FloatType::F16 ? 0x1p-11F : 0x1p-8F);
    for (std::size_t i = 0; i < expected.size(); ++i)
      ASSERT_NEAR(target.kept()[i], expected[i], unit * std::max(typical, std::abs(expected[i])))
          << "at " << i;
  }
};

#define CHASKI_ON_EVERY_DEVICE(suite) \
  INSTANTIATE_TEST_SUITE_P(Operations, suite, ::testing::ValuesIn(all_targets()), name_of_target)
#define CHASKI_ON_A_CARD(suite) \
  INSTANTIATE_TEST_SUITE_P(Cuda, suite, ::testing::ValuesIn(card_targets()), name_of_target)

}  // namespace chaski::testing
