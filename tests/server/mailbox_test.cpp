#include "server/replicas/mailbox.h"

#include <gtest/gtest.h>

#include "server/refusal.h"

namespace chaski::server {
namespace {

int status_of_call(const std::function<void()>& call) {
  try {
    call();
    return 200;
  } catch (const Refusal& refusal) {
    return refusal.status();
  }
}

TEST(MemoryBudget, LargeReservationsLeaveRoomForSmallOnes) {
  MemoryBudget budget(1000);
  {
    Reservation large(budget), second(budget), small(budget);
    EXPECT_EQ(status_of_call([&] { large.cover(751); }), 413);
    large.cover(700);
    EXPECT_EQ(status_of_call([&] { second.cover(100); }), 429);
    small.cover(10);
    const std::shared_ptr<Reservation> part = large.split(200);
    EXPECT_EQ(budget.used(), 710);
  }
  EXPECT_EQ(budget.used(), 0);
}

TEST(Mailbox, PausesAStreamWhoseReaderFallsBehindAndGivesItsBacklogInPieces) {
  MemoryBudget budget(1 << 20);
  Mailbox mailbox({1, 1, true}, std::make_shared<Reservation>(budget));
  int resumed = 0;
  mailbox.on_resume([&] { ++resumed; });
  TokenId sent = 0;
  while (!mailbox.is_paused()) ASSERT_TRUE(mailbox.put({0, 0, {.token_ids = {sent++}}}));

  int pieces = 0;
  for (TokenId taken = 0; taken < sent; ++pieces) {
    for (const Event& event : mailbox.take().events)
      EXPECT_EQ(event.added.token_ids.at(0), taken++);
  }
  EXPECT_GT(pieces, 2);
  EXPECT_EQ(resumed, 1);
  EXPECT_FALSE(mailbox.is_paused());
}

TEST(Mailbox, FailsAReplyThatOutgrowsTheBudget) {
  MemoryBudget budget(1 << 16);
  Mailbox mailbox({1, 1, false}, std::make_shared<Reservation>(budget));
  bool woke = false;
  mailbox.on_ready([&] { woke = true; });
  while (mailbox.put({0, 0, {.text = "word", .token_ids = {1}}})) ASSERT_FALSE(woke);
  EXPECT_TRUE(woke);
  EXPECT_EQ(status_of_call([&] { mailbox.take(); }), 413);
}

}  // namespace
}  // namespace chaski::server
