#include "client/subscribe/cursor.h"

#include <charconv>

#include "core/base/subject.h"
#include "core/base/text.h"
#include "proto/frame.h"

namespace xrcbus::client {

absl::StatusOr<Cursor> Cursor::Parse(std::string_view text) {
  std::vector<uint64_t> numbers;
  bool valid = !text.ends_with('.');
  for (std::string_view rest = text; valid && !rest.empty();) {
    const std::string_view field = core::TakeToken(rest);
    const auto [end, error] =
        std::from_chars(field.begin(), field.end(), numbers.emplace_back(), 16);
    valid = error == std::errc() && end == field.end();
  }
  if (!valid || numbers.size() < 2 || numbers.size() > 2 + proto::kMaxShards || numbers[0] != 1) {
    return absl::InvalidArgumentError(
        core::Cat("bad cursor ", core::Quote(text), ": use one that came with a message"));
  }
  return Cursor(numbers[1], {numbers.begin() + 2, numbers.end()});
}

std::string Cursor::ToString() const {
  constexpr size_t kField = 17;
  std::string text(1 + kField * (1 + positions_.size()), '1');
  char* end = &text[1];
  const auto add = [&end](uint64_t number) {
    *end = '.';
    end = std::to_chars(end + 1, end + kField, number, 16).ptr;
  };
  add(broker_id_);
  for (const uint64_t position : positions_) add(position);
  text.resize(end - text.data());
  return text;
}

}  // namespace xrcbus::client
