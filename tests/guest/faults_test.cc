// A publisher and a subscriber on the far end of the cable, while the cable fails.
//
// The broker's resume window outlasts every fault here, so the promise is the strongest one: each
// message arrives once and in order, with no gap.

#include <optional>
#include <vector>

#include "tests/guest/cable.h"
#include "tests/support/broker_process.h"
#include "xrcbus/client.h"

namespace xrcbus::test {
namespace {

constexpr char kSpareAddress[] = "192.0.2.3";

// Takes an address from a device, and so its GID. The kernel keeps it on a port of the switch,
// because Soft-RoCE does not survive a send for which it finds no route (see tools/rdma-vm).
std::string Remove(const std::string& address, const std::string& link) {
  return "ip address add " + address + "/32 dev port0; ip address delete " + address + "/24 dev " +
         link;
}

class Faults : public CableTest {
 protected:
  // The broker listens on every address; the clients know it by those in `hosts`.
  void Start(const std::vector<std::string>& hosts = {kBrokerEnd}) {
    broker_.emplace(Arguments{"--listen", "0.0.0.0:0", "--resume-window", "600s",
                              "--handshake-timeout", "60s"});
    std::string servers;
    for (const std::string& host : hosts) {
      servers += (servers.empty() ? "" : ",") + HostPort(host, broker_->port());
    }
    for (std::optional<Client>* client : {&publisher_, &subscriber_}) {
      absl::StatusOr<Client> connected = Client::Connect(
          servers, {.bind = kClientEnd,
                    .transports = Transports::kXrcOrRc,  // TCP would miss the cable.
                    .connect_timeout = absl::Seconds(40),
                    .on_event = [this](const Event& event) { Hear(event); }});
      ASSERT_TRUE(connected.ok()) << connected.status();
      client->emplace(*std::move(connected));
    }
    const auto subscribed =
        subscriber_->Subscribe("numbers", [this](const Message& message) { Take(message); },
                               {.stall_timeout = absl::ZeroDuration()});
    ASSERT_TRUE(subscribed.ok()) << subscribed.status();
    PublishBatch();
    ExpectEverythingToArrive();
  }

  void TearDown() override {
    CableTest::TearDown();
    if (HasFailure() && broker_) ADD_FAILURE() << events_ << broker_->process();
  }

  void PublishBatch() {
    for (int i = 0; i < batch_; ++i) {
      const absl::Status status = publisher_->Publish("numbers", PayloadNumber(published_++),
                                                      {.timeout = absl::FromChrono(kPatience)});
      ASSERT_TRUE(status.ok()) << status;
    }
  }

  bool PollUntil(const std::function<bool()>& condition) {
    return Eventually([&] {
      publisher_->Poll(absl::ZeroDuration());
      while (subscriber_->Poll(absl::Milliseconds(10)) > 0) continue;
      return condition();
    });
  }

  void ExpectEverythingToArrive() {
    ASSERT_TRUE(PollUntil([&] { return received_ >= published_; }))
        << received_ << " of " << published_ << " arrived";
    const absl::Status flushed = publisher_->Flush(absl::FromChrono(kPatience));
    EXPECT_TRUE(flushed.ok()) << flushed;
  }

  // Publishes before, during and after an outage that lasts until both clients have noticed it.
  void ExpectToOutlive(const std::string& fault, const std::string& repair) {
    PublishBatch();
    Shell(fault);
    PublishBatch();
    ASSERT_TRUE(PollUntil([&] { return disconnects_ >= 2; }));
    PublishBatch();
    Shell(repair);
    ASSERT_TRUE(PollUntil([&] { return reconnects_ >= 2; }));
    PublishBatch();
    ExpectEverythingToArrive();
  }

  // Publishes until each direction has lost `packets`.
  void ExpectToOutliveLoss(const std::string& share, int packets) {
    const auto dropped = [](const std::string& link) {
      const std::string statistics = Shell("tc -s qdisc show dev " + link);
      return std::stoi(statistics.substr(statistics.find("dropped ") + 8));
    };
    Shell("for link in link0 link1; do tc qdisc add dev $link root netem loss " + share + "; done");
    const auto enough = [&] { return dropped("link0") >= packets && dropped("link1") >= packets; };
    for (int round = 0; round < 200 && !HasFailure() && !enough(); ++round) {
      for (int i = 0; i < 4; ++i) PublishBatch();
      ExpectEverythingToArrive();
    }
    EXPECT_TRUE(enough());
    Shell("for link in link0 link1; do tc qdisc delete dev $link root; done");
  }

