#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>

#include "base/stopwatch.h"
#include "parallel/world.h"

namespace chaski::parallel {

/// Carries messages on a thread of its own. A send to a stopped rank may hang, as may any call of
/// Open MPI once a peer has died, and that must not hold up those who would report it.
class MessagePump final : public Mail {
 public:
  /// `on_fault` is called from that thread.
  MessagePump(Mail& mail, std::function<void(const std::string&)> on_fault);

  void send(int to, int tag, Bytes bytes) override;
  /// It gives what has been fetched, and has the tag's messages fetched from then on.
  std::optional<Message> receive(int tag) override;
  /// `keep_waiting` may throw to give up.
  Message await(int tag, const std::function<void()>& keep_waiting);

 private:
  struct Outgoing {
    int to, tag;
    Bytes bytes;
  };

  void carry(const std::stop_token& stop);
  std::optional<Message> take(int tag);

  Mail& mail_;
  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::condition_variable has_messages_;
  std::vector<Outgoing> outbox_;
  std::multimap<int, Message> inbox_;  ///< by tag
  std::set<int> standing_tags_, awaited_tags_;
  Stopwatch waited_;
  bool is_called_ = false;
  std::jthread thread_;
};

}  // namespace chaski::parallel
