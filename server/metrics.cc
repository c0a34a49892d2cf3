#include "server/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "core/base/text.h"
#include "core/base/version.h"

namespace xrcbus::server {
namespace {

using broker::ClientStats;
using broker::Stats;
using broker::Traffic;
using Labels = std::vector<prometheus::ClientMetric::Label>;
using Counts = std::map<std::string, uint64_t>;

template <typename Owner>
struct Metric {
  std::string_view name;  // One that ends in _total is a counter.
  uint64_t Owner::* value;
  std::string_view help;
};

constexpr Metric<Traffic> kTrafficMetrics[] = {
    {"published_messages_total", &Traffic::published, "Messages accepted from publishers."},
    {"published_bytes_total", &Traffic::published_bytes, "Payload bytes accepted."},
    {"delivered_messages_total", &Traffic::delivered, "Messages handed to subscriptions."},
    {"lost_messages_total", &Traffic::lost, "Messages that subscriptions were told they missed."},
    {"gaps_total", &Traffic::gaps, "Gaps reported to subscriptions."},
    {"credit_stalls_total", &Traffic::credit_stalls, "Times that a publisher had to wait."},
    {"pending_bytes", &Traffic::pending_bytes, "Bytes delivered and not yet handled."},
    {"slow_subscriptions", &Traffic::slow_subscriptions, "Subscriptions at their pending limit."},
};

constexpr Metric<Stats> kBrokerMetrics[] = {
    {"shards", &Stats::shards, "Routing threads."},
    {"resumable_sessions", &Stats::resumable_sessions, "Sessions whose client is away."},
    {"handshakes", &Stats::handshakes, "Connections that have not finished their handshake."},
    {"refused_connections_total", &Stats::refused_connections, "Connections refused."},
    {"protocol_errors_total", &Stats::protocol_errors, "Connections ended for bad input."},
    {"registered_bytes", &Stats::registered_bytes, "Memory registered with RDMA devices."},
    {"channel_repairs_total", &Stats::channel_repairs, "Repairs of XRC host channels."},
    {"payloads_fetched_total", &Stats::payloads_fetched, "Payloads read from publishers' memory."},
    {"payloads_served_total", &Stats::payloads_served, "Payloads that subscribers have read."},
    {"redelivered_messages_total", &Stats::redelivered, "Jobs that were delivered again."},
    {"dead_letters_total", &Stats::dead_letters, "Jobs that failed too often, and were given up."},
    {"expired_requests_total", &Stats::expired_requests,
     "Requests that timed out in a queue group."},
    {"retained_bytes", &Stats::retained_bytes, "Memory that holds messages for replay."},
    {"backlog_bytes", &Stats::backlog_bytes, "Memory that holds messages for subscribers."},
    {"spool_used_bytes", &Stats::spool_bytes, "Disk that holds messages for those behind."},
    {"spool_limit_bytes", &Stats::spool_limit, "The size of the spool."},
    {"subjects", &Stats::subjects, "Subjects in the cache of last values and matches."},
    {"subject_evictions_total", &Stats::subject_evictions, "Subjects evicted from that cache."},
    {"conflation_evictions_total", &Stats::conflation_evictions, "Conflated values evicted."},
};

class Exposition {
 public:
  Exposition& Family(std::string_view name, std::string_view help) {
    families_.push_back({core::Cat("xrcbus_", name), std::string(help),
                         name.ends_with("_total") ? prometheus::MetricType::Counter
                                                  : prometheus::MetricType::Gauge});
    return *this;
  }

  // Adds to the latest family.
  void Sample(auto value, Labels labels = {}) {
    prometheus::ClientMetric& sample = families_.back().metric.emplace_back();
    sample.label = std::move(labels);
    sample.counter.value = sample.gauge.value = static_cast<double>(value);
  }

  // A series that is there from the start, at zero, shows its first increase.
  void Samples(const std::string& label, Counts counts, const std::vector<std::string>& always) {
    for (const std::string& key : always) counts.try_emplace(key, 0);
    for (const auto& [key, count] : counts) Sample(count, {{label, key}});
  }

