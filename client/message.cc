#include "xrcbus/message.h"

#include "client/cursor.h"
#include "proto/headers.h"

namespace xrcbus {

std::optional<std::string_view> Message::header(std::string_view name) const {
  for (const auto& [key, value] : proto::DecodeHeaders(headers_)) {
    if (key == name) return value;
  }
  return std::nullopt;
}

Headers Message::headers() const {
  const auto views = proto::DecodeHeaders(headers_);
  return {views.begin(), views.end()};
}

std::string Message::cursor() const { return cursor_->ToString(); }

}  // namespace xrcbus
