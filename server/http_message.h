// HTTP/1 requests without bodies, and responses after which the connection closes. It does no I/O.

#ifndef XRCBUS_SERVER_HTTP_MESSAGE_H_
#define XRCBUS_SERVER_HTTP_MESSAGE_H_

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace xrcbus::server {

struct HttpRequest {
  // Null unless `text` starts with a whole and well-formed head.
  static std::optional<HttpRequest> Parse(std::string_view text);

  std::string method;
  std::string path;  // Without the query.
  std::string authorization;
};

struct HttpResponse {
  static HttpResponse Line(unsigned status, std::string_view text) {
    return {.status = status, .body = std::string(text) + "\n"};
  }

  // All that goes before the body.
  std::string Head() const;

  unsigned status = 200;
  std::string_view content_type = "text/plain; charset=utf-8";
  std::string body;
  std::vector<std::pair<std::string_view, std::string_view>> headers;
};

}  // namespace xrcbus::server

#endif  // XRCBUS_SERVER_HTTP_MESSAGE_H_
