// A user's program: it sends itself a message through the broker at argv[1], and prints it.

#include <iostream>

#include "xrcbus/client.h"

int main(int argc, char** argv) {
  absl::StatusOr<xrcbus::Client> client = xrcbus::Client::Connect(argc > 1 ? argv[1] : "localhost");
  if (!client.ok()) {
    std::cerr << client.status() << "\n";
    return 1;
  }
  bool received = false;
  const auto subscription = client->Subscribe("hello.*", [&](const xrcbus::Message& message) {
    std::cout << message.subject() << " " << message.payload() << "\n";
    received = !message.cursor().empty();
  });
  if (!subscription.ok() || !client->Publish("hello.sdk", xrcbus::Version()).ok()) return 1;
  for (int turn = 0; turn < 60 && !received; ++turn) client->Poll(absl::Seconds(1));
  return received && client->info().transport == xrcbus::Transport::kXrc ? 0 : 1;
}
