#include "plan/efficiencies.h"

#include <algorithm>
#include <array>
#include <charconv>

#include <fmt/ranges.h>

#include "base/error.h"

namespace chaski::plan {
namespace {

struct Named {
  std::string_view name;
  double Efficiencies::* field;
  double least = 0.01, most = 1;
};

constexpr auto kNamed =
    std::to_array<Named>({{"bandwidth", &Efficiencies::bandwidth},
                          {"gemm", &Efficiencies::gemm},
                          {"fp8", &Efficiencies::fp8},
                          {"int8", &Efficiencies::int8},
                          {"attention", &Efficiencies::attention},
                          {"serving", &Efficiencies::serving},
                          {"link", &Efficiencies::link},
                          {"online", &Efficiencies::online},
                          {"overlap", &Efficiencies::overlap, 0},
                          {"layer_us", &Efficiencies::layer_us, 0.01, 1e6},
                          {"all_reduce_us", &Efficiencies::all_reduce_us, 0, 1e6}});

}  // namespace

Efficiencies Efficiencies::of_gpus() {
  return {.bandwidth = 0.87,
          .gemm = 0.8,
          .fp8 = 0.86,
          .int8 = 1,
          .attention = 0.67,
          .serving = 0.7,
          .link = 0.5,
          .online = 0.9,
          .overlap = 1,
          .layer_us = 35,
          .all_reduce_us = 10};
}

Efficiencies Efficiencies::of_cpus() {
  return {.bandwidth = 0.9,
          .gemm = 0.82,
          .fp8 = 1,
          .int8 = 0.75,
          .attention = 0.65,
          .serving = 0.95,
          .link = 1,
          .online = 0.98,
          .overlap = 0.5,
          .layer_us = 30,
          .all_reduce_us = 0};
}

void Efficiencies::change(const std::vector<std::string>& settings) {
  for (const std::string_view setting : settings) {
    const std::string_view name = setting.substr(0, setting.find('='));
    const auto* named = std::ranges::find(kNamed, name, &Named::name);
    if (named == kNamed.end() || name == setting) {
      std::vector<std::string_view> names(kNamed.size());
      std::ranges::transform(kNamed, names.begin(), &Named::name);
      fail("--efficiency takes NAME=VALUE, not {}; the names are {}", setting,
           fmt::join(names, ", "));
    }
    double& value = this->*named->field;
    const auto [end, error] = std::from_chars(name.end() + 1, setting.end(), value);
    if (error != std::errc() || end != setting.end() ||
        !(value >= named->least && value <= named->most))
      fail("--efficiency {} should be a number from {} to {}", name, named->least, named->most);
  }
}

std::map<std::string, double> Efficiencies::by_name() const {
  std::map<std::string, double> values;
  for (const Named& named : kNamed) values.emplace(named.name, this->*named.field);
  return values;
}

}  // namespace chaski::plan
