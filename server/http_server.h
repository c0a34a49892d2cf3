// A TCP listener for one-shot HTTP requests without bodies, on one thread of its own.
//
// It is not cpp-httplib's server, which uses select() and so fails once the process has 1,024
// descriptors, and whose library starts OpenSSL in every process, at a cost of 2 MiB. A request's
// size and time are bounded, and a peer that stalls holds up no other.

#ifndef XRCBUS_SERVER_HTTP_SERVER_H_
#define XRCBUS_SERVER_HTTP_SERVER_H_

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <thread>

#include "absl/status/statusor.h"
#include "core/base/clock.h"
#include "core/base/os.h"
#include "core/memory/memory_pool.h"
#include "core/net/byte_stream.h"
#include "server/http_message.h"

namespace xrcbus::server {

inline constexpr uint16_t kDefaultHttpPort = 7412;

class HttpServer {
 public:
  using Responder = std::function<HttpResponse(const HttpRequest&, const core::Socket& from)>;

  // Returns once it listens. Requests and responses are counted in `pool`, of which they take an
  // eighth at most, or one response. With `certificates`, it serves only HTTPS.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(
      const std::string& address, core::MemoryPool& pool, Responder responder,
      std::shared_ptr<const core::Certificates> certificates = nullptr);
  ~HttpServer();

  // ADDRESS:PORT, with the port that it really has.
  const std::string& address() const { return address_; }

 private:
  struct Connection {
    core::ByteStream stream;
    core::Time deadline;
    core::MemoryLease memory;  // Of the two strings.
    std::string request;
    std::string response;  // Empty until the request is whole.
    size_t sent = 0;

    bool sending() const { return sent < response.size() || stream.has_unsent(); }
  };

  HttpServer(core::Socket listener, core::MemoryPool& pool, Responder responder,
             std::shared_ptr<const core::Certificates> certificates);

  void Run();
  bool Accept();
  // False when the connection is finished.
  bool Advance(Connection& connection) const;
  std::string Answer(const Connection& connection, bool whole) const;

  core::Socket listener_;
  std::string address_;
  Responder responder_;
  const std::shared_ptr<const core::Certificates> certificates_;
  core::MemoryAccount account_;
  std::list<Connection> connections_;  // Oldest first.
  std::thread thread_;
};

}  // namespace xrcbus::server

#endif  // XRCBUS_SERVER_HTTP_SERVER_H_
