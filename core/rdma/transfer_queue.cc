#include "core/rdma/transfer_queue.h"

#include <algorithm>
#include <utility>

namespace xrcbus::core {
namespace {

// Far below any port's largest message.
constexpr size_t kLargestRead = size_t{16} << 20;

void Finish(Transfer& transfer, Transfer::State state) {
  transfer.state = state;
  if (transfer.on_change) transfer.on_change();
}

void SetRecord(Transfer& transfer, Blob record) {
  const proto::Record whole(record.get());
  transfer.payload = std::span(record.get(), whole.size()).subspan(whole.head_size());
  transfer.record = std::move(record);
}

}  // namespace

std::shared_ptr<Transfer> PrepareToExpose(const Blob& record, const MessageMemory& memory) {
  if (!memory.trusts_windows() || memory.RegionOf(record.get()) == nullptr) return nullptr;
  auto transfer = std::make_shared<Transfer>();
  SetRecord(*transfer, record);
  return transfer;
}

bool Fence(Transfer& transfer, MessageMemory& memory) {
  transfer.fence = memory.Fence(transfer.payload);
  if (transfer.fence != nullptr) return true;
  Finish(transfer, Transfer::State::kRefused);
  return false;
}

void PrepareToFetch(Transfer& transfer, std::string_view head, Blob room) {
  if (room == nullptr)
    room = std::make_shared_for_overwrite<char[]>(proto::Record(head.data()).size());
  proto::CopyBytes(room.get(), head);
  SetRecord(transfer, std::move(room));
}

TransferQueue::~TransferQueue() {
  for (const Piece& piece : pieces_) {
    if (piece.buffer != nullptr) queue_.GiveBuffer(piece.buffer);
  }
}

void TransferQueue::Use(std::span<verbs::Window> windows) {
  for (verbs::Window& window : windows) slots_.push_back({&window});
  has_slots_ = busy_ = true;
}

void TransferQueue::Expose(std::shared_ptr<Transfer> transfer) {
  unbound_.push_back(std::move(transfer));
  busy_ = true;
}

void TransferQueue::Withdraw(Transfer& transfer) { busy_ = transfer.withdrawn = true; }

void TransferQueue::Fetch(std::shared_ptr<Transfer> transfer) {
  unread_.push_back(std::move(transfer));
  busy_ = true;
}

void TransferQueue::Advance() {
  busy_ = false;
  if (queue_.failure() != nullptr) {
    if (queue_.status() == IBV_WC_MW_BIND_ERR) memory_.DistrustWindows();
    return;
  }
  for (; !pieces_.empty() && pieces_.front().until <= queue_.completed(); pieces_.pop_front()) {
    const auto& [until, transfer, part, buffer] = pieces_.front();
    if (buffer != nullptr) {
      std::copy_n(buffer, part.size(), part.data());
      queue_.GiveBuffer(buffer);
    }
    if (part.end() == transfer->payload.end()) Finish(*transfer, Transfer::State::kDone);
  }
  const bool may_bind =
      has_slots_ && !unbound_.empty() && (!memory_.device().repeats_binds() || queue_.Drain());
  for (Slot& slot : slots_) Advance(slot);
  // Requests complete in order, so the quick ones go first.
  while (may_bind && !unbound_.empty() && Bind(unbound_.front())) unbound_.pop_front();
  while (!unread_.empty() && Read(unread_.front())) unread_.pop_front();
  busy_ |= !unbound_.empty() || !unread_.empty() || !pieces_.empty();
}

void TransferQueue::Advance(Slot& slot) {
  const bool completed = slot.until <= queue_.completed();
  if (slot.state == Slot::kInvalidating && completed) {
    slot.window->Keep(nullptr);
    slot = {slot.window};
  }
  if (slot.state == Slot::kBinding && completed) {
    slot.state = Slot::kBound;
    Finish(*slot.transfer, Transfer::State::kDone);
  }
  if (slot.state == Slot::kBound && slot.transfer->withdrawn && queue_.HasRoom()) {
    queue_.PostAlone(slot.window->Invalidation());
    slot.state = Slot::kInvalidating;
    slot.until = queue_.posted();
  }
  busy_ |= slot.state == Slot::kBinding || (slot.transfer != nullptr && slot.transfer->withdrawn);
}

bool TransferQueue::Bind(const std::shared_ptr<Transfer>& transfer) {
  if (transfer->withdrawn) return true;
  const auto slot = std::ranges::find(slots_, Slot::kFree, &Slot::state);
  if (slot == slots_.end()) {
    // The others' records may wait for a long time, but one that is withdrawn frees its window
    // soon.
    if (std::ranges::any_of(slots_, [](const Slot& each) { return each.transfer->withdrawn; }))
      return false;
    Finish(*transfer, Transfer::State::kRefused);
    return true;
  }
  if (!queue_.HasRoom()) return false;
  const std::span<char> payload = transfer->payload;
  auto fence =
      std::static_pointer_cast<const verbs::Region>(std::exchange(transfer->fence, nullptr));
  const ibv_send_wr binding =
      slot->window->Binding(fence != nullptr ? *fence : *memory_.RegionOf(payload.data()), payload);
  slot->window->Keep(std::move(fence));
  queue_.PostAlone(binding);
  slot->window->Posted(binding);
  transfer->descriptor = {reinterpret_cast<uintptr_t>(payload.data()), slot->window->key()};
  *slot = {slot->window, Slot::kBinding, queue_.posted(), transfer};
  return busy_ = true;
}

bool TransferQueue::Read(const std::shared_ptr<Transfer>& transfer) {
  const verbs::Region* const region = memory_.RegionOf(transfer->payload.data());
  while (asked_ < transfer->payload.size()) {
    if (!queue_.HasRoom()) return false;
    char* const buffer = region == nullptr ? queue_.TakeBuffer() : nullptr;
    if (region == nullptr && buffer == nullptr) return false;
    const std::span<char> rest = transfer->payload.subspan(asked_);
    const std::span<char> part =
        rest.first(std::min(rest.size(), buffer ? queue_.buffer_size() : kLargestRead));
    ibv_sge sink = {reinterpret_cast<uintptr_t>(buffer ? buffer : part.data()),
                    static_cast<uint32_t>(part.size()),
                    buffer ? queue_.buffer_key() : region->lkey()};
    ibv_send_wr request = {.sg_list = &sink, .num_sge = 1, .opcode = IBV_WR_RDMA_READ};
    request.wr.rdma = {transfer->descriptor.address + asked_, transfer->descriptor.key};
    queue_.PostAlone(request);
    pieces_.push_back({queue_.posted(), transfer, part, buffer});
    asked_ += part.size();
  }
  asked_ = 0;
  return true;
}

}  // namespace xrcbus::core
