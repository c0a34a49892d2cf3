#include "core/net/byte_stream.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <utility>

namespace xrcbus::core {
namespace {

// What is encrypted ahead of the socket, and so the most that one connection holds.
constexpr size_t kEncryptAhead = size_t{128} << 10;

bool WouldBlock() { return errno == EAGAIN || errno == EINTR; }

std::string Ending(int error) {
  return error == 0 ? "the other end closed the connection" : ErrorText(error);
}

}  // namespace

// OpenSSL's way to the socket. Its writes gather in memory, so that they never have to be repeated
// and several records go in one system call.
struct ByteStream::Tls {
  static Tls& Of(BIO* bio) { return *static_cast<Tls*>(BIO_get_data(bio)); }

  static int Read(BIO* bio, char* room, int size) {
    Tls& tls = Of(bio);
    BIO_clear_retry_flags(bio);
    const ssize_t got = tls.emptied ? -1 : recv(tls.fd, room, size, 0);
    if (got < 0 && (tls.emptied || WouldBlock())) {
      BIO_set_retry_read(bio);
    } else if (got <= 0) {
      tls.closed = true;
      tls.error = got < 0 ? errno : 0;
    }
    tls.emptied = got < size;
    return static_cast<int>(got);
  }

  static BIO_METHOD* NewMethod() {
    BIO_METHOD* method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "xrcbus");
    if (method == nullptr) return nullptr;
    BIO_meth_set_read(method, Read);
    BIO_meth_set_write(method, [](BIO* bio, const char* bytes, int size) {
      Of(bio).unsent.append(bytes, size);
      return size;
    });
    // NOLINTNEXTLINE(google-runtime-int): OpenSSL's own signature.
    BIO_meth_set_ctrl(method, [](BIO*, int command, long, void*) -> long {
      return command == BIO_CTRL_FLUSH ? 1 : 0;
    });
    return method;
  }

  int fd = -1;
  std::string unsent;
  bool emptied = false;  // By this call of Decrypt, so another recv would be wasted.
  bool closed = false;
  int error = 0;
  std::string end;  // Held back until the bytes before it have been returned.
  TlsSession session;
};

ByteStream::ByteStream(Socket socket) : socket_(std::move(socket)) {}
ByteStream::ByteStream(ByteStream&& other) noexcept = default;
ByteStream::~ByteStream() = default;

void ByteStream::StartTls(TlsSession session) {
  static BIO_METHOD* const kMethod = Tls::NewMethod();
  tls_ = std::make_unique<Tls>();
  tls_->fd = fd();
  BIO* const bio = session != nullptr && kMethod != nullptr ? BIO_new(kMethod) : nullptr;
  more_ = true;
  if (bio == nullptr) {
    tls_->end = "OpenSSL cannot start a session";
    tls_failed_ = true;
    return;
  }
  BIO_set_data(bio, tls_.get());
  BIO_set_init(bio, 1);
  SSL_set_bio(session.get(), bio, bio);
  tls_->session = std::move(session);
}

bool ByteStream::handshaking() const {
  return tls_ != nullptr && (tls_->session == nullptr || tls_failed_ ||
                             SSL_is_init_finished(tls_->session.get()) == 0);
}

size_t ByteStream::Read(std::span<char> room) {
  more_ = false;
  if (!end_.empty()) return 0;
  return tls_ == nullptr ? Receive(room) : Decrypt(room);
}

size_t ByteStream::Receive(std::span<char> room) {
  const ssize_t got = recv(fd(), room.data(), room.size(), 0);
  if (got > 0) {
    more_ = static_cast<size_t>(got) == room.size();
    return got;
  }
  // An error is reported only once, and a write may have had it.
  if (got == 0 || !WouldBlock()) end_ = Ending(got == 0 ? write_error_ : errno);
  return 0;
}

