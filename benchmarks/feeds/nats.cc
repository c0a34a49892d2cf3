// The workloads on libnats. Two settings are not its defaults, and both are in its favour: a
// subscription has no pending limit, and where latency is measured each message is sent at once.

#include <nats/nats.h>

#include <functional>
#include <utility>

#include "benchmarks/basics.h"
#include "benchmarks/feeds/workloads.h"

namespace xrcbus::bench {
namespace {

[[gnu::always_inline]] inline void CheckNats(natsStatus status, const char* action) {
  if (status != NATS_OK) Die(std::string("cannot ") + action + ": " + natsStatus_GetText(status));
}

std::string_view PayloadOf(natsMsg* message) {
  return {natsMsg_GetData(message), static_cast<size_t>(natsMsg_GetDataLength(message))};
}

class NatsBus {
 public:
  using Handler = std::function<void(std::string_view payload)>;

  NatsBus(const std::string& address, Use use) {
    natsOptions* options = nullptr;
    CheckNats(natsOptions_Create(&options), "make options");
    CheckNats(natsOptions_SetURL(options, ("nats://" + address).c_str()), "set the URL");
    natsOptions_SetSendAsap(options, use == Use::kLatency);
    CheckNats(natsConnection_Connect(&connection_, options), "connect");
    natsOptions_Destroy(options);
  }

  ~NatsBus() {
    natsSubscription_Destroy(subscription_);
    natsConnection_Destroy(connection_);
  }

  std::string device() const { return "TCP loopback"; }

  void Publish(std::string_view subject, std::string_view payload) {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): see Bus.
    CheckNats(natsConnection_Publish(connection_, subject.data(), payload.data(),
                                     static_cast<int>(payload.size())),
              "publish");
  }

  void Request(std::string_view subject, std::string_view payload) {
    natsMsg* answer = nullptr;
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): see Bus.
    CheckNats(natsConnection_Request(&answer, connection_, subject.data(), payload.data(),
                                     static_cast<int>(payload.size()), 30'000),
              "request");
    if (PayloadOf(answer) != payload) Die("a request got the wrong answer");
    natsMsg_Destroy(answer);
  }

  void Subscribe(std::string_view pattern, Handler handler) {
    handler_ = std::move(handler);
    Listen(pattern, [](natsConnection*, natsSubscription*, natsMsg* message, void* self) {
      static_cast<NatsBus*>(self)->handler_(PayloadOf(message));
      natsMsg_Destroy(message);
    });
  }

  void Echo(std::string_view pattern) {
    Listen(pattern, [](natsConnection*, natsSubscription*, natsMsg* request, void* self) {
      static_cast<NatsBus*>(self)->Publish(natsMsg_GetReply(request), PayloadOf(request));
      natsMsg_Destroy(request);
    });
  }

  void Unsubscribe() {
    CheckNats(natsSubscription_Unsubscribe(subscription_), "unsubscribe");
    natsSubscription_Destroy(std::exchange(subscription_, nullptr));
  }

  void Wait() {
    if (natsConnection_Status(connection_) != NATS_CONN_STATUS_CONNECTED)
      Die("the server closed the connection");
    usleep(10'000);
  }

 private:
  void Listen(std::string_view pattern, natsMsgHandler on_message) {
    CheckNats(natsConnection_Subscribe(&subscription_, connection_, std::string(pattern).c_str(),
                                       on_message, this),
              "subscribe");
    CheckNats(natsSubscription_SetPendingLimits(subscription_, -1, -1), "lift the limits");
    CheckNats(natsConnection_Flush(connection_), "flush");
  }

  natsConnection* connection_ = nullptr;
  natsSubscription* subscription_ = nullptr;
  Handler handler_;
};

}  // namespace
}  // namespace xrcbus::bench

int main(int argc, char** argv) { xrcbus::bench::RunWorkload<xrcbus::bench::NatsBus>(argc, argv); }
