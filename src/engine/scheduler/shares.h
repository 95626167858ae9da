#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>

#include "base/stopwatch.h"
#include "engine/prepared_request.h"

namespace chaski::engine {

/// What one connection of one client has of the engine.
class Share {
 public:
  explicit Share(std::shared_ptr<int> clients_running)
      : clients_running_(std::move(clients_running)) {}

  /// The sequences that run for its client, and then for the connection itself.
  std::pair<int, int> running() const { return {*clients_running_, running_}; }
  void add_running(int count);

  /// Whether the two would be more even if `other` had one of this one's slots.
  bool exceeds(const Share& other) const;

 private:
  friend class Shares;

  std::shared_ptr<int> clients_running_;
  int running_ = 0;
  bool is_costly_ = false;
  std::uint64_t last_turn_ = 0;
};

/// The shares of all connections that have sequences, and the time that their grammars and other
/// rules take on the engine's thread. Connections with costly rules take turns, and together get as
/// much time as the model does.
class Shares {
 public:
  /// A share lasts as long as something points to it.
  std::shared_ptr<Share> of(const Sender& sender);
  bool has_several() const { return connections_.size() > 1; }

  /// Sets every count of running sequences to 0.
  void begin_step();
  void end_step() { since_step_ = {}; }

  /// Orders the sequences that decode: cheap ones first, and the smaller shares among them.
  static std::pair<std::uint64_t, std::pair<int, int>> order_of(const Share& share);
  /// Whether the share has to sit this step out.
  bool is_throttled(const Share& share) const { return share.is_costly_ && debt_seconds_ > 0; }
  /// Counts the time that one sequence's rules took to give a mask, or to follow a token.
  void count_mask_time(Share& share, double seconds);
  void count_commit_time(Share& share, double seconds);

 private:
  std::map<std::uint64_t, std::weak_ptr<int>> clients_;
  std::map<std::uint64_t, std::weak_ptr<Share>> connections_;
  std::uint64_t turns_ = 0;
  double debt_seconds_ = 0;
  Stopwatch since_step_;
};

}  // namespace chaski::engine
