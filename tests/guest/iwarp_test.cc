// The product on siw, the kernel's software iWARP. There a send that finds no receive posted ends
// the connection, so these tests also look for reconnects that would hide one.

#include <gmock/gmock.h>

#include <algorithm>
#include <csignal>
#include <memory>
#include <string>
#include <vector>

#include "tests/guest/cable.h"
#include "xrcbus/client.h"

namespace xrcbus::test {
namespace {

using testing::HasSubstr;

constexpr char kAddress[] = "198.51.100.1";

class Iwarp : public CableTest {
 protected:
  static Arguments Listening(Arguments more = {}) {
    more.insert(more.end(), {"--listen", HostPort(kAddress, 0)});
    return more;
  }
};

TEST_F(Iwarp, RealFilesArrive) {
  const BrokerProcess broker(Listening({"--shards", "2"}));
  ExpectToArrive(ReadFile("/bin/bash"), 0, broker, kAddress);
  const Json stats = broker.Stats();
  EXPECT_EQ(stats["payloads_fetched"].integer(), 0) << "over iWARP, large messages go in frames";
  EXPECT_EQ(stats["payloads_served"].integer(), 0);
  const std::string text = ReadFile("/usr/include/infiniband/verbs.h");
  const auto subscriber = broker.Subscribe(
      {"text", "--format", "raw", "--count", std::to_string(std::ranges::count(text, '\n'))});
  const Outcome published = broker.Run({"pub", "text", "--verbatim"}, {.input = text});
  EXPECT_EQ(published.status, 0) << published;
  EXPECT_EQ(subscriber->Wait(), 0) << *subscriber;
  EXPECT_TRUE(subscriber->out() == text);
}

TEST_F(Iwarp, DoctorPasses) {
  const Outcome doctor = BrokerProcess(Listening()).Run({"doctor"});
  EXPECT_EQ(doctor.status, 0) << doctor;
  EXPECT_THAT(doctor.out, HasSubstr("iwarp0 port 1: active, iWARP"));
  EXPECT_THAT(doctor.out, HasSubstr("through iwarp0"));
  EXPECT_THAT(doctor.out, HasSubstr("a full frame went there and back"));
}

TEST_F(Iwarp, AClientSaysThatNoBrokerIsThereAndComesBackToANewOne) {
  BrokerProcess broker(Listening());
  const auto subscriber = broker.Subscribe({"a", "--count", "1", "--format", "raw"});
  ASSERT_EQ(broker.process().Terminate(), 0);
  EXPECT_THAT(broker.Run({"pub", "a", "lost"}).err, HasSubstr("no broker is listening there"));

  broker.Restart();
  ASSERT_TRUE(subscriber->WaitForErr("reconnected")) << *subscriber;
  ASSERT_TRUE(Eventually([&] {
    return broker.Run({"pub", "a", "again"}).status == 0 && !subscriber->running();
  })) << *subscriber;
  EXPECT_EQ(subscriber->out(), "again\n");
}

// Together the publishers have credit for more frames than the shard has buffers.
TEST_F(Iwarp, PublishersDoNotOverrunABrokerThatIsHeldUp) {
  BrokerProcess broker(Listening({"--receive-buffers", "4", "--heartbeat-timeout", "10m"}));
  const std::string payload(200'000, 'x');
  constexpr int kPublishers = 3;
  std::vector<Client> clients;
  clients.reserve(kPublishers);
  for (int i = 0; i < kPublishers; ++i) {
    clients.push_back(Client::Connect(broker.address(), {.transports = Transports::kRcOnly,
                                                         .connect_timeout = absl::Minutes(2),
                                                         .reconnect_timeout = absl::ZeroDuration()})
                          .value());
  }
  broker.process().Signal(SIGSTOP);
  for (Client& client : clients) {
    // It sends what it has credit for, and after the timeout keeps a copy of the rest.
    EXPECT_EQ(client.Publish("a", payload, {.timeout = absl::Milliseconds(200)}), absl::OkStatus());
    EXPECT_EQ(client.Flush(absl::Milliseconds(200)).code(), absl::StatusCode::kDeadlineExceeded);
  }
  broker.process().Signal(SIGCONT);
  for (Client& client : clients) EXPECT_EQ(client.Flush(absl::Minutes(2)), absl::OkStatus());
}

// Control frames need no credit, and a client sends all its subscriptions to a new broker at once.
TEST_F(Iwarp, ABurstOfControlFramesOverrunsNeitherEnd) {
  BrokerProcess broker(Listening({"--receive-buffers", "4"}));
  int disconnects = 0;
  ClientOptions options = {.transports = Transports::kRcOnly, .connect_timeout = absl::Minutes(2)};
  options.on_event = [&](const Event& event) {
    if (event.kind == Event::Kind::kDisconnected) ++disconnects;
  };
  Client client = Client::Connect(broker.address(), options).value();
  constexpr int kSubscriptions = 200;
  const auto subject = [](int i) { return std::string(1000, 'a') + std::to_string(i); };
  bool received = false;
  std::vector<Subscription> subscriptions;
  subscriptions.reserve(kSubscriptions);
  for (int i = 1; i <= kSubscriptions; ++i) {
    subscriptions.push_back(
        client.Subscribe(subject(i), [&](const Message&) { received = true; }).value());
  }
  broker.Restart();
  EXPECT_TRUE(Eventually([&] {
    client.TryPublish(subject(kSubscriptions), "").IgnoreError();
    client.Poll(absl::Milliseconds(50));
    return received || disconnects > 1;
  }));
  EXPECT_EQ(disconnects, 1);
}

}  // namespace
}  // namespace xrcbus::test
