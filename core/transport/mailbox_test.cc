#include "core/transport/mailbox.h"

#include <gtest/gtest.h>

#include <string>

namespace xrcbus::core {
namespace {

TEST(Mailbox, RefusesTheConnectionThatFloodsItAndNoOther) {
  const std::shared_ptr<MemoryPool> pool = ConnectionMemory::MakePool();
  Mailbox mailbox;
  mailbox.CountIn(pool);
  const std::string frame(1000, 'x');
  size_t taken = 0;
  while (mailbox.PostFromClient(1, frame).ok()) ASSERT_LT(taken += frame.size(), pool->share());
  EXPECT_GT(taken, ConnectionMemory::kWithinCredit);
  EXPECT_GT(pool->used(), taken);
  EXPECT_TRUE(mailbox.PostFromClient(2, frame).ok());

  const auto drain = [&] { mailbox.Drain([](MailKind, uint64_t, std::string_view) {}); };
  drain();
  EXPECT_TRUE(mailbox.PostFromClient(1, frame).ok());
  for (int turn = 0; turn < 100; ++turn) {
    mailbox.Wake();
    drain();
  }
  EXPECT_LT(pool->used(), ConnectionMemory::kWithinCredit);
}

}  // namespace
}  // namespace xrcbus::core
