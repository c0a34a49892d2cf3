// A router with clients that speak frames to it directly, and a clock that only the test moves.
//
//     RouterRig rig;
//     FakeClient& reader = rig.Connect();
//     reader.Subscribe({.id = 1, .pattern = "a.*"});
//     rig.Connect().Publish("a.b", "hello");
//     EXPECT_THAT(reader.Handle(1), ElementsAre("a.b=hello"));
//
// Every call returns once nothing more can happen without time passing.

#ifndef XRCBUS_BROKER_ROUTING_ROUTER_TEST_RIG_H_
#define XRCBUS_BROKER_ROUTING_ROUTER_TEST_RIG_H_

#include <gtest/gtest.h>

#include <cstring>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "broker/routing/router.h"

namespace xrcbus::broker {

// "SUBJECT=PAYLOAD" (with "again " before a redelivery), "gap 3", "gap ?", "caught up",
// "drained" or "too slow".
using Events = std::vector<std::string>;

class FakeClient : public core::Link {
 public:
  static constexpr size_t kAll = ~size_t{0};

  FakeClient(Router& router, SessionInfo info, std::function<void()> settle)
      : router_(router), info_(std::move(info)), settle_(std::move(settle)) {}

  void Attach() {
    const Route route = {
        .credit = this,
        .no_responders = [this](auto request) { unanswered.emplace_back(request.reply()); },
        .fail = [this](absl::Status reason) { failure = std::move(reason); }};
    router_.Attach(info_, route).Resume(*this);
    out_.Rewind();
    settle_();
  }
  void Detach() {
    Then([this] { router_.Detach(session()); });
  }
  void DetachToMove() {
    session().moving = true;
    Detach();
  }
  void Close() {
    Then([this] { router_.Close(session()); });
  }

  void Subscribe(SubscriptionSpec spec, size_t limit = size_t{1} << 30) {
    spec.max_pending_bytes = limit;
    SubscribeWithDefault(spec, limit);
  }
  // As if the broker had chosen `limit`.
  void SubscribeWithDefault(const SubscriptionSpec& spec, size_t limit) {
    Then([&] { router_.Subscribe(session(), spec, limit, true); });
  }
  void Unsubscribe(uint32_t id) {
    Then([&] { router_.Unsubscribe(session(), id, consumed_[id]); });
  }
  void Drain(uint32_t id) {
    Then([&] { router_.Drain(session(), id); });
  }

  // It is sent with whatever is done next.
  void Queue(const proto::MessageParts& message) { out_.Append(message); }
  void Publish(const proto::MessageParts& message) {
    Then([&] { out_.Append(message); });
  }
  void Publish(std::string_view subject, std::string_view payload) {
    Publish({.subject = subject, .payload = payload});
  }

  // Handles up to `messages` of them, with what arrives meanwhile and the notices around them.
  Events Handle(uint32_t id, size_t messages = kAll) {
    Events events;
    for (auto& waiting = waiting_[id]; !waiting.empty();) {
      const auto [text, size] = waiting.front();
      if (size > 0 && messages-- == 0) break;
      events.push_back(text);
      waiting.pop_front();
      Report(id, consumed_[id] += size);
    }
    return events;
  }
  void Report(uint32_t id, uint64_t consumed) { Tell(proto::RecordType::kConsumed, id, consumed); }
  void Nak(uint32_t id, uint64_t job) {
    Then([&] { router_.Nak(session(), id, job, core::Duration(1), "no"); });
  }
  void Tell(proto::RecordType type, uint32_t id, uint64_t value) {
    const auto notice = proto::Notice(type, id, value);
    Then([&] { Give({.kind = proto::FrameKind::kCredit}, proto::AsRecord(notice).bytes()); });
  }

  // Handles all that it has and that arrives meanwhile, for any subscription, in order of arrival.
  Events HandleAll() {
    Events events;
    for (; !order_.empty(); order_.pop_front()) {
      const uint32_t id = order_.front();
      const auto [text, size] = waiting_[id].front();
      waiting_[id].pop_front();
      events.push_back(text);
      Report(id, consumed_[id] += size);
    }
    return events;
  }

  size_t waiting(uint32_t id) { return waiting_[id].size(); }
  size_t untaken_frames() const { return arrived_.size(); }
  uint64_t published() { return session().traffic.published; }