  int batch_ = 100;
  size_t filler_ = 1000;
  int published_ = 0;
  int received_ = 0;
  int disconnects_ = 0;
  int reconnects_ = 0;
  std::string events_;
  std::optional<BrokerProcess> broker_;
  std::optional<Client> publisher_;
  std::optional<Client> subscriber_;

 private:
  std::string PayloadNumber(int number) const {
    return std::to_string(number) + std::string(filler_, static_cast<char>('a' + number % 26));
  }

  void Take(const Message& message) {
    ASSERT_TRUE(message.payload() == PayloadNumber(received_++))
        << "expected " << received_ - 1 << ", got " << message.payload().substr(0, 10);
  }

  void Hear(const Event& event) {
    events_ += event.detail + "\n";
    if (event.kind == Event::Kind::kDisconnected) {
      ++disconnects_;
    } else if (event.kind == Event::Kind::kReconnected) {
      ++reconnects_;
    } else {
      EXPECT_EQ(event.kind, Event::Kind::kFallback) << event.detail;
    }
  }
};

TEST_F(Faults, LinkFlapsUnderTraffic) {
  ASSERT_NO_FATAL_FAILURE(Start());
  PublishBatch();
  Shell("ip link set port1 down");
  PublishBatch();
  Shell("ip link set port1 up");
  PublishBatch();
  ExpectEverythingToArrive();
}

TEST_F(Faults, LinkStaysDownUntilTheHeartbeatsNotice) {
  ASSERT_NO_FATAL_FAILURE(Start());
  ExpectToOutlive("ip link set port0 down", "ip link set port0 up");
}

TEST_F(Faults, FivePercentOfPacketsAreLost) {
  ASSERT_NO_FATAL_FAILURE(Start());
  ExpectToOutliveLoss("5%", 10);
}

// A retransmission must not disturb the windows that are being bound behind it.
TEST_F(Faults, LostPacketsBreakNoConnectionThatMovesLargeMessages) {
  batch_ = 6;
  filler_ = 140'000;
  ASSERT_NO_FATAL_FAILURE(Start());
  int echoes = 0;  // So that one connection has both binds and READs, each way.
  const auto own = publisher_->Subscribe("numbers", [&](const Message&) { ++echoes; });
  ASSERT_TRUE(own.ok()) << own.status();
  ExpectToOutliveLoss("0.5%", 40);
  EXPECT_TRUE(PollUntil([&] { return echoes == published_ - batch_; }));
  EXPECT_EQ(disconnects_, 0);
}

TEST_F(Faults, ClientsAddressIsRemovedAndComesBackAtAnotherGidIndex) {
  ASSERT_NO_FATAL_FAILURE(Start());
  const std::string find_gid = "grep -l ffff:c000:0202 /sys/class/infiniband/rdma1/ports/1/gids/?";
  const std::string before = Shell(find_gid);
  // The address in between takes the slot that the clients' had.
  ExpectToOutlive(Remove(kClientEnd, "link1"),
                  "ip address add 192.0.2.9/32 dev link1; ip address add 192.0.2.2/24 dev link1;"
                  "ip address flush dev port0");
  EXPECT_NE(Shell(find_gid), before);
  Shell("ip address delete 192.0.2.9/32 dev link1");
}

TEST_F(Faults, BrokersSecondAddressTakesOver) {
  Shell("ip address add 192.0.2.3/24 dev link0");
  Shell("ip neighbour replace 192.0.2.3 lladdr 02:00:00:00:00:00 dev link1");
  ASSERT_NO_FATAL_FAILURE(Start({kSpareAddress, kBrokerEnd}));
  ASSERT_EQ(subscriber_->info().server, HostPort(kSpareAddress, broker_->port()));
  ExpectToOutlive(Remove(kSpareAddress, "link0"), "true");
  EXPECT_EQ(publisher_->info().server, HostPort(kBrokerEnd, broker_->port()));
  EXPECT_EQ(subscriber_->info().server, HostPort(kBrokerEnd, broker_->port()));
}

}  // namespace
}  // namespace xrcbus::test
