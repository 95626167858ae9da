#pragma once

#include <deque>

#include "engine/neighbours.h"
#include "model/model.h"
#include "server/replicas/engine_thread.h"
#include "server/replicas/replica_chooser.h"

namespace chaski::server {

/// The engines behind the port, each with its thread. Any thread may call these functions.
class Replicas {
 public:
  /// Loads them all at once. `neighbours` is for all together, and the last two are each
  /// EngineThread's.
  Replicas(const model::Model& model, const EngineOptions& options,
           const engine::Neighbours& neighbours, int max_sequences,
           const std::function<void()>& on_failure);

  /// For all that they have in common.
  const Engine& first() const { return engines_.front(); }

  /// What their memory plans leave to requests, in bytes.
  std::uint64_t request_memory() const;
  bool is_stalled(double seconds) const;

  /// They all go to one replica, whose thread it returns.
  EngineThread& submit(std::vector<engine::PreparedRequest> requests,
                       const std::shared_ptr<Mailbox>& mailbox);
  void reset_prefix_cache();

  std::vector<Metrics> metrics() const;
  void rethrow_failure() const;

 private:
  std::vector<Engine> engines_;
  std::deque<EngineThread> threads_;
  std::mutex choice_mutex_;
  ReplicaChooser chooser_;
};

}  // namespace chaski::server