  // Moves frames both ways. False if there were none.
  bool Exchange() {
    if (router_.Find(info_.id) == nullptr || !session().attached()) return false;
    bool moved = !frozen && (!arrived_.empty() || std::exchange(fresh_, false));
    if (moved) {
      for (const std::string& bytes : std::exchange(arrived_, {})) Take(*proto::ParseFrame(bytes));
      Give({.kind = proto::FrameKind::kCredit}, {});
    }
    Upstream upstream(*this);
    for (; out_.next() < std::min(out_.sendable_end(), send_below); moved = true) {
      out_.SendNext(upstream, {.flags = frame_flags});
    }
    return moved;
  }

  bool Send(const proto::FrameHeader& header, std::string_view body,
            std::string_view tail) override {
    EXPECT_LE(proto::kFrameHeaderSize + body.size() + tail.size(), info_.frame_size);
    if (!loses_frames) arrived_.emplace_back(proto::Bytes(header)).append(body).append(tail);
    return true;
  }
  void Post() override {}

  uint8_t frame_flags = proto::kAckWanted;
  uint64_t send_below = kAll;   // Frames from this one on stay with the client.
  bool loses_frames = false;    // Those that are sent to it.
  bool frozen = false;          // It takes no frames, and so acknowledges none.
  std::vector<uint64_t> times;  // Of each message.
  absl::Status failure;
  std::vector<std::string> unanswered;
  bool told_self_blocked = false;

 private:
  struct Upstream : core::Link {
    explicit Upstream(FakeClient& owner) : client(owner) {}
    bool Send(const proto::FrameHeader& header, std::string_view body,
              std::string_view tail) override {
      client.Give(header, std::string(body).append(tail));
      return true;
    }
    void Post() override {}
    FakeClient& client;
  };

  Session& session() { return *router_.Find(info_.id); }

  void Then(const std::function<void()>& step) {
    step();
    settle_();
  }

  void Give(proto::FrameHeader header, std::string_view body) {
    header.ack = next_;
    header.window = 32;
    router_.OnFrame(session(), {header, body});
  }

  void Take(const proto::Frame& frame) {
    EXPECT_TRUE(out_.Credit(frame.header.ack, frame.header.window));
    told_self_blocked |= (frame.header.flags & proto::kSelfBlocked) != 0;
    if (frame.header.kind != proto::FrameKind::kData || frame.header.sequence < next_) return;
    EXPECT_EQ(frame.header.sequence, next_++);
    core::Unread unread = core::UnreadOf(frame);
    for (proto::Record record; reader_.Peek(unread, record) == core::RecordReader::kRecord;) {
      const bool message = record.type() == proto::RecordType::kMessage;
      if (message) times.push_back(time_ns_);
      if (record.type() == proto::RecordType::kTime) {
        time_ns_ = record.value();
      } else {
        waiting_[record.subscription()].emplace_back(Describe(record), message ? record.size() : 0);
        order_.push_back(record.subscription());
      }
      reader_.Pop(unread);
    }
  }

  static std::string Describe(proto::Record record) {
    if (record.type() == proto::RecordType::kGap) {
      return "gap " + (record.value() == proto::kUnknownGap ? "?" : std::to_string(record.value()));
    }
    if (record.type() == proto::RecordType::kCaughtUp) return "caught up";
    if (record.type() == proto::RecordType::kEnd)
      return record.value() == 0 ? "drained" : "too slow";
    std::string text = (record.flags() & proto::kRedelivered) != 0 ? "again " : "";
    return text.append(record.subject()).append("=").append(record.payload());
  }

  Router& router_;
  const SessionInfo info_;
  const std::function<void()> settle_;
  core::FramePool frames_;
  core::PooledStream out_{frames_, proto::kMaxFrameSize, kFirstWindow};
  core::RecordReader reader_{kAll};
  std::vector<std::string> arrived_;
  uint64_t next_ = 0;
  bool fresh_ = true;
  std::map<uint32_t, std::deque<std::pair<std::string, size_t>>> waiting_;
  std::deque<uint32_t> order_;
  std::map<uint32_t, uint64_t> consumed_;
  uint64_t time_ns_ = 0;
};

// It carries out its transfers only when the rig lets it.
class FakeDisk : public SpoolDisk {
 public:
  using SpoolDisk::SpoolDisk;

  void Submit(std::shared_ptr<Transfer> transfer) override { queue_.push_back(transfer); }

  // False if there was nothing to do.
  bool Work() {
    if (stopped || queue_.empty()) return false;
    for (const auto& transfer : std::exchange(queue_, {})) {
      transfer->CarryOut([&](std::span<char> memory, uint64_t offset) {
        if (const int error = transfer->write ? write_error : read_error) return error;
        bytes_.resize(std::max(bytes_.size(), offset + memory.size()));
        if (transfer->write) {
          std::memcpy(&bytes_[offset], memory.data(), memory.size());
          written += memory.size();
        } else {
          std::memcpy(memory.data(), &bytes_[offset], memory.size());
        }
        return 0;
      });
    }
    return true;
  }

