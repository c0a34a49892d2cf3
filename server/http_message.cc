#include "server/http_message.h"

#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <cstdint>

#include "core/base/text.h"

namespace xrcbus::server {

namespace http = boost::beast::http;

std::optional<HttpRequest> HttpRequest::Parse(std::string_view text) {
  http::request_parser<http::empty_body> parser;
  parser.header_limit(text.size());
  parser.body_limit(UINT64_MAX);  // It stops after the head.
  boost::beast::error_code error;
  parser.put(boost::asio::buffer(text.data(), text.size()), error);
  if (error || !parser.is_header_done()) return std::nullopt;
  const auto& head = parser.get();
  return HttpRequest{.method = std::string(head.method_string()),
                     .path = std::string(head.target().substr(0, head.target().find('?'))),
                     .authorization = std::string(head[http::field::authorization])};
}

std::string HttpResponse::Head() const {
  std::string head = core::Cat(
      "HTTP/1.1 ", status, " ", std::string(http::obsolete_reason(http::int_to_status(status))),
      "\r\nContent-Type: ", content_type, "\r\nContent-Length: ", body.size(),
      "\r\nConnection: close\r\nCache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n");
  for (const auto& [name, value] : headers) head += core::Cat(name, ": ", value, "\r\n");
  return head + "\r\n";
}

}  // namespace xrcbus::server
