#include "parallel/message_pump.h"

#include <latch>

#include <gtest/gtest.h>

#include "chaski/error.h"

namespace chaski::parallel {
namespace {

/// Returns each message to its sender, but hangs on one for nobody.
struct Echo final : Mail {
  static constexpr int kNobody = -1;

  void send(int to, int tag, Bytes bytes) override {
    if (to == kNobody) released.wait();
    messages[tag].push_back({to, std::move(bytes)});
  }
  std::optional<Message> receive(int tag) override {
    if (messages[tag].empty()) return std::nullopt;
    Message oldest = messages[tag].front();
    messages[tag].erase(messages[tag].begin());
    return oldest;
  }

  std::latch released{1};
  std::map<int, std::vector<Message>> messages;
};

TEST(MessagePump, KeepsTheOrderOfEachTag) {
  Echo echo;
  MessagePump pump(echo, {});
  for (int to = 0; to < 20; ++to) pump.send(to, to % 2, {});
  for (const int tag : {1, 0}) {
    for (int to = tag; to < 20; to += 2) EXPECT_EQ(pump.await(tag, [] {}).sender, to);
  }
}

TEST(MessagePump, AWaitCanBeGivenUpWhileTheMailHangs) {
  Echo echo;
  MessagePump pump(echo, {});
  pump.send(Echo::kNobody, 0, {});
  int asked = 0;
  const auto give_up_soon = [&] {
    if (++asked == 2) throw Error("lost");
  };
  EXPECT_THROW(pump.await(0, give_up_soon), Error);
  echo.released.count_down();
}

}  // namespace
}  // namespace chaski::parallel
