// The sessions of RDMA clients, which wait for a while after their connection ends so that the
// client can resume. It belongs to the coordinator's thread.

#ifndef XRCBUS_BROKER_SESSION_TABLE_H_
#define XRCBUS_BROKER_SESSION_TABLE_H_

#include <map>
#include <memory>
#include <string>

#include "broker/session_handle.h"

namespace xrcbus::broker {

class Connection;

class SessionTable {
 public:
  struct Entry {
    std::string secret;
    std::unique_ptr<SessionHandle> handle;
    Connection* connection = nullptr;  // Null while it waits.
    core::Time expiry = core::kNever;
  };

  explicit SessionTable(Hub& hub) : hub_(hub) {}

  Entry* Find(const std::string& secret);
  // At max_clients, a session that only waits gives way. `revoke` is as in Hub::Client.
  absl::StatusOr<Entry*> Open(SessionInfo info,
                              const std::function<void(const std::string&)>& revoke);
  void Claim(Entry& entry, Connection& connection);
  void Release(Entry& entry, core::Time now);
  void Close(Entry& entry);
  void Expire(core::Time now);
  bool has_waiting() const { return !waiting_.empty(); }

 private:
  void StopWaiting(Entry& entry);
  void CountWaiting();

  Hub& hub_;
  std::map<std::string, Entry> entries_;
  std::multimap<core::Time, Entry*> waiting_;  // By expiry.
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_SESSION_TABLE_H_
