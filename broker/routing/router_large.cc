// Messages that are larger than a frame, which come in fragments or as a descriptor.
//
// Either way a publisher waits only while its message holds none of the reassembly pool. Once that
// has some, it is routed whoever has become full meanwhile.

#include "broker/routing/router.h"
#include "broker/store/disk/store.h"
#include "core/base/status.h"

namespace xrcbus::broker {

bool Router::MustWaitForLarge(Session& from, proto::Record head) {
  if (head.type() != proto::RecordType::kMessage) return false;
  if (!Permit(from, head)) return from.halted();
  const SubjectEntry* entry = Check(from, head);
  return entry == nullptr ||
         (commits_ != nullptr &&
          (entry->log != disk::Commit::kNoLog || from.confirmation.waiting()) &&
          !StoreHasRoom(from, entry->log)) ||
         MustWait(from, *entry, head);
}

bool Router::RouteLarge(Session& from, const core::Blob& blob) {
  const proto::Record record(blob.get());
  if (record.type() != proto::RecordType::kMessage) return true;
  if (!Permit(from, record)) return !from.halted();
  return NeedsSeal(from, record) ? RouteRequest(from, record, true, 0)
                                 : RouteApart(from, record, blob);
}

bool Router::RouteApart(Session& from, proto::Record record, const core::Blob& blob) {
  std::string_view bytes = record.bytes();
  const Admission admission =
      commits_ == nullptr ? Admission::kRouteNow : Submit(from, bytes, blob);
  return admission == Admission::kRouteNow ? RouteMessage(from, record, blob)
                                           : admission == Admission::kTaken;
}

bool Router::RouteFragment(Session& from, core::Unread& unread) {
  Upload& upload = *from.upload;
  if ((!unread.body.empty() && !unread.continues) || unread.body.size() > upload.missing())
    return FailAsMalformed(from);
  const std::optional<proto::Record> head = upload.TakeHead(unread.body);
  if (!head) return true;
  if (!upload.started() && MustWaitForLarge(from, *head)) return false;
  bool waits = !upload.Add(unread.body);
  if (!waits) {
    unread.body = {};
    if (upload.missing() > 0) return true;
    if (upload.waits_on_disk() && MustWaitForLarge(from, *head)) return false;
    waits = upload.Finish() == nullptr;
  }
  if (upload.error() != 0)
    from.Fail(core::Cannot("read a large message back from the spool", upload.error()));
  if (waits) return false;
  const core::Blob blob = upload.Finish();
  if (HaltsAt(from, proto::Record(blob.get()))) return false;
  from.upload.reset();
  return RouteLarge(from, blob);
}

bool Router::RouteDescriptor(Session& from, const proto::Described& described) {
  if (from.upload != nullptr) return FailAsMalformed(from);
  const proto::Record head = described.record();
  // Anything else is a claim that was given up, and is not worth reading.
  if (head.type() == proto::RecordType::kMessage && from.download == nullptr) {
    if (MustWaitForLarge(from, head)) return false;
    from.download = Download::Start(shard_, *from.route().one_sided, described);
    if (from.download == nullptr) shard_.RetryBy(shard_.now + Upload::kRetry);
    return false;
  }
  const core::Blob blob = from.download != nullptr ? from.download->record() : nullptr;
  if (from.download != nullptr && (blob == nullptr || HaltsAt(from, proto::Record(blob.get()))))
    return false;
  from.download.reset();
  from.confirmation.offset += head.size();
  if (blob == nullptr || RouteLarge(from, blob)) return true;
  from.confirmation.offset -=
      head.size();  // Its rights have gone meanwhile, and it is tried again.
  return false;
}

}  // namespace xrcbus::broker
