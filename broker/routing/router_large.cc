// Messages that are larger than a frame, which come in fragments or as a descriptor.
//
// Either way a publisher waits only while its message holds none of the reassembly pool. Once that
// has some, it is routed whoever has become full meanwhile.

#include "broker/routing/router.h"
#include "broker/store/disk/store.h"
#include "core/base/status.h"

namespace xrcbus::broker {

Router::Verdict Router::Judge(Session& from, proto::Record head) {
  if (head.type() != proto::RecordType::kMessage) return Verdict::kDrop;
  if (Permit(from, head)) return Verdict::kRoute;
  return from.halted() ? Verdict::kHalt : Verdict::kDrop;
}

bool Router::MustWaitForLarge(Session& from, proto::Record head) {
  if (const Verdict verdict = Judge(from, head); verdict != Verdict::kRoute)
    return verdict == Verdict::kHalt;
  const SubjectEntry* entry = Check(from, head);
  return entry == nullptr ||
         (commits_ != nullptr &&
          (entry->log != disk::Commit::kNoLog || from.confirmation.waiting()) &&
          !StoreHasRoom(from, entry->log)) ||
         MustWait(from, *entry, head);
}

bool Router::RouteLarge(Session& from, const core::Blob& blob) {
  const proto::Record record(blob.get());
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
  const Verdict verdict = Judge(from, proto::Record(blob.get()));
  if (verdict == Verdict::kHalt) return false;
  from.upload.reset();
  return verdict == Verdict::kDrop || RouteLarge(from, blob);
}

bool Router::RouteDescriptor(Session& from, const proto::Described& described) {
  if (from.upload != nullptr) return FailAsMalformed(from);
  const proto::Record head = described.record();
  if (head.type() != proto::RecordType::kMessage) {  // A claim that was given up is not read.
    from.confirmation.offset += head.size();
    return true;
  }
  if (from.download == nullptr) {
    if (MustWaitForLarge(from, head)) return false;
    from.download = Download::Start(shard_, *from.route().one_sided, described);
    if (from.download == nullptr) shard_.RetryBy(shard_.now + Upload::kRetry);
    return false;
  }
  const core::Blob blob = from.download->record();
  if (blob == nullptr) return false;
  const Verdict verdict = Judge(from, proto::Record(blob.get()));
  if (verdict == Verdict::kHalt) return false;
  from.download.reset();
  from.confirmation.offset += head.size();
  if (verdict == Verdict::kDrop || RouteLarge(from, blob)) return true;
  from.confirmation.offset -= head.size();
  return false;
}

}  // namespace xrcbus::broker
