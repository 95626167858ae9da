#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "backend/cpu/kernels.h"

namespace chaski::testing {

/// A suite that runs once for each kernel path of this processor.
class OnEachPath : public ::testing::TestWithParam<std::string> {
 public:
  static auto paths() {
    std::vector<std::string> names;
    for (const auto& [kernels, runs_here] : backend::cpu::kernel_paths()) {
      if (runs_here) names.emplace_back(kernels->name);
    }
    return ::testing::ValuesIn(names);
  }

  static std::string label(::testing::TestParamInfo<std::string> info) {
    std::ranges::replace(info.param, '-', '_');
    return info.param;
  }

 protected:
  static const backend::cpu::Kernels& kernels() { return backend::cpu::choose_kernels(GetParam()); }
};

}  // namespace chaski::testing

#define CHASKI_ON_EACH_PATH(Suite)                                            \
  INSTANTIATE_TEST_SUITE_P(Path, Suite, chaski::testing::OnEachPath::paths(), \
                           chaski::testing::OnEachPath::label)
