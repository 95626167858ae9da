#include "server/replicas/replicas.h"

#include <algorithm>
#include <future>

#include "engine/executor/runner.h"
#include "server/refusal.h"

namespace chaski::server {
namespace {

std::vector<Engine> load_all(const model::Model& model, EngineOptions options,
                             engine::Neighbours neighbours) {
  engine::prepare_ranks(model, options);
  neighbours.requests.least /= options.data_parallel_size;
  neighbours.requests.most /= options.data_parallel_size;
  std::vector<std::future<Engine>> loading;
  for (int replica = 0; replica < options.data_parallel_size; ++replica) {
    options.data_parallel_rank = replica;
    loading.push_back(
        std::async(replica == 0 ? std::launch::deferred : std::launch::async,
                   [&model, options, neighbours] { return Engine(model, options, neighbours); }));
  }
  std::vector<Engine> engines;
  engines.reserve(loading.size());
  for (std::future<Engine>& engine : loading) engines.push_back(engine.get());
  return engines;
}

}  // namespace

Replicas::Replicas(const model::Model& model, const EngineOptions& options,
                   const engine::Neighbours& neighbours, int max_sequences,
                   const std::function<void()>& on_failure)
    : engines_(load_all(model, options, neighbours)),
      chooser_(options.data_parallel_size, first().info()) {
  for (Engine& engine : engines_) threads_.emplace_back(engine, max_sequences, on_failure);
}

std::uint64_t Replicas::request_memory() const {
  std::uint64_t bytes = 0;
  for (const Engine& engine : engines_) bytes += engine.info().request_memory;
  return bytes;
}

bool Replicas::is_stalled(double seconds) const {
  return std::ranges::any_of(
      threads_, [&](const EngineThread& thread) { return thread.is_stalled(seconds); });
}

EngineThread& Replicas::submit(std::vector<engine::PreparedRequest> requests,
                               const std::shared_ptr<Mailbox>& mailbox) {
  // Held until the choice counts as load, so that a burst is spread.
  const std::lock_guard lock(choice_mutex_);
  std::vector<int> sequences;
  sequences.reserve(threads_.size());
  for (const EngineThread& thread : threads_) sequences.push_back(thread.sequences());
  const int chosen = chooser_.choose(requests.at(0), sequences);
  if (const std::string fault = engines_[chosen].fault(); !fault.empty()) throw Refusal(503, fault);
  threads_[chosen].submit(std::move(requests), mailbox);
  return threads_[chosen];
}

void Replicas::reset_prefix_cache() {
  const std::lock_guard lock(choice_mutex_);
  chooser_.forget();
  for (EngineThread& thread : threads_) thread.reset_prefix_cache();
}

std::vector<Metrics> Replicas::metrics() const {
  std::vector<Metrics> all;
  all.reserve(threads_.size());
  for (const EngineThread& thread : threads_) all.push_back(thread.metrics());
  return all;
}

void Replicas::rethrow_failure() const {
  for (const EngineThread& thread : threads_) thread.rethrow_failure();
}

}  // namespace chaski::server
