#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "parallel/local/descriptor.h"
#include "parallel/world.h"

namespace chaski::parallel {

/// One end of a socket pair, which carries tagged messages.
class Channel {
 public:
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  /// Any thread may write. A message for a closed end is dropped, and raises no SIGPIPE.
  void write(int tag, const Bytes& bytes);
  /// Waits for the next tag and message. It gives nothing once either end is closed.
  std::optional<std::pair<int, Bytes>> read();
  /// Ends the reads and writes at both ends.
  void shut_down();

 private:
  Descriptor socket_;
  std::mutex writing_;
};

/// Messages that have arrived, for any thread to take.
class Inbox {
 public:
  void put(int tag, Message message);
  /// From then on, asking for a message that is not there throws the first `fault` as a
  /// DeviceError.
  void fail(const std::string& fault);

  std::optional<Message> take(int tag);
  Message await(int tag);

 private:
  std::optional<Message> take_locked(int tag);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::multimap<int, Message> messages_;  ///< by tag
  std::string fault_;
};

}  // namespace chaski::parallel
