#include "parallel/message_pump.h"

#include <latch>

#include <gtest/gtest.h>

#include "chaski/error.h"

namespace chaski::parallel {
namespace {

/// Returns each letter to its sender, but hangs on one for nobody.
struct Echo final : Mail {
  static constexpr int kNobody = -1;

  void send(int to, int tag, Bytes bytes) override {
    if (to == kNobody) released.wait();
    letters[tag].push_back({to, std::move(bytes)});
  }
  std::optional<Letter> receive(int tag) override {
    if (letters[tag].empty()) return std::nullopt;
    Letter oldest = letters[tag].front();
    letters[tag].erase(letters[tag].begin());
    return oldest;
  }

  std::latch released{1};
  std::map<int, std::vector<Letter>> letters;
};

TEST(Courier, KeepsTheOrderOfEachTag) {
  Echo echo;
  Courier courier(echo, {});
  for (int to = 0; to < 20; ++to) courier.send(to, to % 2, {});
  for (const int tag : {1, 0}) {
    for (int to = tag; to < 20; to += 2) EXPECT_EQ(courier.await(tag, [] {}).sender, to);
  }
}

TEST(Courier, AWaitCanBeGivenUpWhileTheMailHangs) {
  Echo echo;
  Courier courier(echo, {});
  courier.send(Echo::kNobody, 0, {});
  int asked = 0;
  const auto give_up_soon = [&] {
    if (++asked == 2) throw Error("lost");
  };
  EXPECT_THROW(courier.await(0, give_up_soon), Error);
  echo.released.count_down();
}

}  // namespace
}  // namespace chaski::parallel