  std::string Text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  std::vector<prometheus::MetricFamily> families_;
};

// The serializer escapes quotes and backslashes, but would pass on bytes that are not UTF-8.
Labels ClientLabels(const ClientStats& client) {
  return {{"id", core::Cat(client.id)},
          {"name", core::Printable(client.name)},
          {"user", core::Printable(client.user)},
          {"transport", client.transport}};
}

// Those in trouble, and then the oldest, whose series stay the same while others come and go.
std::vector<const ClientStats*> ListedClients(const Stats& stats) {
  constexpr size_t kMost = 256;
  std::vector<const ClientStats*> listed;
  listed.reserve(stats.clients.size());
  for (const ClientStats& client : stats.clients) listed.push_back(&client);
  std::ranges::sort(listed, {}, [](const ClientStats* client) {
    return std::tuple(client->traffic.slow_subscriptions == 0, client->traffic.lost == 0,
                      client->id);
  });
  listed.resize(std::min(listed.size(), kMost));
  return listed;
}

double Seconds(core::Duration time) { return std::chrono::duration<double>(time).count(); }

void AddPools(const Stats& stats, Exposition& out) {
  constexpr Metric<broker::PoolStats> kMetrics[] = {
      {"pool_used_bytes", &broker::PoolStats::used, "Memory taken from each pool."},
      {"pool_limit_bytes", &broker::PoolStats::limit, "The size of each pool."}};
  for (const auto& metric : kMetrics) {
    out.Family(metric.name, metric.help);
    for (const auto& [name, pool] : stats.pools) {
      out.Sample(pool.*metric.value, {{"pool", name}, {"kind", pool.cache ? "cache" : "budget"}});
    }
  }
}

void AddStores(const Stats& stats, Exposition& out) {
  const auto add = [&](const char* name, uint64_t broker::StoreStats::* value, const char* help) {
    out.Family(name, help);
    for (const broker::StoreStats& store : stats.stores)
      out.Sample(store.*value, {{"subjects", core::Printable(store.subjects)}});
  };
  if (stats.stores.empty()) return;
  add("store_used_bytes", &broker::StoreStats::bytes, "Disk that a store's messages take.");
  add("store_limit_bytes", &broker::StoreStats::limit, "A store's max-size.");
  add("store_messages", &broker::StoreStats::messages, "Messages in a store.");
}

// Only a subscription that is behind has series of its own, so that healthy ones can come and go
// without adding any. The broker's list bounds how many there are.
void AddSubscriptions(const Stats& stats, Exposition& out) {
  const broker::SubscriptionList& all = stats.subscriptions;
  out.Family("subscriptions", "Subscriptions.").Sample(all.count());
  out.Family("stuck_subscriptions", "Subscriptions that have stopped making progress.")
      .Sample(all.stuck());
  out.Family("lag_messages", "Messages that subscribers have yet to handle.")
      .Sample(all.lag_messages());
  out.Family("longest_lag_seconds", "How long the oldest of those has waited.")
      .Sample(Seconds(all.longest_lag()));

  std::vector<std::pair<Labels, broker::Lag>> behind;
  for (const broker::SubscriptionStats& each : all.Worst()) {
    if (!each.lag.stuck && !each.lag.holds_publishers && each.lag.time < std::chrono::seconds(1))
      continue;
    const auto client = std::ranges::find(stats.clients, each.client, &ClientStats::id);
    behind.emplace_back(
        Labels{{"id", core::Cat(each.client)},
               {"name", client == stats.clients.end() ? "" : core::Printable(client->name)},
               {"subscription", core::Cat(each.id)},
               {"pattern", core::Printable(each.pattern)},
               {"group", core::Printable(each.group)},
               {"policy", broker::PolicyName(each.policy)}},
        each.lag);
  }
  out.Family("subscription_lag_messages", "Messages that a subscriber has yet to handle.");
  for (const auto& [labels, lag] : behind) out.Sample(lag.messages, labels);
  out.Family("subscription_lag_seconds", "How long the oldest of those has waited.");
  for (const auto& [labels, lag] : behind) out.Sample(Seconds(lag.time), labels);
  out.Family("subscription_stuck", "1 if the subscriber has stopped making progress.");
  for (const auto& [labels, lag] : behind) out.Sample(lag.stuck, labels);
  out.Family("subscription_holds_publishers", "1 if publishers wait for it, as the spool is full.");
  for (const auto& [labels, lag] : behind) out.Sample(lag.holds_publishers, labels);
}

}  // namespace

std::string ToMetrics(const Stats& stats) {
  Exposition out;
  out.Family("build_info", "The broker's version.").Sample(1, {{"version", core::kVersion}});
  out.Family("uptime_seconds", "Time since the broker started.").Sample(stats.uptime_seconds);
  for (const auto& metric : kTrafficMetrics) {
    out.Family(metric.name, metric.help).Sample(stats.traffic.*metric.value);
  }
  for (const auto& metric : kBrokerMetrics) {
    out.Family(metric.name, metric.help).Sample(stats.*metric.value);
  }
  out.Family("outage", "1 while some clients cannot connect or publish; /healthz says why.")
      .Sample(!stats.outage.empty());
  out.Family("lost_messages_by_reason_total", "Messages that subscribers missed.")
      .Samples("reason", stats.lost_by_reason.ByName(), {});
  AddPools(stats, out);
  AddStores(stats, out);
  AddSubscriptions(stats, out);

  Counts clients;
  for (const ClientStats& client : stats.clients) ++clients[client.transport];
  out.Family("clients", "Connected clients.").Samples("transport", clients, {"xrc", "rc", "tcp"});
  out.Family("queue_pairs", "Live queue pairs.")
      .Samples("type",
               {{"rc", stats.rc_queue_pairs},
                {"xrc_send", stats.xrc_send_queue_pairs},
                {"xrc_recv", stats.xrc_recv_queue_pairs}},
               {});
  out.Family("fallbacks_total", "Connections that carry data over RC or TCP.")
      .Samples("reason", stats.fallbacks,
               {"older_peer", "broker", "client", "upgrade_failed", "repair_failed", "no_rdma"});
  out.Family("gateway_events_total", "What the NATS listener and the uplink have counted.")
      .Samples("event", stats.gateway_counters,
               {"nats_slow_consumers", "nats_uplink_drops", "nats_uplink_failed_attempts",
                "nats_uplink_oversize_messages", "nats_uplink_refused_messages"});

  const std::vector<const ClientStats*> listed = ListedClients(stats);
  for (const auto& metric : kTrafficMetrics) {
    out.Family(core::Cat("client_", metric.name), metric.help);
    for (const ClientStats* client : listed)
      out.Sample(client->traffic.*metric.value, ClientLabels(*client));
  }
  return out.Text();
}

}  // namespace xrcbus::server
