#include "both_devices.h"
#include "quant/fp4.h"
#include "support/formats.h"

namespace chaski::testing {
namespace {

using RoutedExperts = OnEachTarget;
CHASKI_ON_EVERY_DEVICE(RoutedExperts);

// Neither fills a strip, a chunk or a tile.
constexpr int kExpertInputs = 96, kExpertWidth = 160;

/// Makes the weights of a projection of an expert, whose index is key / 3.
using MakeWeights = std::function<quant::Weights(int rows, int columns, int key)>;

MakeWeights in_format(const quant::Format& format) {
  return [format](int rows, int columns, int key) {
    return quant::random_rows(rows, columns, format, key);
  };
}

struct Mixture {
  MakeWeights make = in_format(quant::format_of(FloatType::F16));
  ops::Routing routing = {6, 2};
  ops::Gating gating;
  bool has_extras = false;  ///< a bias on the choice, a scale for each expert, and a shared gate
  std::vector<int> token_counts = {1, 7, 33, 300};

  static backend::Workload workload() {
    backend::Workload workload = workload_with();
    workload.experts = {40, 5, 1024, 1024, false};
    return workload;
  }

  /// Most rows choose the first expert, and none the last.
  ops::RouterWeights router() const {
    Floats bias(routing.experts);
    bias.front() = 2;
    bias.back() = -40;
    ops::RouterWeights weights{linear_of(random_floats(routing.experts * kExpertInputs, 1, 0.0625),
                                         kExpertInputs, FloatType::F32, bias)};
    if (!has_extras) return weights;
    weights.shared_gate =
        linear_of(random_floats(kExpertInputs, 2, 0.0625), kExpertInputs, FloatType::F32);
    weights.choice_bias = random_floats(routing.experts, 3, 0.25);
    weights.scales = random_floats(routing.experts, 4, 2);
    return weights;
  }

  std::vector<ops::ExpertWeights> experts() const {
    std::vector<ops::ExpertWeights> all;
    const auto linear = [&](int rows, int columns, int key) {
      return ops::LinearWeights{{make(rows, columns, key)}, random_floats(rows, key, 0.0625)};
    };
    for (int key = 0; key < 3 * routing.experts; key += 3) {
      all.push_back({linear(kExpertWidth, kExpertInputs, key),
                     linear(kExpertWidth, kExpertInputs, key + 1),
                     linear(kExpertInputs, kExpertWidth, key + 2)});
    }
    return all;
  }

  void operator()(Device& device) const {
    const auto& loaded_router = device.load(router(), routing);
    auto& loaded_experts = device.load(experts());
    View in = device.rows(kExpertInputs), out = device.rows(kExpertInputs);
    View routes = device.rows(backend::route_columns(routing), {}, Precision::Residual);
    for (const int rows : token_counts) {
      const Step step = step_of(rows);
      device.begin(step);
      in.rows = out.rows = routes.rows = rows;
      device.write(random_floats(rows * kExpertInputs, rows, 4), in);
      device.write(random_floats(rows * kExpertInputs, 5, 0.0625), out);
      device->route(in, loaded_router, routes);
      if (has_extras) device->gate_shared_expert(loaded_router, routes, out);
      device->mix_experts(in, loaded_router, routes, loaded_experts, gating, has_extras, out);
      device.keep(out, kExpertInputs);
      device.end();
    }
  }
};

TEST_P(RoutedExperts, AgreeAtEachNumberOfTokensWithEmptyAndCrowdedExperts) {
  for (const char* name : {"F16", "MXFP4", "Q4_K", "Q8_0"}) {
    SCOPED_TRACE(name);
    expect_alike(Mixture::workload(), 12, Mixture{in_format(*quant::find_format(name))});
  }
}

TEST_P(RoutedExperts, AgreeInEveryFormat) {
  for (int index = 0; const quant::Format& format : all_formats()) {
    SCOPED_TRACE(index++);
    expect_alike(Mixture::workload(), 12,
                 Mixture{.make = in_format(format), .routing = {3, 1}, .token_counts = {2, 9}});
  }
}

TEST_P(RoutedExperts, FollowEveryKindOfRouter) {
  using enum ops::Routing::Scores;
  for (const ops::Routing& routing : {ops::Routing{40, 5, Softmax, false},
                                      {9, 3, Softmax, true, 1.5},
                                      {36, 4, Sigmoid, true, 2.5, 6, 2},
                                      {7, 2, Sigmoid, false}}) {
    expect_alike(Mixture::workload(), 12,
                 Mixture{.routing = routing, .has_extras = true, .token_counts = {1, 19}});
  }
}

TEST_P(RoutedExperts, ClampAsGptOssDoes) {
  expect_alike(Mixture::workload(), 12,
               Mixture{.make = in_format(*quant::find_format("MXFP4")),
                       .gating = {.limit = 0.3F, .slope = 1.702F},
                       .token_counts = {1, 33}});
}

TEST_P(RoutedExperts, MayEachHaveTheirOwnScaleOrderOrFormat) {
  const auto named = [](const char* name) { return in_format(*quant::find_format(name)); };
  const std::vector<MakeWeights> kinds = {
      [](int rows, int columns, int key) {
        return quant::random_rows(
            rows, columns,
            {"NVFP4", 0, 0, quant::nvfp4_format(0.01F * static_cast<float>(1 + key))}, key);
      },
      [](int rows, int columns, int key) {
        return quant::grouped_rows(scattered_groups(rows, columns, 2 + key / 3 % 2));
      },
      [](int rows, int columns, int key) {
        return quant::grouped_rows(scattered_groups(rows, columns, 2 + key % 2));
      },
      [&](int rows, int columns, int key) {
        return named(key % 3 == 0 ? "Q4_0" : "Q6_K")(rows, columns, key);
      },
      [&](int rows, int columns, int key) {
        return named(key < 6 ? "Q4_0" : "Q8_0")(rows, columns, key);
      }};
  for (int index = 0; const MakeWeights& make : kinds) {
    SCOPED_TRACE(index++);
    expect_alike(Mixture::workload(), 24, Mixture{.make = make, .token_counts = {3, 33}});
  }
}

TEST_P(RoutedExperts, ARowThatIsNotNumbersSpoilsNoOther) {
  const Mixture mixture;
  Device device(Mixture::workload(), type(), GetParam().device);
  const auto& router = device.load(mixture.router(), mixture.routing);
  auto& experts = device.load(mixture.experts());
  const Step step = step_of(3);
  device.begin(step);
  Floats values = random_floats(3 * kExpertInputs, 1);
  values[kExpertInputs] = NAN;
  const View in = device.rows(kExpertInputs, values), out = device.rows(kExpertInputs);
  const View routes = device.rows(backend::route_columns(mixture.routing), {}, Precision::Residual);
  device->route(in, router, routes);
  device->mix_experts(in, router, routes, experts, {}, false, out);
  device.keep(out, kExpertInputs);
  device.end();
  for (int i = 0; i < 3 * kExpertInputs; ++i)
    ASSERT_EQ(std::isnan(device.kept()[i]), i / kExpertInputs == 1) << i;
}

}  // namespace
}  // namespace chaski::testing
