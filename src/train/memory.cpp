#include "train/memory.h"

#include "train/network/network.h"
#include "train/optimizer.h"

namespace chaski::train {
namespace {

/// With so many tokens, unpacking the weights takes a few percent of a matmul's time.
constexpr int kEfficientPassTokens = 1024;

/// The most that kept activations may add. Keeping all of them saves less than a third of the
/// time, which does not justify taking a machine's memory unasked.
constexpr std::uint64_t kKeptBytes = 1280 << 20;

Pass full_pass(int tokens, int sequence_tokens) {
  Pass pass{.tokens = std::vector<TokenId>(tokens),
            .targets = std::vector<TokenId>(tokens),
            .dropout_keys = std::vector<std::uint64_t>(tokens)};
  for (int first = 0; first < tokens; first += sequence_tokens)
    pass.sequences.push_back({first, std::min(sequence_tokens, tokens - first)});
  return pass;
}

}  // namespace

int pass_tokens(int longest_sequence, std::int64_t tokens_in_update) {
  return static_cast<int>(std::max<std::int64_t>(
      longest_sequence, std::min<std::int64_t>(kEfficientPassTokens, tokens_in_update)));
}

MemoryPlan plan_memory(const model::Model& model, const model::TensorNames& names,
                       const Method& method, const backend::cpu::Kernels& kernels,
                       const Workspace::Settings& settings, int sequence_tokens,
                       const MemoryLimits& limits) {
  const Pass pass = full_pass(settings.max_tokens, sequence_tokens);
  const auto plan_for = [&](int kept_layers) -> MemoryPlan {
    Workspace dry(kernels, nullptr, settings);
    Network network(model, names, method, dry);
    Parameters& parameters = network.weights().parameters();
    parameters.allocate(1, dry.pages());
    network.train(pass, 1, kept_layers);
    return {network.weights().frozen_bytes(kernels),
            Optimizer::parameter_bytes(parameters.count()),
            Optimizer::moment_bytes(parameters.count(), limits.ranks),
            dry.bytes(),
            parameters.count(),
            kept_layers,
            dry.work()};
  };
  const int layers = model.spec.layer_count();
  if (limits.keeps_all_layers) return plan_for(layers);
  // The last layer's backward pass follows its forward pass at once, so keeping it costs little.
  MemoryPlan best = plan_for(1);
  const std::uint64_t allowed = std::min(best.total() + kKeptBytes, limits.room);
  for (int too_many = layers + 1; best.kept_layers + 1 < too_many;) {
    const MemoryPlan plan = plan_for((best.kept_layers + too_many) / 2);
    if (plan.total() <= allowed) {
      best = plan;
    } else {
      too_many = plan.kept_layers;
    }
  }
  return best;
}

}  // namespace chaski::train
