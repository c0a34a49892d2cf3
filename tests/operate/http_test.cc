// What --http-listen serves.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <list>
#include <string>

#include "tests/operate/tcp_client.h"
#include "tests/support/broker_process.h"

namespace xrcbus::test {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

Arguments WithHttp(Arguments flags = {}) {
  flags.insert(flags.end(), {"--http-listen", "127.0.0.1:0"});
  return flags;
}

// The value of the series with exactly this name and these labels, or -1.
double Sample(const std::string& metrics, const std::string& series) {
  const size_t at = metrics.find("\nxrcbus_" + series + " ");
  return at == std::string::npos ? -1 : std::stod(metrics.substr(at + series.size() + 9, 30));
}

TEST(HttpTest, MetricsAndStatsFollowTheTraffic) {
  BrokerProcess broker(WithHttp());
  const auto xrc = broker.Subscribe({"a", "--name", "fast"});
  const auto rc = broker.Subscribe({"a", "--transports", "rc"});
  ASSERT_EQ(broker.Run({"pub", "a"}, {.input = "one\ntwo\nend\n"}).status, 0);
  ASSERT_TRUE(xrc->WaitForOut("end") && rc->WaitForOut("end"));

  HttpResponse metrics;
  ASSERT_TRUE(Eventually([&] {
    metrics = Get(broker, "/metrics");
    return Sample(metrics.body, "queue_pairs{type=\"rc\"}") == 2;
  })) << metrics.body;
  EXPECT_THAT(metrics.head, HasSubstr("Content-Type: text/plain; version=0.0.4"));
  EXPECT_EQ(Sample(metrics.body, "published_messages_total"), 3);
  EXPECT_EQ(Sample(metrics.body, "published_bytes_total"), 9);
  EXPECT_EQ(Sample(metrics.body, "delivered_messages_total"), 6);
  EXPECT_EQ(Sample(metrics.body, "gaps_total"), 0);
  EXPECT_EQ(Sample(metrics.body, "channel_repairs_total"), 0);
  EXPECT_EQ(Sample(metrics.body, "queue_pairs{type=\"xrc_send\"}"), 1);
  EXPECT_EQ(Sample(metrics.body, "fallbacks_total{reason=\"client\"}"), 1);
  EXPECT_GT(Sample(metrics.body, "registered_bytes"), 0);
  EXPECT_THAT(metrics.body, ContainsRegex("client_delivered_messages_total[^\n]*fast[^\n]* 3\n"));

  const HttpResponse stats = Get(broker, "/stats");
  EXPECT_THAT(stats.head, HasSubstr("Content-Type: application/json"));
  EXPECT_EQ(Json::Parse(stats.body)["clients"].named("fast")["delivered"].integer(), 3);
}

TEST(HttpTest, HealthFailsWhileDraining) {
  BrokerProcess broker(WithHttp({"--drain-timeout", "10m", "--heartbeat-timeout", "10m"}));
  EXPECT_EQ(Get(broker, "/healthz").body, "ok\n");
  const auto subscriber = broker.Subscribe({"a"});
  subscriber->Signal(SIGSTOP);
  ASSERT_EQ(broker.Run({"pub", "a", "--file", TempFile("big", std::string(1 << 20, 'x'))}).status,
            0);
  broker.process().Signal(SIGTERM);
  EXPECT_TRUE(Eventually([&] { return Get(broker, "/healthz").status == 503; }));
  subscriber->Signal(SIGCONT);
  EXPECT_EQ(broker.process().Wait(), 0);
}

TEST(HttpTest, WithUsersOnlyHealthIsOpen) {
  BrokerProcess broker(WithHttp({"--config", TempFile("users.toml", R"(users = [
    {name = "watcher", token = "w", stats = true}, {name = "feed", token = "f", publish = ">"}])")}));
  EXPECT_EQ(Get(broker, "/healthz").status, 200);
  for (const char* page : {"/metrics", "/stats"}) {
    for (const auto& [token, status] : {std::pair{"", 401}, {"x", 401}, {"f", 403}, {"w", 200}}) {
      const HttpResponse response = Get(broker, page, token);
      EXPECT_EQ(response.status, status) << page << " " << token;
      EXPECT_EQ(response.body.find("published") != std::string::npos, status == 200);
    }
  }
}

TEST(HttpTest, BadRequestsAreAnsweredAndIdlePeersHoldUpNobody) {
  BrokerProcess broker(WithHttp());
  std::list<TcpClient> idle;
  for (int i = 0; i < 100; ++i) idle.emplace_back(ServedAt(broker, "HTTP")).Send("GET /sta");

  EXPECT_EQ(Get(broker, "/nothing").status, 404);
  EXPECT_EQ(Exchange(broker, "POST /stats HTTP/1.1\r\nContent-Length: 99\r\n\r\n").status, 405);
  EXPECT_EQ(Exchange(broker, "\xff\x01 nonsense\r\n\r\n").status, 400);
  const HttpResponse too_long = Get(broker, "/" + std::string(50000, 'a'));
  EXPECT_EQ(too_long.status, 431);
  EXPECT_THAT(too_long.body, HasSubstr("16384 bytes"));
  EXPECT_EQ(Exchange(broker, "GET /healthz HTTP/1.1\r\nRange: bytes=0-,0-\r\n\r\n").body, "ok\n");
  const HttpResponse head = Exchange(broker, "HEAD /healthz?probe HTTP/1.0\r\n\r\n");
  EXPECT_EQ(head.status, 200);
  EXPECT_EQ(head.body, "");
}

TEST(HttpTest, HeadGivesTheLengthOfWhatGetWould_AndARefusalSaysWhatToDo) {
  BrokerProcess broker(WithHttp({"--config", TempFile("one.toml", R"(users = [
      {name = "ops", token = "100%41-of-a-long-enough-token", stats = true}])")}));
  const auto raw = [&](const std::string& request) {
    TcpClient client(ServedAt(broker, "HTTP"));
    client.Send(request + " HTTP/1.1\r\n\r\n");
    return client.ReadToEnd();
  };
  EXPECT_THAT(raw("HEAD /healthz"),
              AllOf(HasSubstr("\r\nContent-Length: 3\r\n"), HasSubstr("nosniff\r\n")));
  EXPECT_EQ(raw("HEAD /healthz") + "ok\n", raw("GET /healthz"));
  EXPECT_THAT(raw("DELETE /stats"), HasSubstr("\r\nAllow: GET, HEAD\r\n"));
  EXPECT_THAT(raw("GET /stats"), HasSubstr("\r\nWWW-Authenticate: Bearer\r\n"));
  EXPECT_EQ(Get(broker, "/stats", "100%41-of-a-long-enough-token").status, 200);
}

TEST(HttpTest, WorksBeyondTheDescriptorsThatSelectCanWatch) {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::min<rlim_t>(limit.rlim_max, 4096);
  setrlimit(RLIMIT_NOFILE, &limit);
  BrokerProcess broker(WithHttp({"--nats-listen", "127.0.0.1:0"}));
  const std::string nats = ServedAt(broker, "NATS");
  std::list<TcpClient> clients;
  for (int i = 0; i < FD_SETSIZE; ++i) {
    clients.emplace_back(nats).Send("CONNECT {\"verbose\":false}\r\nPING\r\n");
    ASSERT_TRUE(clients.back().ReadLine());
    ASSERT_EQ(clients.back().ReadLine(), "PONG");
  }
  EXPECT_EQ(Sample(Get(broker, "/metrics").body, "clients{transport=\"nats\"}"), FD_SETSIZE);
}

TEST(HostileNameTest, StaysTextInMetricsJsonTheLogAndTheTerminal) {
  BrokerProcess broker(WithHttp({"--log-level", "debug"}));
  const std::string name = "x\"} 1\nforged 1\r\x1b[2J\\{}%n\xc2\x9b";
  const auto subscriber = broker.Subscribe({"a", "--name", name + "\xff"});

  const std::string json = Get(broker, "/stats").body;
  EXPECT_EQ(Json::Parse(json)["clients"].items().at(0)["name"].text(), name + "\ufffd");
  for (const std::string& text : {json, Get(broker, "/metrics").body, broker.process().err(),
                                  broker.Run({"stats"}).out, broker.Run({"stats", "--json"}).out}) {
    EXPECT_THAT(text, AllOf(HasSubstr("forged"), Not(HasSubstr("\nforged"))));
    EXPECT_EQ(text.find_first_of("\r\x1b\x9b\xff"), std::string::npos) << text;
  }
}

}  // namespace
}  // namespace xrcbus::test