size_t ByteStream::Decrypt(std::span<char> room) {
  SSL* const ssl = tls_->session.get();
  tls_->emptied = false;
  size_t filled = 0;
  ERR_clear_error();
  while (tls_->end.empty() && filled < room.size()) {
    size_t got = 0;
    if (SSL_read_ex(ssl, room.data() + filled, room.size() - filled, &got) == 1) {
      filled += got;
      continue;
    }
    const int error = SSL_get_error(ssl, 0);
    if (error == SSL_ERROR_WANT_READ) break;
    tls_failed_ = !tls_->closed && error != SSL_ERROR_ZERO_RETURN;
    tls_->end = tls_failed_ ? "TLS failed: " + TlsFailure(ssl) : Ending(tls_->error);
    ERR_clear_error();
  }
  SendEncrypted();  // The handshake's next step, or an alert.
  if (filled == 0) end_ = tls_->end;
  more_ = filled > 0 && (filled == room.size() || !tls_->end.empty());
  return filled;
}

size_t ByteStream::Send(std::span<const iovec> pieces) {
  if (write_error_ == 0) {
    const msghdr message = {.msg_iov = const_cast<iovec*>(pieces.data()),
                            .msg_iovlen = pieces.size()};
    if (const ssize_t sent = sendmsg(fd(), &message, MSG_NOSIGNAL); sent >= 0) return sent;
    if (WouldBlock()) return 0;
    write_error_ = errno;
  }
  size_t dropped = 0;
  for (const iovec& piece : pieces) dropped += piece.iov_len;
  return dropped;
}

void ByteStream::SendEncrypted() {
  std::string& unsent = tls_->unsent;
  if (unsent.empty()) return;
  const iovec piece = {unsent.data(), unsent.size()};
  unsent.erase(0, Send({&piece, 1}));
}

size_t ByteStream::Write(std::span<const iovec> pieces) {
  if (tls_ == nullptr) return pieces.empty() ? 0 : Send(pieces);
  SendEncrypted();
  const bool ended = !tls_->end.empty() && handshaking();
  if (!ended && (has_unsent() || handshaking())) return 0;
  // A connection keeps this buffer only while the socket is full.
  thread_local std::string spare;
  if (spare.capacity() > tls_->unsent.capacity() && !has_unsent()) spare.swap(tls_->unsent);
  size_t taken = 0;
  for (const iovec& piece : pieces) {
    for (size_t at = 0; at < piece.iov_len;) {
      const size_t size = std::min(piece.iov_len - at, kEncryptAhead - tls_->unsent.size());
      // This fails only after the session has, which Read reports.
      if (!ended && SSL_write(tls_->session.get(), static_cast<const char*>(piece.iov_base) + at,
                              static_cast<int>(size)) <= 0) {
        ERR_clear_error();
      }
      at += size;
      taken += size;
      if (tls_->unsent.size() < kEncryptAhead) continue;
      SendEncrypted();
      if (has_unsent()) return taken;
    }
  }
  SendEncrypted();
  if (!has_unsent()) {
    spare.swap(tls_->unsent);
    tls_->unsent.shrink_to_fit();
  }
  return taken;
}

size_t ByteStream::Write(std::string_view bytes) {
  const iovec piece = {const_cast<char*>(bytes.data()), bytes.size()};
  return Write({&piece, bytes.empty() ? size_t{0} : size_t{1}});
}

bool ByteStream::has_unsent() const { return tls_ != nullptr && !tls_->unsent.empty(); }

size_t ByteStream::memory() const {
  constexpr size_t kSession = size_t{48} << 10;
  return tls_ == nullptr ? 0 : kSession + tls_->unsent.capacity();
}

void ByteStream::EndWriting() {
  if (tls_ != nullptr && !handshaking()) {
    SSL_shutdown(tls_->session.get());
    ERR_clear_error();
    SendEncrypted();
  }
  shutdown(fd(), SHUT_WR);
}

}  // namespace xrcbus::core
