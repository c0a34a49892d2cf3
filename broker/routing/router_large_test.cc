// Large messages that come as descriptors, and are read from their publisher.

#include <gtest/gtest.h>

#include "broker/routing/router_test_rig.h"

namespace xrcbus::broker {
namespace {

constexpr uint32_t kFrames = 9;  // That each descriptor stands for.

// A publisher whose payloads are read when the test says so.
class Downloads : public Routing, private core::Link, private core::OneSided {
 protected:
  Downloads() {
    reader_.Subscribe({.id = 1, .pattern = "a"});
    session_.Resume(*this);
  }

  void Describe(char letter) {
    const std::string payload(core::kLeastExposed, letter);
    const proto::MessageParts message = {.subject = "a", .payload = payload};
    const proto::Descriptor descriptor = {.address = records_.size(), .frames = kFrames};
    const core::Blob& record = records_.emplace_back(std::make_shared<char[]>(message.size()));
    message.Encode(record.get());
    std::string body(reinterpret_cast<const char*>(&descriptor), sizeof descriptor);
    body.append(record.get(), message.head_size());
    rig_.router.OnFrame(
        session_, {{.flags = proto::kDescribes, .sequence = descriptor.address * kFrames}, body});
    rig_.Pass({});
  }

  void FinishRead() {
    std::exchange(reading_, nullptr)->state = core::Transfer::State::kDone;
    rig_.router.OnTransfer(session_);
    rig_.Pass({});
  }

  uint64_t acknowledged_ = 0;  // Messages.

 private:
  bool Send(const proto::FrameHeader& header, std::string_view, std::string_view) override {
    acknowledged_ = header.ack / kFrames;
    return true;
  }
  void Post() override {}
  std::shared_ptr<core::Transfer> Expose(const core::Blob&) override { return nullptr; }
  void Withdraw(std::shared_ptr<core::Transfer>) override {}
  std::shared_ptr<core::Transfer> Fetch(const proto::Described& described) override {
    reading_ = std::make_shared<core::Transfer>();
    reading_->record = records_.at(described.descriptor.address);
    return reading_;
  }

  std::vector<core::Blob> records_;
  std::shared_ptr<core::Transfer> reading_;
  Session& session_ = rig_.router.Attach({.id = 100, .user = Access::Anyone()},
                                         {.credit = this, .one_sided = this});
};

TEST_F(Downloads, AreAcknowledgedTogetherWhileThreeMoreWait_AndThenEachAtOnce) {
  for (const char letter : std::string("uvwxyz")) Describe(letter);
  std::vector<uint64_t> seen;
  for (size_t read = 0; read < 6; ++read) {
    EXPECT_EQ(reader_.waiting(1), read);
    FinishRead();
    seen.push_back(acknowledged_);
  }
  EXPECT_EQ(seen, (std::vector<uint64_t>{0, 0, 0, 4, 5, 6}));
  std::string letters;
  for (const std::string& event : reader_.Handle(1)) letters += event.back();
  EXPECT_EQ(letters, "uvwxyz");
}

TEST_F(Downloads, AnAcknowledgementThatWasPutOffDoesNotWaitForASlowRead) {
  for (const char letter : std::string("wxyz")) Describe(letter);
  FinishRead();
  EXPECT_EQ(acknowledged_, 0);
  rig_.Pass(std::chrono::milliseconds(10));
  EXPECT_EQ(acknowledged_, 1);
}

}  // namespace
}  // namespace xrcbus::broker
