#include "broker/common/reply_rights.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "proto/expiry.h"

namespace xrcbus::broker {
namespace {

const User kAnn = {.name = "ann", .token = "a", .publish = {"ask.*", "ann.>"}};
const User kBob = {.name = "bob", .token = "b", .publish = {"ask.*", "bob.>"}};
const User kService = {
    .name = "service", .token = "s", .publish = {"helper"}, .subscribe = {"ask.price"}};
const User kHelper = {.name = "helper", .token = "h", .subscribe = {"helper"}};

bool Denied(const absl::Status& status) { return absl::IsPermissionDenied(status); }

struct Rights : ReplyRights {
  explicit Rights(size_t budget = 1 << 20) : ReplyRights({}, budget) {
    SetUsers({kAnn, kBob, kService, kHelper});
  }
};

TEST(ReplyRights, AMessageWithNoSealIsForTheInboxsEarliestSubscriber) {
  Rights rights;
  ReplyRights::Claim anns = rights.ClaimInbox(kAnn, "_INBOX.a.*");
  ReplyRights::Claim bobs = rights.ClaimInbox(kBob, "_INBOX.a.1");
  for (const char* pattern : {">", "_INBOX.>", "_INBOX.*.1", "*.a.1", "_INBOX"})
    EXPECT_EQ(rights.ClaimInbox(kBob, pattern), nullptr) << pattern;
  EXPECT_EQ(rights.ReaderOf("_INBOX.a.1"), kAnn.tag());
  anns.reset();
  EXPECT_EQ(rights.ReaderOf("_INBOX.a.1"), kBob.tag());
  bobs.reset();
  EXPECT_EQ(rights.ReaderOf("_INBOX.a.1"), Access::Anyone()->tag());
}

TEST(ReplyRights, ASealNeedsNoMemoryOfItsRequest) {
  for (const User& requester : {kAnn, *Access::Anyone()}) {
    const std::string sealed = Rights().Seal(requester, "_INBOX.a.1");
    Rights restarted;
    const ReplyRights::Claim bobs = restarted.ClaimInbox(kBob, "_INBOX.a.>");
    EXPECT_EQ(restarted.ReaderOf(sealed), requester.tag());
    EXPECT_EQ(restarted.Check(kService, sealed, ""), absl::OkStatus());
    EXPECT_EQ(restarted.Check(kService, "helper", sealed), absl::OkStatus());
    EXPECT_EQ(ReadSeal(sealed)->reply, "_INBOX.a.1");
  }
}

TEST(ReplyRights, ASealIsGoodForOneRequestOfOneUser) {
  Rights rights;
  const std::string anns = rights.Seal(kAnn, "_INBOX.a.1");
  const std::string bobs = rights.Seal(kBob, "_INBOX.a.1");
  const size_t mac = anns.find('~') + 9;
  for (const std::string& wrong :
       {"_INBOX.a.2" + anns.substr(anns.rfind('.')), anns.substr(0, mac) + bobs.substr(mac)}) {
    EXPECT_TRUE(Denied(rights.Check(kService, wrong, ""))) << wrong;
    EXPECT_THAT(std::string(rights.Check(kBob, "ask.price", wrong).message()),
                testing::StartsWith(kForbiddenReply));
  }
  EXPECT_TRUE(Denied(rights.Check(kService, "_INBOX.a.1", "")));
}

TEST(ReplyRights, ASealLastsAsLongAsItsToken) {
  Rights rights;
  const std::string anns = rights.Seal(kAnn, "_INBOX.a.1");
  const std::string uplinks = rights.Seal(*Access::Anyone(), "_INBOX.far.1");
  rights.SetUsers({{.name = "ann", .token = "new", .second_token = "a"}});
  EXPECT_TRUE(rights.Check(kService, anns, "").ok());
  rights.SetUsers({{.name = "ann", .token = "new"}});
  EXPECT_TRUE(Denied(rights.Check(kService, anns, "")));
  EXPECT_TRUE(rights.Check(kService, uplinks, "").ok());
}

TEST(ReplyRights, ASealKeepsTheExpiryAndFitsASubject) {
  Rights rights;
  std::string reply = "_INBOX.a.1" + proto::ExpirySuffix(7, 1000);
  reply.insert(7, kLongestUnsealed - reply.size(), 'a');
  ASSERT_TRUE(rights.Check(kAnn, "ask.price", reply).ok());
  const std::string sealed = rights.Seal(kAnn, reply);
  EXPECT_TRUE(core::IsReply(sealed));
  EXPECT_EQ(ReadSeal(sealed)->reply, reply);
  EXPECT_TRUE(proto::HasExpired(sealed, 7, 1001));
  EXPECT_FALSE(proto::HasExpired(sealed, 7, 999));
  EXPECT_TRUE(Denied(rights.Check(kAnn, "ask.price", reply + "x")));
}

TEST(ReplyRights, AResponderAnswersElsewhereOnlyWhatItCouldHaveBeenSent) {
  Rights rights;
  rights.Remember(kAnn.tag(), "ask.price", "ann.1");
  rights.Remember(kAnn.tag(), "ask.other", "ann.2");
  EXPECT_TRUE(rights.Check(kService, "ann.1", "").ok());
  for (const char* subject : {"ann.2", "ann.3"})
    EXPECT_TRUE(Denied(rights.Check(kService, subject, ""))) << subject;
  EXPECT_TRUE(Denied(rights.Check(kBob, "ann.1", "")));
  EXPECT_TRUE(Denied(rights.Check(kBob, "ask.price", "ann.1")));
  // A service passes the request on.
  ASSERT_TRUE(rights.Check(kService, "helper", "ann.1").ok());
  rights.Remember(kService.tag(), "helper", "ann.1");
  EXPECT_TRUE(rights.Check(kHelper, "ann.1", "").ok());
}

TEST(ReplyRights, ARequestKeepsNoRightThatAReloadHasTaken) {
  Rights rights;
  rights.Remember(kAnn.tag(), "ask.price", "ann.answers");
  rights.SetUsers({{.name = "ann", .token = "a", .publish = {"ask.*"}}, kService});
  EXPECT_TRUE(Denied(rights.Check(kService, "ann.answers", "")));
}

TEST(ReplyRights, AFloodForgetsOnlyItsOwnUsersRequests) {
  Rights rights(/*budget=*/20'000);
  rights.Remember(kAnn.tag(), "ask.price", "ann.1");
  for (int i = 0; i < 1000; ++i)
    rights.Remember(kBob.tag(), "ask.price", "bob." + std::to_string(i));
  EXPECT_TRUE(rights.Check(kService, "ann.1", "").ok());
  EXPECT_TRUE(rights.Check(kService, "bob.999", "").ok());
  EXPECT_TRUE(Denied(rights.Check(kService, "bob.0", "")));
}

}  // namespace
}  // namespace xrcbus::broker
