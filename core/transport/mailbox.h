// How the broker's threads reach each other. Each has a Mailbox, which holds frames and commands in
// the order posted. A command is a struct, for which its handler has an overload of Handle:
//
//     const Recipient<Shard> shard(mailbox, *this);
//     shard.Post(CloseSession{id});  // Later, on the mailbox's thread: Handle(CloseSession{id}).
//
// The owner takes everything in one swap, so nothing is allocated for a frame once the mailbox has
// grown, and a post makes a system call only when the owner sleeps.

#ifndef XRCBUS_CORE_TRANSPORT_MAILBOX_H_
#define XRCBUS_CORE_TRANSPORT_MAILBOX_H_

#include <atomic>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "core/base/os.h"
#include "core/memory/connection_memory.h"
#include "core/stream/link.h"

namespace xrcbus::core {

enum class MailKind : uint32_t {
  kCommand,
  kFromClient,       // A frame.
  kToClient,         // A frame.
  kControlToClient,  // One message of the control stream, with its size.
};

class Mailbox {
 public:
  bool valid() const { return notifier_.valid(); }

  // From then on its buffers are counted there.
  void CountIn(std::shared_ptr<MemoryPool> pool);

  // `epoch` names the connection.
  void Post(MailKind kind, uint64_t epoch, std::initializer_list<std::string_view> pieces);
  // For a frame that no credit may have bounded. An error, and no post, if that connection has too
  // much waiting here.
  absl::Status PostFromClient(uint64_t epoch, std::string_view frame);
  // Has the owner's thread destroy `object`, after the commands that were posted before.
  template <typename T>
  void Dispose(T object) {
    PostCommand([held = std::move(object)] {});
  }

  // The rest is for the owner. Drain hands each command to its handler, and calls
  // `read(kind, epoch, bytes)` for every item; a command has no bytes.
  template <typename Read>
  bool Drain(Read read) {
    if (!slept_ && !pending_.load(std::memory_order_acquire)) return false;
    Swap();
    auto command = taken_commands_.begin();
    for (std::string_view rest = taken_; !rest.empty();) {
      Envelope envelope;
      std::memcpy(&envelope, rest.data(), sizeof envelope);
      if (envelope.kind == MailKind::kCommand) std::exchange(*command++, nullptr)();
      read(envelope.kind, envelope.epoch, rest.substr(sizeof envelope, envelope.size));
      rest.remove_prefix(sizeof envelope + envelope.size);
    }
    return !taken_.empty();
  }

  // False if there is mail. Otherwise the next post makes fd() readable, until the next Drain.
  bool PrepareToSleep();
  // For a thread that stands in for the sleeping owner: no post wakes that, until PrepareToSleep.
  void SuppressWakeUps();
  // Makes fd() readable, mail or not.
  void Wake();
  // The size of its two buffers at the last Drain.
  size_t memory() const { return memory_; }
  int fd() const { return notifier_.fd(); }
  // Destroys the commands that wait, unhandled, and all that are posted later.
  void Close();

 private:
  template <typename Handler>
  friend class Recipient;
  using BoundCommand = absl::AnyInvocable<void()>;

  struct Envelope {
    MailKind kind;
    uint32_t size;
    uint64_t epoch;
  };

  void PostCommand(BoundCommand command);
  // Gives up the lock.
  void Deliver(std::unique_lock<std::mutex>& lock, Envelope envelope,
               std::initializer_list<std::string_view> pieces);
  void Count();
  void Swap();

  std::mutex mutex_;
  std::string bytes_;
  std::vector<BoundCommand> commands_;
  std::optional<ConnectionMemory> counted_;
  size_t taken_memory_ = 0;
  // By epoch, what each has added since the mailbox became long.
  absl::flat_hash_map<uint64_t, size_t> senders_;
  bool closed_ = false;
  bool sleeping_ = false;
  uint64_t wake_ups_ = 0;  // Promised under the lock, and perhaps not yet made.
  std::atomic<bool> pending_ = false;
  Notifier notifier_;

  // The owner's.
  bool slept_ = false;
  uint64_t wake_ups_taken_ = 0;
  size_t memory_ = 0;
  int short_turns_ = 0;  // In a row, with little mail.
  std::string taken_;
  std::vector<BoundCommand> taken_commands_;
};

// The address of an object that belongs to a mailbox's thread. Any thread may copy and use it. The
// object must outlive the commands posted to it, unless the mailbox is closed first.
template <typename Handler>
class Recipient {
 public:
  Recipient(std::shared_ptr<Mailbox> mailbox, Handler& handler)
      : mailbox_(std::move(mailbox)), handler_(&handler) {}

  template <typename Command>
  void Post(Command command) const {
    mailbox_->PostCommand([handler = handler_, held = std::move(command)]() mutable {
      handler->Handle(std::move(held));
    });
  }

  const std::shared_ptr<Mailbox>& mailbox() const { return mailbox_; }

 private:
  std::shared_ptr<Mailbox> mailbox_;
  Handler* handler_;
};

// Counts down work that is spread over threads: each holds a copy until its part is done, and
// `done` runs on whichever drops the last.
using Latch = std::shared_ptr<void>;
template <typename Done>
Latch MakeLatch(Done done) {
  return {nullptr, [held = std::move(done)](void*) { held(); }};
}

// A link whose frames go to another thread.
class MailLink final : public Link {
 public:
  MailLink(std::shared_ptr<Mailbox> mailbox, MailKind kind, uint64_t epoch)
      : mailbox_(std::move(mailbox)), kind_(kind), epoch_(epoch) {}

  bool Send(const proto::FrameHeader& header, std::string_view body,
            std::string_view tail) override {
    mailbox_->Post(kind_, epoch_, {proto::Bytes(header), body, tail});
    return true;
  }
  void Post() override {}

 private:
  const std::shared_ptr<Mailbox> mailbox_;
  const MailKind kind_;
  const uint64_t epoch_;
};

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_TRANSPORT_MAILBOX_H_
