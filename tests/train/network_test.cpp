#include "train/network/network.h"

#include <gtest/gtest.h>

#include "support/tiny_model.h"
#include "train/data/passes.h"
#include "train/memory.h"

namespace chaski::train {
namespace {

constexpr int kPassTokens = 100;

/// Four small layers. The last two attend to the keys and values of the second.
model::Model model_with(bool is_dense) {
  model::Model model = testing::tiny_model();
  model::LayerSpec layer{{.heads = {4, 2, 12}, .rope = {.dimensions = 8, .original_context = 2048}},
                         {40}};
  model.spec.hidden = 36;
  model.spec.layer_input_width = 6;
  model.spec.layers.assign(4, layer);
  model.spec.layers[2].attention.borrows_kv = model.spec.layers[3].attention.borrows_kv = true;
  if (!is_dense) {
    model.spec.layers[0].delta_net = {1, 2, 10, 6, 3};
    model.spec.layers[2].experts = {.routing = {5, 2}, .width = 20, .shared_gate = true};
  }
  model.weights = model::random_weights(model.spec, "BF16");
  return model;
}

Method method_of(const model::Model& model, bool is_full) {
  return is_full ? full_method(model)
                 : lora_method(model, {}, {.rank = 3, .dropout = 0.1, .targets = {"all"}});
}

struct Outcome {
  std::vector<float> losses, gradients;
  std::uint64_t bytes;
};

Outcome run_once(bool is_full, int threads, int kept_layers) {
  const model::Model model = model_with(is_full);
  const model::TensorNames names;
  const Method method = method_of(model, is_full);
  const backend::cpu::Kernels& kernels = backend::cpu::choose_kernels("auto");
  ThreadPool pool(threads);
  Workspace workspace(kernels, &pool, {kPassTokens, threads, true});
  Network network(model, names, method, workspace);
  Parameters& parameters = network.weights().parameters();
  parameters.allocate(1, workspace.pages());
  for (int i = 0; float& value : parameters.values())
    value = static_cast<float>(random_fraction(1, i++) - 0.5);
  network.weights().load({kernels, pool});

  std::vector<Example> examples;
  for (const int size : {70, 2, 28}) {
    const std::vector<TokenId> tokens = testing::random_tokens(size, size);
    examples.push_back({{{tokens, tokens}}});
  }
  const Passes own = passes_of(examples, std::array{0, 1, 2}, {kPassTokens, 0, 1}, 1);
  std::vector<float> losses = network.train(own.passes.at(0), 0.01F, kept_layers);
  return {
      losses, {parameters.gradients().begin(), parameters.gradients().end()}, workspace.bytes()};
}

TEST(Network, RecomputingAndThreadsChangeNoBit) {
  for (const bool is_full : {false, true}) {
    const Outcome kept = run_once(is_full, 1, 4);
    ASSERT_GT(
        std::ranges::count_if(kept.gradients, [](float value) { return std::isnormal(value); }),
        1000);
    for (const int layers : {0, 1, 3}) {
      const Outcome again = run_once(is_full, 3, layers);
      EXPECT_TRUE(again.losses == kept.losses && again.gradients == kept.gradients) << layers;
    }
  }
}

TEST(Network, ADryRunCountsTheMemoryOfARealOne) {
  for (const bool is_full : {false, true}) {
    const model::Model model = model_with(is_full);
    for (const std::uint64_t room : {0, 1 << 30}) {
      const MemoryPlan plan =
          plan_memory(model, {}, method_of(model, is_full), backend::cpu::choose_kernels("auto"),
                      {kPassTokens, 2, true}, kPassTokens, {room});
      EXPECT_EQ(plan.kept_layers, room > 0 ? 4 : 1);
      EXPECT_EQ(plan.activation_bytes, run_once(is_full, 2, plan.kept_layers).bytes);
    }
  }
}

}  // namespace
}  // namespace chaski::train
