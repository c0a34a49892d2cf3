// What the dispatcher makes of the frames in a session's inbox.

#include "client/dispatcher.h"

#include <gtest/gtest.h>

#include "client/session_test_rig.h"

namespace xrcbus::client {
namespace {

using DispatcherTest = SessionTest;

TEST_F(DispatcherTest, APayloadOverTheLimitIsMalformed_AlsoBehindOthersInItsFrame) {
  terms_.welcome.set_max_payload(10);
  Connect(false);
  const Subscriptions::Pointer subscription = Subscribe();
  std::vector<size_t> sizes;
  subscription->handler = [&](const Message& message) {
    sizes.push_back(message.payload().size());
  };
  Confirm(*subscription);
  std::string frame;
  for (const size_t size : {1, 10, 11, 2}) {
    const std::string payload(size, 'x');
    const proto::MessageParts message = {.subject = "a", .payload = payload};
    const size_t at = frame.size();
    frame.resize(at + message.size());
    message.Encode(&frame[at]);
    proto::Readdress(&frame[at], subscription->id, 0, at + 1);
  }
  wire_->Arrive({}, frame);
  session_.Progress(Next::kOther);

  Waiter waiter(session_, {});
  const std::lock_guard lock(waiter);
  Dispatcher(session_, waiter).Run();
  EXPECT_EQ(sizes, (std::vector<size_t>{1, 10}));
  EXPECT_EQ(session_.status().code(), absl::StatusCode::kDataLoss);
}

}  // namespace
}  // namespace xrcbus::client
