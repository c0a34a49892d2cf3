// Messages with one key go to one member, in order.

#include <map>
#include <memory>
#include <set>

#include "core/base/text.h"
#include "tests/nats/peer.h"
#include "tests/queues/farm.h"

namespace xrcbus::test {
namespace {

// The subjects of one key lie on several shards.
class Keys : public Farm {
 protected:
  Keys() : Farm({"--shards", "4", "--shard-tokens", "2"}) {}

  void Send(size_t source, size_t key, size_t number = 0) {
    ASSERT_OK(source_.Publish("job." + std::to_string(source), std::to_string(number),
                              {.key = std::to_string(key)}));
  }
  void AddWorker(const std::function<void(size_t worker, const Message&)>& work) {
    const size_t index = workers_.size();
    workers_.push_back(std::make_unique<Worker>(
        broker_, [=](const Message& job) { work(index, job); }, SubscribeOptions(), "job.*"));
  }

  std::vector<std::unique_ptr<Worker>> workers_;
};

TEST_F(Keys, BringEachEventsFragmentsToOneMemberAndFewMoveWhenOneJoins) {
  constexpr size_t kEvents = 2000;
  Shared<std::multimap<std::string, size_t>> takers;
  const auto note = [&](size_t worker, const Message& job) {
    takers.With([&](auto& all) { all.emplace(job.key(), worker); });
  };
  const auto round = [&] {
    for (size_t source = 0; source < 4; ++source) {
      for (size_t event = 0; event < kEvents; ++event) Send(source, event);
    }
    EXPECT_TRUE(Eventually([&] { return takers.size() == 4 * kEvents; }));
    std::map<std::string, size_t> owners;
    for (const auto& [key, worker] : takers.With([](auto& all) { return std::exchange(all, {}); }))
      EXPECT_EQ(owners.emplace(key, worker).first->second, worker) << key;
    // A member may report its last jobs a little after it has done them.
    for (const auto& worker : workers_) EXPECT_TRUE(worker->client.Stats(kLong).ok());
    return owners;
  };
  for (int i = 0; i < 3; ++i) AddWorker(note);
  const auto before = round();
  AddWorker(note);
  std::map<size_t, size_t> shares;
  for (const auto& [key, worker] : round()) {
    EXPECT_TRUE(worker == before.at(key) || worker == 3) << key;
    ++shares[worker];
  }
  for (size_t worker = 0; worker < 4; ++worker)
    EXPECT_NEAR(shares[worker], kEvents / 4.0, kEvents / 10.0);
  workers_.clear();
}

TEST_F(Keys, StayWithAMemberThatHoldsOneOfTheirJobs) {
  Shared<std::vector<std::pair<size_t, HeldMessage>>> held;
  const auto hold = [&](size_t worker, const Message& job) {
    held.With([&](auto& all) { all.emplace_back(worker, job.Hold()); });
  };
  AddWorker(hold);
  for (size_t key = 0; key < 100; ++key) Send(0, key);
  ASSERT_TRUE(Eventually([&] { return held.size() == 100; }));
  AddWorker(hold);
  for (size_t source = 1; source < 4; ++source) {
    for (size_t key = 0; key < 100; ++key) Send(source, key);
  }
  ASSERT_TRUE(Eventually([&] { return held.size() == 400; }));
  held.With([](const auto& all) {
    for (const auto& [worker, job] : all) ASSERT_EQ(worker, 0);
  });
  workers_.clear();
}

TEST_F(Keys, KeepTheirOrderThoughHandlersThrow) {
  constexpr size_t kEach = 200;
  Shared<std::map<std::string, size_t>> next;
  std::atomic<size_t> done = 0;
  const auto work = [&](size_t /*worker*/, const Message& job) {
    if (NumberOf(job) % 70 == 50 && !job.redelivered()) throw std::runtime_error("once");
    next.With([&](auto& all) { EXPECT_EQ(NumberOf(job), all[job.key()]++); });
    ++done;
  };
  for (int i = 0; i < 2; ++i) AddWorker(work);
  for (size_t number = 0; number < kEach; ++number) {
    for (size_t key = 0; key < 10; ++key) Send(0, key, number);
  }
  EXPECT_TRUE(Eventually([&] { return done == 10 * kEach; }));
  workers_.clear();
}

// The parameter is the number of shards. By default a subject's first token chooses its shard.
class KeyOrder : public Farm, public testing::WithParamInterface<std::string> {
 protected:
  KeyOrder() : Farm({"--nats-listen", "127.0.0.1:0", "--shards", GetParam()}) {}

  // With one shard, they have no token in common.
  static std::string SubjectOf(size_t source) {
    return GetParam() == "1" ? core::Cat("source", source) : core::Cat("daq.", source);
  }

  Peer ConnectNats() {
    const std::string line = broker_.process().WaitForErr("serving NATS at ").value();
    return Peer::Connect(std::stoi(line.substr(line.rfind(':') + 1)), R"("headers":true)");
  }
};

INSTANTIATE_TEST_SUITE_P(Shards, KeyOrder, testing::Values("1", "4"));

TEST_P(KeyOrder, HoldsOverSubjectsAndPublishersAlsoWithNatsMembers) {
  constexpr size_t kKeys = 60;
  constexpr size_t kEach = 12;
  std::map<std::string, std::pair<int, size_t>> owner_and_next;
  std::map<int, size_t> shares;
  size_t done = 0;
  const auto note = [&](int member, const std::string& key, size_t number) {
    auto& [owner, next] = owner_and_next.try_emplace(key, member, 0).first->second;
    EXPECT_EQ(owner, member) << key;
    EXPECT_EQ(number, next++) << key;
    ++shares[member];
    ++done;
  };
  Client sdk = Connect();
  Must(sdk.Subscribe(">", [&](const Message& job) { note(2, job.key(), NumberOf(job)); },
                     {.queue = "workers"}));
  Peer members[] = {ConnectNats(), ConnectNats()};
  for (Peer& member : members) member.Exchange("SUB > workers 1\r\n");

  Peer nats_source = ConnectNats();
  for (size_t number = 0; number < kEach; ++number) {
    const std::string subject = SubjectOf(number % 5);
    const std::string payload = core::Cat(number);
    for (size_t key = 0; key < kKeys; ++key) {
      const std::string headers = core::Cat("NATS/1.0\r\nXrcbus-Key: ", key, "\r\n\r\n");
      if (number % 3 == 2) {
        nats_source.Send(core::Cat("HPUB ", subject, " ", headers.size(), " ",
                                   headers.size() + payload.size(), "\r\n", headers, payload,
                                   "\r\n"));
      } else {
        ASSERT_OK(source_.Publish(subject, payload, {.key = core::Cat(key)}));
      }
    }
    nats_source.Exchange();
    ASSERT_OK(source_.Flush(kLong));
  }
  ASSERT_TRUE(Eventually([&] {
    sdk.Poll(absl::Milliseconds(1));
    for (const int member : {0, 1}) {
      for (const std::string& job : members[member].Exchange()) {
        const size_t key = job.find("Key: ") + 5;
        note(member, job.substr(key, job.find('\r', key) - key),
             std::stoul(job.substr(job.rfind('\n') + 1)));
      }
    }
    return done == kKeys * kEach;
  }));
  EXPECT_EQ(shares.size(), 3);
}

}  // namespace
}  // namespace xrcbus::test
