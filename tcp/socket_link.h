// The sending half of a TCP connection, for both ends. Frames gather in one buffer, and Post writes
// them with one system call.
//
// The socket is in an epoll set. That reports it when it is readable, and while full() also when it
// is writable; the owner then calls Flush.

#ifndef XRCBUS_TCP_SOCKET_LINK_H_
#define XRCBUS_TCP_SOCKET_LINK_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "core/net/byte_stream.h"
#include "core/stream/link.h"

namespace xrcbus::tcp {

class SocketLink final : public core::Link {
 public:
  // `epoll` outlives it, and names it by `key`.
  SocketLink(core::ByteStream stream, int epoll, uint64_t key)
      : stream_(std::move(stream)), epoll_(epoll), key_(key) {}
  ~SocketLink() override { Close(); }

  absl::Status Watch();
  // Ends the connection, and its events. Later frames are dropped.
  void Close();

  bool Send(const proto::FrameHeader& header, std::string_view body,
            std::string_view tail) override;
  void Post() override {
    if (!full_ && !output_.empty()) Flush();
  }
  // These two never refuse, so the caller bounds backlog().
  void Queue(const proto::FrameHeader& header, std::string_view body, std::string_view tail = {});
  void QueueControl(std::string_view bytes);

  void Flush();
  bool full() const { return full_; }
  size_t backlog() const { return output_.size() - written_; }
  size_t memory() const { return output_.capacity() + stream_.memory(); }
  // Frees the buffer, unless it has been used since the last call.
  void Trim();

  core::ByteStream& stream() { return stream_; }

 private:
  int Control(int operation) const;

  core::ByteStream stream_;
  const int epoll_;
  const uint64_t key_;
  std::string output_;
  size_t written_ = 0;
  bool full_ = false;
  bool used_ = false;
  bool closed_ = false;
};

}  // namespace xrcbus::tcp

#endif  // XRCBUS_TCP_SOCKET_LINK_H_