  bool stopped = false;
  int write_error = 0;
  int read_error = 0;
  size_t written = 0;

 private:
  void OnEmpty() override {}

  std::vector<std::shared_ptr<Transfer>> queue_;
  std::string bytes_;
};

class RouterRig {
 public:
  static constexpr uint64_t kBrokerId = 77;
  static constexpr size_t kPlenty = size_t{64} << 20;

  // `change` may lower limits that are otherwise out of the way.
  explicit RouterRig(
      const std::function<void(ShardLimits&)>& change = [](ShardLimits&) {},
      size_t disk_bytes = kPlenty)
      : disk(disk_bytes), router(Limits(change)) {
    router.SetTime(now_);
    wall_ns = 1;
  }

  FakeClient& Connect(SessionInfo info = {}) {
    info.id = clients_.size() + 1;
    info.user = Access::Anyone();
    FakeClient& client = clients_.emplace_back(router, std::move(info), [this] { Settle(); });
    client.Attach();
    return client;
  }

  // Gives the router a turn only when it has asked for one, as a sleeping shard would.
  void Pass(core::Duration time) {
    const core::Time end = now_ + time;
    const auto move_to = [this](core::Time then) {
      wall_ns += (then - now_).count();
      router.SetTime(now_ = then);
    };
    for (Settle(); router.deadline() <= end; Settle()) move_to(router.deadline());
    move_to(end);
  }

  uint64_t lost(LossReason reason) const { return router.state().losses[reason]; }

  static constexpr size_t kMaxPayload = size_t{1} << 20;
  static constexpr core::Duration kResumeWindow = std::chrono::seconds(60);
  static inline uint64_t wall_ns = 1;
  // Two of the largest messages can be put together in memory.
  core::MemoryPool reassembly{"reassembly", 3 * (kMaxPayload + 100), kMaxPayload + 100};
  FakeDisk disk;
  Router router;

 private:
  ShardLimits Limits(const std::function<void(ShardLimits&)>& change) {
    ShardLimits limits = {.broker_id = kBrokerId,
                          .max_payload = kMaxPayload,
                          .retain_bytes = kPlenty,
                          .subject_cache_bytes = kPlenty,
                          .conflation_bytes = kPlenty,
                          .backlog_bytes = kPlenty,
                          .resume_window = kResumeWindow,
                          .reassembly = &reassembly,
                          .spool = &disk,
                          .wall_clock = [] { return wall_ns; }};
    change(limits);
    return limits;
  }

  void Settle() {
    for (bool moved = true; moved;) {
      router.Flush();
      moved = disk.Work();
      for (FakeClient& client : clients_) moved |= client.Exchange();
      moved |= router.deadline() <= now_;
    }
    router.Flush();
  }

  core::Time now_ = core::Time() + std::chrono::hours(1);
  std::list<FakeClient> clients_;
};

inline void PublishEach(FakeClient& client, std::string_view subject, std::string_view payloads) {
  for (const char& payload : payloads) client.Publish(subject, {&payload, 1});
}

// The record of a one-letter subject and a one-letter payload.
inline constexpr size_t kRecord = proto::kRecordHeaderSize + 2;
// As a subscription's limit.
inline constexpr size_t kOneAtATime = 1;

inline std::string Padded(size_t number) { return std::to_string(number) + std::string(1000, ' '); }

inline void PublishNumbers(FakeClient& client, std::string_view subject, size_t first, size_t end) {
  for (size_t number = first; number < end; ++number) client.Publish(subject, Padded(number));
}

// Every number from `next` up to `end` is there, or has a gap in its place.
inline void ExpectNumbers(std::span<const std::string> events, size_t next, size_t end) {
  for (const std::string& event : events) {
    if (event.starts_with("gap ")) {
      next += std::stoul(event.substr(4));
    } else {
      ASSERT_EQ(std::stoul(event.substr(event.find('=') + 1)), next++);
    }
  }
  EXPECT_EQ(next, end);
}

inline void ExpectAllNumbers(const Events& events, size_t end) {
  EXPECT_EQ(events.size(), end);
  ExpectNumbers(events, 0, end);
}

class Routing : public testing::Test {
 protected:
  RouterRig rig_;
  FakeClient& writer_ = rig_.Connect();
  FakeClient& reader_ = rig_.Connect();
  FakeClient& other_ = rig_.Connect();
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_ROUTING_ROUTER_TEST_RIG_H_
