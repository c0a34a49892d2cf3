#include "server/http_server.h"

#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <optional>
#include <utility>
#include <vector>

#include "core/base/text.h"
#include "core/net/address.h"

namespace xrcbus::server {
namespace {

constexpr size_t kMostConnections = 64;
constexpr size_t kLongestRequest = 16384;
constexpr core::Duration kConnectionTime = std::chrono::seconds(30);
constexpr int kTickMs = 1000;

absl::Status CannotListen(const std::string& address, std::string_view why) {
  return absl::UnavailableError(
      core::Cat("cannot serve HTTP at ", address, ": ", why, "; change --http-listen"));
}

bool WouldBlock() { return errno == EAGAIN || errno == EINTR; }

bool IsWhole(std::string_view request) {
  return request.find("\r\n\r\n") != std::string_view::npos ||
         request.find("\n\n") != std::string_view::npos;
}

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(
    const std::string& address, core::MemoryPool& pool, Responder responder,
    std::shared_ptr<const core::Certificates> certificates) {
  const absl::StatusOr<core::HostPort> where = core::ParseHostPort(address, kDefaultHttpPort);
  if (!where.ok()) return where.status();
  const absl::StatusOr<std::vector<core::Address>> resolved = core::Address::Resolve(*where);
  if (!resolved.ok()) return CannotListen(address, core::Cat(resolved.status()));

  absl::StatusOr<core::Socket> listener = core::Listen(resolved->front());
  if (!listener.ok()) return CannotListen(address, core::Cat(listener.status()));
  return std::unique_ptr<HttpServer>(
      new HttpServer(*std::move(listener), pool, std::move(responder), std::move(certificates)));
}

HttpServer::HttpServer(core::Socket listener, core::MemoryPool& pool, Responder responder,
                       std::shared_ptr<const core::Certificates> certificates)
    : listener_(std::move(listener)),
      address_(listener_.address.ToString()),
      responder_(std::move(responder)),
      certificates_(std::move(certificates)),
      account_(pool),
      thread_([this] { Run(); }) {}

HttpServer::~HttpServer() {
  shutdown(listener_.fd.get(), SHUT_RDWR);  // The thread sees POLLHUP.
  thread_.join();
}

void HttpServer::Run() {
  pthread_setname_np(pthread_self(), "xrcbus-http");
  bool accepting = true;
  for (;;) {
    std::vector<pollfd> watched = {{listener_.fd.get(), accepting ? short{POLLIN} : short{0}}};
    for (const Connection& connection : connections_) {
      watched.push_back(
          {connection.stream.fd(), connection.sending() ? short{POLLOUT} : short{POLLIN}});
    }
    poll(watched.data(), watched.size(), accepting && connections_.empty() ? -1 : kTickMs);
    if ((watched.front().revents & POLLHUP) != 0) return;

    // Past their share, a response that nobody reads gives way to the new one.
    auto connection = connections_.begin();
    for (size_t i = 1; i < watched.size(); ++i) {
      const bool alive = watched[i].revents == 0 || Advance(*connection);
      connection->memory.Resize(connection->request.capacity() + connection->response.capacity());
      connection = alive && core::Now() < connection->deadline ? std::next(connection)
                                                               : connections_.erase(connection);
      while (account_.used() > account_.pool().limit() / 8 && connection != connections_.begin() &&
             std::next(connections_.begin()) != connection) {
        connections_.pop_front();
      }
    }
    // With no descriptor to spare the listener stays readable, so leave it alone for a turn.
    accepting = watched.front().revents == 0 || Accept();
  }
}

bool HttpServer::Accept() {
  core::Socket socket = core::Accept(listener_);
  if (!socket.fd.valid()) return WouldBlock();
  if (connections_.size() == kMostConnections) connections_.pop_front();
  connections_.push_back({core::ByteStream(std::move(socket)), core::Now() + kConnectionTime,
                          core::MemoryLease(account_)});
  if (certificates_ != nullptr) connections_.back().stream.StartTls(certificates_->Serve());
  return true;
}

bool HttpServer::Advance(Connection& connection) const {
  core::ByteStream& stream = connection.stream;
  if (connection.sending()) {
    connection.sent += stream.Write(std::string_view(connection.response).substr(connection.sent));
    // Closing with input unread would reset the connection and lose the response, so the peer
    // closes first.
    if (!connection.sending() && !connection.response.empty()) stream.EndWriting();
    return true;
  }
  do {
    std::array<char, 4096> block;
    const size_t received = stream.Read(block);
    if (received == 0) return stream.end().empty();
    if (!connection.response.empty()) return true;
    connection.request.append(block.data(), received);
    const bool whole = IsWhole(connection.request);
    if (whole || connection.request.size() >= kLongestRequest) {
      connection.response = Answer(connection, whole);
      return connection.sending();
    }
  } while (stream.more());
  return true;
}

std::string HttpServer::Answer(const Connection& connection, bool whole) const {
  const std::optional<HttpRequest> request = HttpRequest::Parse(connection.request);
  HttpResponse response;
  if (request) {
    response = responder_(*request, connection.stream.socket());
  } else if (whole) {
    response = HttpResponse::Line(400, "that is no HTTP/1 request");
  } else {
    response = HttpResponse::Line(
        431, core::Cat("a request may have ", kLongestRequest, " bytes at most"));
  }
  return request && request->method == "HEAD" ? response.Head() : response.Head() + response.body;
}

}  // namespace xrcbus::server
