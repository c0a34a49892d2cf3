// Cluster control: a worker publishes events; a router restarts, catches up from its saved cursor,
// and sends commands.
//
//     cluster_control [HOST:PORT]

#include <cstdio>
#include <stop_token>
#include <string>
#include <thread>

#include "or_exit.h"
#include "xrcbus/client.h"

namespace {

constexpr absl::Duration kTick = absl::Milliseconds(10);
constexpr absl::Duration kPatience = absl::Seconds(30);

// What a real router would keep on disk.
struct Checkpoint {
  std::string cursor;
  int events = 0;
};

// Follows the workers' events from the checkpoint on, until it has had `events` in all.
void CatchUp(xrcbus::Client& router, Checkpoint& checkpoint, int events) {
  xrcbus::SubscribeOptions options;
  options.from = checkpoint.cursor.empty() ? xrcbus::From::kLast : xrcbus::From::kCursor;
  options.cursor = checkpoint.cursor;
  options.on_gap = [](const xrcbus::Gap&) {
    OrExit(absl::DataLossError("the broker no longer has these events; ask the workers afresh"));
  };
  const auto on_event = [&](const xrcbus::Message& event) {
    std::printf("router: %s %s\n", std::string(event.subject()).c_str(),
                std::string(event.payload()).c_str());
    checkpoint = {event.cursor(), checkpoint.events + 1};
  };
  xrcbus::Subscription subscription =
      OrExit(router.Subscribe("cluster.event.*", on_event, options));
  for (; checkpoint.events < events; OrExit(router.status())) router.Poll(kTick);
  subscription.Unsubscribe();
}

}  // namespace

int main(int argc, char** argv) {
  const char* server = argc > 1 ? argv[1] : "127.0.0.1:7411";

  // One thread of the worker answers commands while another publishes.
  xrcbus::Client worker = OrExit(xrcbus::Client::Connect(server, {.name = "node7"}));
  OrExit(worker.Subscribe("cluster.command.node7", [&](const xrcbus::Message& command) {
    const std::string answer = std::string(command.payload()) + " done for " +
                               std::string(command.header("Issuer").value_or("nobody"));
    if (!command.reply().empty()) OrExit(worker.Publish(command.reply(), answer));
  }));
  const std::jthread answering([&](const std::stop_token& stop) {
    while (!stop.stop_requested() && worker.status().ok()) worker.Poll(kTick);
  });
  const auto report = [&](const char* event) {
    OrExit(worker.Publish("cluster.event.node7", event));
    OrExit(worker.Flush());
  };

  Checkpoint checkpoint;
  report("started");
  {
    xrcbus::Client router = OrExit(xrcbus::Client::Connect(server, {.name = "router"}));
    CatchUp(router, checkpoint, 1);
  }
  std::puts("router: restarting");
  report("loaded model");
  report("cache full");

  xrcbus::Client router = OrExit(xrcbus::Client::Connect(server, {.name = "router"}));
  CatchUp(router, checkpoint, 3);

  const xrcbus::Reply reply =
      OrExit(router.Request("cluster.command.node7", "evict", kPatience, {{"Issuer", "router"}}));
  std::printf("node7: %s\n", reply.payload.c_str());

  // A worker that is not there costs no timeout.
  const absl::Status absent = router.Request("cluster.command.node8", "evict", kPatience).status();
  if (!absl::IsNotFound(absent)) OrExit(absent);
  std::puts(absent.ok() ? "node8: answered" : "node8: no responders");
  return 0;
}
