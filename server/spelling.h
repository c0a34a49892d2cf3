// Finding the key or flag that someone meant.

#ifndef XRCBUS_SERVER_SPELLING_H_
#define XRCBUS_SERVER_SPELLING_H_

#include <string_view>
#include <vector>

namespace xrcbus::server {

// The candidate that is the fewest edits from `word`. There must be at least one.
std::string_view Nearest(std::string_view word, const std::vector<std::string_view>& candidates);

}  // namespace xrcbus::server

#endif  // XRCBUS_SERVER_SPELLING_H_
