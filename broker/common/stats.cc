#include "broker/common/stats.h"

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <utility>

namespace xrcbus::broker {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::pair<const char*, uint64_t Traffic::*> kTrafficFields[] = {
    {"published", &Traffic::published},
    {"published_bytes", &Traffic::published_bytes},
    {"delivered", &Traffic::delivered},
    {"lost", &Traffic::lost},
    {"gaps", &Traffic::gaps},
    {"credit_stalls", &Traffic::credit_stalls},
    {"pending_bytes", &Traffic::pending_bytes},
    {"slow_subscriptions", &Traffic::slow_subscriptions},
};
static_assert(std::size(kTrafficFields) * sizeof(uint64_t) == sizeof(Traffic),
              "list every field of Traffic");

void AddTraffic(const Traffic& traffic, Json& object) {
  for (const auto& [name, field] : kTrafficFields) object[name] = traffic.*field;
}

Json ClientJson(const ClientStats& client) {
  Json object;
  object["id"] = client.id;
  object["name"] = client.name;
  object["user"] = client.user;
  object["address"] = client.address;
  object["device"] = client.device;
  object["transport"] = client.transport;
  object["fallback_reason"] = client.fallback_reason;
  object["subscriptions"] = client.subscriptions;
  AddTraffic(client.traffic, object);
  return object;
}

double Seconds(core::Duration time) { return std::chrono::duration<double>(time).count(); }

Json SubscriptionsJson(const Stats& stats) {
  Json object;
  object["count"] = stats.subscriptions.count();
  object["stuck"] = stats.subscriptions.stuck();
  object["lag_messages"] = stats.subscriptions.lag_messages();
  object["longest_lag_seconds"] = Seconds(stats.subscriptions.longest_lag());
  Json& worst = object["worst"] = Json::array();
  for (const SubscriptionStats& subscription : stats.subscriptions.Worst()) {
    const auto client = std::ranges::find(stats.clients, subscription.client, &ClientStats::id);
    const bool connected = client != stats.clients.end();
    Json& row = worst.emplace_back();
    row["client"] = subscription.client;
    row["client_name"] = connected ? client->name : "";
    row["connected"] = connected;
    row["id"] = subscription.id;
    row["pattern"] = subscription.pattern;
    row["group"] = subscription.group;
    row["policy"] = PolicyName(subscription.policy);
    row["lag_messages"] = subscription.lag.messages;
    row["lag_seconds"] = Seconds(subscription.lag.time);
    row["lost"] = subscription.lost;
    row["stuck"] = subscription.lag.stuck;
    row["holds_publishers"] = subscription.lag.holds_publishers;
  }
  return object;
}

}  // namespace

const char* PolicyName(Policy policy) {
  switch (policy) {
    case Policy::kBlock:
      return "block";
    case Policy::kDrop:
      return "drop";
    case Policy::kConflate:
      return "conflate";
    case Policy::kDisconnect:
      return "disconnect";
    case Policy::kCatchUp:
      return "catch-up";
  }
  return "";
}

Losses& Losses::operator+=(const Losses& other) {
  for (size_t i = 0; i < counts_.size(); ++i) counts_[i] += other.counts_[i];
  return *this;
}

std::map<std::string, uint64_t> Losses::ByName() const {
  std::map<std::string, uint64_t> named;
  for (size_t i = 0; i < counts_.size(); ++i) named.emplace(kLossReasonNames[i], counts_[i]);
  return named;
}

Traffic& Traffic::operator+=(const Traffic& other) {
  for (const auto& [name, field] : kTrafficFields) this->*field += other.*field;
  return *this;
}

std::string ToJson(const Stats& stats) {
  Json object;
  object["uptime_seconds"] = stats.uptime_seconds;
  object["shards"] = stats.shards;
  object["outage"] = stats.outage;
  AddTraffic(stats.traffic, object);
  object["redelivered"] = stats.redelivered;
  object["dead_letters"] = stats.dead_letters;
  object["expired_requests"] = stats.expired_requests;
  object["channel_repairs"] = stats.channel_repairs;
  object["queue_pairs"]["rc"] = stats.rc_queue_pairs;
  object["queue_pairs"]["xrc_send"] = stats.xrc_send_queue_pairs;
  object["queue_pairs"]["xrc_recv"] = stats.xrc_recv_queue_pairs;
  object["registered_bytes"] = stats.registered_bytes;
  object["payloads_fetched"] = stats.payloads_fetched;
  object["payloads_served"] = stats.payloads_served;
  object["retained_bytes"] = stats.retained_bytes;
  object["backlog_bytes"] = stats.backlog_bytes;
  object["spool_bytes"] = stats.spool_bytes;
  object["spool_limit"] = stats.spool_limit;
  object["subjects"] = stats.subjects;
  object["subject_evictions"] = stats.subject_evictions;
  object["conflation_evictions"] = stats.conflation_evictions;
  object["resumable_sessions"] = stats.resumable_sessions;
  object["handshakes"] = stats.handshakes;
  object["refused_connections"] = stats.refused_connections;
  object["protocol_errors"] = stats.protocol_errors;
  object["fallbacks"] = stats.fallbacks;
  object["gateway_counters"] = stats.gateway_counters;
  object["lost_by_reason"] = stats.lost_by_reason.ByName();
  Json& pools = object["pools"] = Json::object();
  for (const auto& [name, pool] : stats.pools) {
    pools[name] = {{"used", pool.used}, {"limit", pool.limit}, {"cache", pool.cache}};
  }
  Json& stores = object["stores"] = Json::array();
  for (const StoreStats& store : stats.stores)
    stores.push_back({{"subjects", store.subjects},
                      {"bytes", store.bytes},
                      {"limit", store.limit},
                      {"messages", store.messages}});
  object["subscriptions"] = SubscriptionsJson(stats);
  Json& clients = object["clients"] = Json::array();
  for (const ClientStats& client : stats.clients) clients.push_back(ClientJson(client));
  // Pure ASCII, so that no name can reach a terminal as a control or direction character.
  return object.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace xrcbus::broker
