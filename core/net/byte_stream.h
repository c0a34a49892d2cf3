// The bytes of one TCP connection, plain or under TLS. Nothing blocks, and nothing raises SIGPIPE.
//
// Under TLS, bytes can wait inside it in both directions, where no event on fd() tells of them:
//
//     read until more() is false, before waiting for fd() to be readable;
//     while has_unsent(), call Write whenever fd() is writable, with or without new bytes.

#ifndef XRCBUS_CORE_NET_BYTE_STREAM_H_
#define XRCBUS_CORE_NET_BYTE_STREAM_H_

#include <sys/uio.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/net/socket.h"
#include "core/net/tls.h"

namespace xrcbus::core {

class ByteStream {
 public:
  explicit ByteStream(Socket socket);
  ByteStream(ByteStream&& other) noexcept;
  ~ByteStream();

  int fd() const { return socket_.fd.get(); }
  const Socket& socket() const { return socket_; }

  // Every later byte goes through `session`. Read carries the handshake on, and until that ends
  // Write takes nothing.
  void StartTls(TlsSession session);
  bool encrypted() const { return tls_ != nullptr; }
  bool handshaking() const;

  // Returns how many bytes it put in `room`. Zero means none for now, unless end() is set.
  size_t Read(std::span<char> room);
  // The last Read may have left something: bytes, or the news of the end.
  bool more() const { return more_; }
  // Why nothing more will be read; empty until then.
  const std::string& end() const { return end_; }
  // It ended because TLS failed, and not because the peer or the network went away.
  bool tls_failed() const { return tls_failed_; }

  // Returns how many bytes it took: fewer than all if the socket is full. Once the peer has gone it
  // takes and drops everything, so that what the peer sent first can still be read.
  size_t Write(std::span<const iovec> pieces);
  size_t Write(std::string_view bytes);
  bool has_unsent() const;
  // What it has on the heap. OpenSSL's part is an estimate.
  size_t memory() const;
  // Tells the peer that nothing follows. Call it when nothing is unsent.
  void EndWriting();

 private:
  struct Tls;

  size_t Receive(std::span<char> room);
  size_t Decrypt(std::span<char> room);
  size_t Send(std::span<const iovec> pieces);
  void SendEncrypted();

  Socket socket_;
  std::unique_ptr<Tls> tls_;
  std::string end_;
  int write_error_ = 0;
  bool more_ = false;
  bool tls_failed_ = false;
};

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_NET_BYTE_STREAM_H_
