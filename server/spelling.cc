#include "server/spelling.h"

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"

namespace xrcbus::server {
namespace {

// Edits that only insert or delete, so that "payload" is nearer "max-payload" than "backlog".
size_t Distance(std::string_view word, std::string_view candidate) {
  std::vector<size_t> row(candidate.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : word) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const bool same = absl::ascii_tolower(letter) == candidate[i - 1];
      diagonal = std::exchange(row[i], same ? diagonal : std::min(row[i], row[i - 1]) + 1);
    }
  }
  return row.back();
}

}  // namespace

std::string_view Nearest(std::string_view word, const std::vector<std::string_view>& candidates) {
  constexpr size_t kLongestCompared = 64;
  return std::ranges::min(candidates, {}, [word](std::string_view candidate) {
    return Distance(word.substr(0, kLongestCompared), candidate);
  });
}

}  // namespace xrcbus::server
