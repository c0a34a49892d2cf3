// A shard's loop. shard_commands.cc has what it does for other threads.

#include "broker/shard/shard.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <cerrno>

#include "broker/shard/attachment.h"
#include "core/base/spin.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace xrcbus::broker {
namespace {

using core::Cat;
using core::MailKind;

constexpr core::Duration kHousekeeping = std::chrono::seconds(1);

}  // namespace

Shard::Shard(const Options& options, const ShardLimits& limits)
    : options_(options),
      index_(limits.index),
      router_(limits, [address = address_] { address.Post(SpoolProgress{}); }) {}

Shard::~Shard() = default;

absl::Status Shard::Start(const std::vector<std::unique_ptr<core::BrokerTransport>>& transports) {
  if (!mailbox()->valid()) return core::Cannot("start a shard", EMFILE);
  for (const auto& transport : transports) workers_.push_back(&transport->worker(index_));
  XRCBUS_ASSIGN_OR_RETURN(thread_, core::StartThread(Cat("shard-", index_), [this] { Run(); }));
  if (options_.cpus.empty()) return absl::OkStatus();
  const size_t cpu = options_.cpus[index_ % options_.cpus.size()];
  cpu_set_t only;
  CPU_ZERO(&only);
  CPU_SET(cpu, &only);
  if (pthread_setaffinity_np(thread_.native_handle(), sizeof only, &only) == 0)
    return absl::OkStatus();
  return absl::InvalidArgumentError(Cat("--cpus names CPU ", cpu,
                                        ", which is absent, offline or outside this process's "
                                        "cpuset; see lscpu and taskset -cp"));
}

void Shard::Stop() {
  Post(StopShard{});
  if (thread_.joinable()) thread_.join();
  mailbox()->Close();
}

void Shard::Run() {
  const std::lock_guard lock(running_);
  core::Spin spin(options_.spin);
  ReadClock();
  for (bool idle = false; !stopping_;) {
    idle = !Turn(idle && !spin.over(now_) ? core::Spin::kPollsPerTurn : 1);
    // The clock is read after the work, so that a message never waits for it.
    ReadClock();
    if (now_ >= tick_at_ || draining_) Tick();
    // Only messages are worth spinning for: an idle client's heartbeat has nothing behind it.
    if (std::exchange(had_frames_, false)) spin.Start(now_, router_.last_publisher());
    if (idle) spin.over(now_) ? Sleep() : spin.GiveWay(now_);
  }
}

void Shard::ReadClock() {
  now_ = core::Now();
  router_.SetTime(now_);
}

bool Shard::Turn(int polls) {
  // The first worker is the one worth waiting on. It goes last, so that nothing follows its wait.
  unsigned polled = 0;  // A bit for each.
  for (size_t i = workers_.size(); i-- > 0;)
    polled |= (workers_[i]->Poll(polled ? 1 : polls) ? 1U : 0U) << i;
  const bool had_mail = DrainMailbox();
  for (size_t i = 0; (polled >> i) != 0; ++i) {
    if ((polled >> i & 1) == 0) continue;
    const core::TransportWorker::Delivered delivered = workers_[i]->Deliver(now_);
    had_frames_ |= delivered.frames;
    tick_at_ = std::min(tick_at_, delivered.tick_at);
  }
  Flush();
  return polled != 0 || had_mail;
}

bool Shard::DrainMailbox() {
  return mailbox()->Drain([this](MailKind kind, uint64_t epoch, std::string_view bytes) {
    had_frames_ |= kind == MailKind::kFromClient || kind == MailKind::kToClient;
    if (kind == MailKind::kCommand) {
      tick_at_ = core::Time::min();  // It may have moved a deadline.
    } else if (kind != MailKind::kFromClient) {
      for (core::TransportWorker* worker : workers_) worker->Forward(kind, epoch, bytes);
    } else if (const auto found = attachments_.find(epoch); found != attachments_.end()) {
      found->second->OnFrame(*proto::ParseFrame(bytes));
    }
  });
}

void Shard::Flush() {
  for (core::TransportWorker* worker : workers_) worker->Flush();
  router_.Flush();
}

void Shard::Sleep() {
  fds_.assign({core::Readable(mailbox()->fd())});
  for (core::TransportWorker* worker : workers_) worker->Arm(fds_);
  // What arrived before the arming raises no event.
  if (Turn(1) || !mailbox()->PrepareToSleep()) return;
  wake_at_ = std::min(tick_at_, router_.deadline());
  asleep_.store(true, std::memory_order_relaxed);
  running_.unlock();
  core::WaitFor(fds_, wake_at_);
  asleep_.store(false, std::memory_order_relaxed);
  running_.lock();
  for (core::TransportWorker* worker : workers_) worker->Woken(fds_);
  ReadClock();
}

bool Shard::Borrow() {
  if (!asleep_.load(std::memory_order_relaxed) || !running_.try_lock()) return false;
  mailbox()->SuppressWakeUps();
  return true;
}

// The transports stay armed and unpolled, so a frame still wakes the shard's own thread.
void Shard::RunAndReturn() {
  const std::lock_guard lock(running_, std::adopt_lock);
  ReadClock();
  DrainMailbox();
  Flush();
  const bool due_sooner = std::min(tick_at_, router_.deadline()) < wake_at_;
  if (due_sooner || draining_ || !mailbox()->PrepareToSleep()) mailbox()->Wake();
}

void Shard::Tick() {
  if (now_ >= housekeeping_at_) {
    housekeeping_at_ = now_ + kHousekeeping;
    router_.Trim();
    ReportHolder();
    ReportLosses();
  }
  tick_at_ = housekeeping_at_;
  for (core::TransportWorker* worker : workers_) tick_at_ = std::min(tick_at_, worker->Tick(now_));
  if (draining_ && router_.Settled()) draining_.reset();
}

void Shard::ReportLosses() {
  const auto report = [this](uint64_t& before, uint64_t count, const char* topic,
                             const char* what) {
    if (count == before) return;
    options_.log(LogLevel::kWarning, topic, Cat("shard ", index_, ": ", count - before, what));
    before = count;
  };
  report(reported_.subjects, router_.state().subjects.evictions(), "eviction",
         " subjects and their last values were evicted; raise --subject-cache to keep more");
  report(reported_.conflated, router_.state().conflation_evictions, "eviction",
         " conflated messages were evicted and reported as gaps; raise --conflation to keep more");
  report(reported_.abandoned, router_.state().losses[LossReason::kGroupEmpty], "queue",
         " messages were given up, because their queue group was left without a member");
  report(reported_.dead_letters, router_.state().dead_letters, "dead-letter",
         Cat(" jobs failed too often and went to _DEAD.>; the last was of ",
             router_.state().last_dead_letter)
             .c_str());
}

void Shard::ReportHolder() {
  const std::optional<SpoolHolder> holder = router_.TakeHolder();
  if (!holder) return;
  const int error = router_.state().pager.error();
  std::string cause = "the spool's disk cannot keep up";
  if (error == EDQUOT || router_.state().pager.capacity() == 0) {
    cause = "the spool is full; see --spool";
  } else if (error != 0) {
    cause = Cat(core::Cannot("write to the spool", error));
  }
  const std::string who =
      holder->queue.empty() ? Cat("client ", holder->client, " ", core::Quote(holder->client_name))
                            : "queue group " + core::Quote(holder->queue);
  options_.log(LogLevel::kWarning, "spool",
               Cat("shard ", index_, ": publishers wait for ", who, ", which is behind on ",
                   core::Quote(holder->pattern), ": ", cause));
}

}  // namespace xrcbus::broker
