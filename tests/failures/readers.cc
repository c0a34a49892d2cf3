#include "tests/failures/readers.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <optional>
#include <ostream>
#include <thread>
#include <utility>
#include <vector>

namespace xrcbus::test {
namespace {

void Say(const std::string& line) { std::fprintf(stderr, "%s\n", line.c_str()); }

void OnMessage(Score& score, Score::Lane& lane, const Message& message) {
  const std::optional<uint64_t> number = NumberOf(message.payload());
  if (!number || (lane.anchored ? *number != lane.next : *number < lane.next)) {
    if (score.wrong++ == 0) {
      Say("expected message " + std::to_string(lane.next) + ", and got " +
          (number ? std::to_string(*number) : "a damaged one"));
    }
  }
  lane.anchored = true;
  ++lane.delivered;
  lane.next = number.value_or(lane.next) + 1;
}

void OnGap(Score::Lane& lane, const Gap& gap) {
  if (gap.count) {
    lane.lost += *gap.count;
    lane.next += *gap.count;
  } else {
    lane.anchored = false;
    ++lane.unknown_gaps;
  }
}

void OnEvent(Score& score, const Event& event) {
  Say(event.detail);
  if (event.kind == Event::Kind::kDisconnected) ++score.disconnects;
  if (event.kind == Event::Kind::kReconnected) ++score.reconnects;
  if (event.kind == Event::Kind::kClosed) score.state = Score::State::kFailed;
  if (event.kind == Event::Kind::kXrcRestored) score.xrc = true;
  if (event.kind == Event::Kind::kFallback) {
    score.xrc = false;
    ++score.fallbacks;
  }
}

absl::StatusOr<Client> Join(const std::string& servers, ClientOptions client_options,
                            SubscribeOptions subscribe_options, Score& score) {
  client_options.on_event = [&score](const Event& event) { OnEvent(score, event); };
  absl::StatusOr<Client> client = Client::Connect(servers, std::move(client_options));
  if (!client.ok()) return client;
  for (size_t i = 0; i < kLanes.size(); ++i) {
    Score::Lane& lane = score.lanes[i];
    subscribe_options.on_gap = [&lane](const Gap& gap) { OnGap(lane, gap); };
    const auto subscription = client->Subscribe(
        kLanes[i], [&](const Message& message) { OnMessage(score, lane, message); },
        subscribe_options);
    if (!subscription.ok()) return subscription.status();
  }
  const ConnectionInfo info = client->info();
  if (!info.private_domain_reason.empty()) Say("private domain: " + info.private_domain_reason);
  score.xrc = info.transport == Transport::kXrc;
  return client;
}

template <typename Work>
void InParallel(size_t count, Work work) {
  std::vector<std::jthread> threads;
  for (size_t i = 1; i < count; ++i) threads.emplace_back(work, i);
  work(0);
}

}  // namespace

bool Score::Reached(uint64_t count) const {
  return std::ranges::all_of(lanes, [&](const Lane& lane) { return lane.next >= count; });
}

uint64_t Score::Sum(Count Lane::* counter) const {
  uint64_t sum = 0;
  for (const Lane& lane : lanes) sum += lane.*counter;
  return sum;
}

std::ostream& operator<<(std::ostream& stream, const Score& score) {
  for (const Score::Lane& lane : score.lanes) {
    stream << "[next " << lane.next << ", delivered " << lane.delivered << ", lost " << lane.lost
           << ", unknown gaps " << lane.unknown_gaps << "] ";
  }
  return stream << score.wrong << " wrong, " << score.disconnects << " disconnects, "
                << score.reconnects << " reconnects, over " << (score.xrc ? "xrc" : "rc");
}

bool RunReaders(const std::string& servers, const ClientOptions& client_options,
                const SubscribeOptions& subscribe_options, std::span<Score> scores,
                const std::function<bool()>& on_input) {
  std::vector<absl::StatusOr<Client>> clients(scores.size());
  std::vector<pollfd> fds(scores.size(), {.fd = -1, .events = POLLIN});
  InParallel(scores.size(), [&](size_t i) {
    clients[i] = Join(servers, client_options, subscribe_options, scores[i]);
    if (clients[i].ok()) {
      fds[i].fd = clients[i]->fd();
    } else {
      Say(clients[i].status().ToString());
    }
    scores[i].state = clients[i].ok() ? Score::State::kSubscribed : Score::State::kFailed;
  });
  fds.push_back({.fd = STDIN_FILENO, .events = POLLIN});
  while (std::exchange(fds.back().revents, 0) == 0 || on_input()) {
    if (poll(fds.data(), fds.size(), -1) <= 0) continue;
    for (size_t i = 0; i < clients.size(); ++i) {
      if (fds[i].revents != 0) clients[i]->Poll(absl::ZeroDuration());
      if (scores[i].state == Score::State::kFailed) fds[i].fd = -1;
    }
  }
  InParallel(clients.size(), [&](size_t i) {
    if (clients[i].ok()) clients[i]->Close().IgnoreError();
  });
  return std::ranges::none_of(
      scores, [](const Score& score) { return score.state == Score::State::kFailed; });
}

}  // namespace xrcbus::test
