// A request ends when its broker has lost it, and waits on while it may still be answered.

#include <csignal>
#include <optional>

#include "tests/queues/farm.h"

namespace xrcbus::test {
namespace {

class Requests : public Farm {
 protected:
  using Farm::Farm;

  // Returns once the responder has the request, which it has yet to answer.
  void Ask() {
    Must(responder_.Subscribe("ask", [this](const Message& request) { reply_ = request.reply(); }));
    Must(source_.RequestAsync(
        "ask", "", absl::InfiniteDuration(),
        [this](const absl::StatusOr<Reply>& answer) { end_ = answer.status(); }));
    Must(source_.Flush(kLong));
    ASSERT_EQ(responder_.Poll(kLong), 1);
  }
  void AnswerAfterTheRestart() {
    // Its own answer shows that its subscription for replies is back.
    ASSERT_TRUE(
        Eventually([&] { return absl::IsNotFound(source_.Request("no", "", kLong).status()); }));
    ASSERT_TRUE(Eventually([&] { return responder_.Stats(kLong).ok(); }));
    Must(responder_.Publish(reply_, "late"));
  }
  absl::Status End() {
    EXPECT_TRUE(Eventually([&] { return source_.Poll(absl::Milliseconds(5)), end_.has_value(); }));
    return end_.value_or(absl::UnknownError("it still waits"));
  }

  Client responder_ = Connect();
  std::string reply_;
  std::optional<absl::Status> end_;
};

TEST_F(Requests, OneThatDiedWithItsBrokerEndsWithTheCause) {
  Ask();
  broker_.Restart();
  const absl::Status end = End();
  EXPECT_TRUE(absl::IsUnavailable(end));
  EXPECT_THAT(end.ToString(), testing::HasSubstr("crashed"));
}

TEST_F(Requests, OneThatIsMadeWhileTheBrokerIsDownGoesToTheNext) {
  Ask();
  broker_.process().Signal(SIGKILL);
  broker_.process().Wait();
  ASSERT_TRUE(Eventually([&] { return !source_.info().connected; }));
  std::optional<absl::Status> second;
  Must(
      source_.RequestAsync("nobody", "", absl::InfiniteDuration(),
                           [&](const absl::StatusOr<Reply>& answer) { second = answer.status(); }));
  broker_.Restart();
  ASSERT_TRUE(Eventually([&] { return source_.Poll(absl::Milliseconds(5)), second.has_value(); }));
  EXPECT_TRUE(absl::IsNotFound(*second)) << *second;
}

TEST_F(Requests, OneIsAnsweredAcrossAPlannedRestart) {
  Ask();
  ASSERT_EQ(broker_.process().Terminate(), 0);
  broker_.Restart();
  AnswerAfterTheRestart();
  ASSERT_OK(End());
}

class StoredRequests : public Requests {
 protected:
  StoredRequests() : Requests({"--data-dir", TempPath("data")}) {}
};

TEST_F(StoredRequests, OneIsAnsweredAcrossACrash) {
  Ask();
  broker_.Restart();
  AnswerAfterTheRestart();
  ASSERT_OK(End());
}

}  // namespace
}  // namespace xrcbus::test
