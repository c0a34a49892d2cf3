#include "broker/shard/shard_set.h"

#include <algorithm>
#include <chrono>

#include "broker/store/spool_file.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace xrcbus::broker {
namespace {

// Each shard's, each way.
size_t SpoolBuffer(size_t shards) { return std::max(16 * Options::kMiB / shards, Options::kMiB); }

uint64_t WallClock() {
  return core::Duration(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

ShardSet::ShardSet(const Options& options)
    : run_id_(core::RandomNumber() | 1),
      sharding_{options.shards, options.shard_tokens},
      pools_(std::make_unique<MemoryPools>(options)) {
  OpenSpool(options);
  if (open_status_.ok() && !options.data_directory.empty()) OpenStore(options);
  const size_t count = options.shards;
  const auto key_owners = std::make_shared<KeyOwners>();
  const auto publish = [this](core::Blob record) {
    Shard& shard = *shards_[sharding_.ShardOf(proto::Record(record.get()).subject())];
    shard.Post(PublishOwn{std::move(record)});
  };
  shards_.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    shards_.push_back(std::make_unique<Shard>(
        options, ShardLimits{.index = i,
                             .broker_id = broker_id_,
                             .window = PublisherWindow(options),
                             .max_payload = options.max_payload,
                             .retain_bytes = options.retain_bytes / count,
                             .subject_cache_bytes = options.subject_cache_bytes / count,
                             .conflation_bytes = options.conflation_bytes / count,
                             .backlog_bytes = options.backlog_bytes / count,
                             .spool_buffer_bytes = SpoolBuffer(count),
                             .resume_window = options.resume_window,
                             .reassembly = &pools_->reassembly,
                             .spool = spool_.get(),
                             .wall_clock = WallClock,
                             .replies = replies_.get(),
                             .clock_id = core::ClockId(),
                             .key_owners = key_owners,
                             .publish = publish,
                             .store = store_.get(),
                             .first_position = store_ ? store_->ledger().shards[i].position
                                                      : proto::FirstPosition(i)}));
  }
}

void ShardSet::OpenSpool(const Options& options) {
  if (options.spool_bytes == 0) return;
  const bool chosen = !options.spool_directory.empty();
  auto spool = SpoolFile::Open(chosen ? options.spool_directory : "/var/tmp", options.spool_bytes);
  if (spool.ok()) {
    spool_ = *std::move(spool);
  } else if (chosen) {
    open_status_ = absl::InvalidArgumentError(core::Cat("--spool-dir: ", spool.status()));
  } else {  // Nothing is lost without it, so a read-only system is no reason not to start.
    options.log(LogLevel::kWarning, "spool",
                core::Cat(spool.status(),
                          "; publishers will wait for slow subscribers as soon as "
                          "memory is full. Set --spool-dir"));
  }
}

void ShardSet::OpenStore(const Options& options) {
  auto store =
      disk::Store::Open(options.data_directory, {.stores = StoresOf(options),
                                                 .sharding = sharding_,
                                                 .last_value_bytes = options.subject_cache_bytes,
                                                 .log = options.log});
  open_status_ = store.status();
  if (!store.ok()) return;
  store_ = *std::move(store);
  broker_id_ = store_->catalog().manifest.broker_id;
}

absl::Status ShardSet::StartStore() {
  const auto restore = [this](proto::Record record, uint64_t time_ns) {
    const size_t shard = proto::ShardOfPosition(record.value());
    if (shard < size()) shards_[shard]->RestoreLastValue(record, time_ns);
  };
  XRCBUS_ASSIGN_OR_RETURN(const bool whole, store_->RestoreLastValues(restore));
  const proto::RecordHeader any_subject = proto::Notice(proto::RecordType::kGap, 0, 0);
  for (size_t i = 0; !whole && i < size(); ++i)
    shards_[i]->RestoreLastValue(proto::AsRecord(any_subject), 0);
  return store_->Start();
}

absl::Status ShardSet::Start(
    const std::vector<std::unique_ptr<core::BrokerTransport>>& transports) {
  XRCBUS_RETURN_IF_ERROR(open_status_);
  if (store_ != nullptr) XRCBUS_RETURN_IF_ERROR(StartStore());
  for (const auto& shard : shards_) XRCBUS_RETURN_IF_ERROR(shard->Start(transports));
  return absl::OkStatus();
}

void ShardSet::Stop() {
  for (const auto& shard : shards_) shard->Stop();
}

void ShardSet::CompleteStats(Stats stats, std::function<void(Stats)> done) const {
  pools_->AddTo(stats);
  replies_->AddTo(stats);
  if (store_ != nullptr) store_->AddTo(stats);
  stats.spool_bytes = spool_ == nullptr ? 0 : spool_->used();
  stats.spool_limit = spool_ == nullptr ? 0 : spool_->capacity();
  // A buffer each way, and the index. A busy spool fills them, as a cache is full.
  const size_t buffer = SpoolBuffer(size()) * size();
  stats.pools["spool-buffers"] = {.limit = 2 * buffer + stats.spool_limit / 1024, .cache = true};
  const AddStats command = {std::make_shared<AddStats::Total>()};
  command.total->stats = std::move(stats);
  command.total->stats.shards = size();
  command.total->done = std::move(done);
  Broadcast(command);
}

}  // namespace xrcbus::broker
