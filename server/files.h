// Reading the small files that configure a broker.

#ifndef XRCBUS_SERVER_FILES_H_
#define XRCBUS_SERVER_FILES_H_

#include <string>

#include "absl/status/statusor.h"

namespace xrcbus::server {

// The whole file, without a UTF-8 byte-order mark. Refuses UTF-16, and anything over 16 MiB.
absl::StatusOr<std::string> ReadText(const std::string& path);

// A file's one line, without the whitespace around it. Errors never quote it.
absl::StatusOr<std::string> ReadSecret(const std::string& path);

// Whether the file's mode lets every user read it.
bool IsWorldReadable(const std::string& path);

}  // namespace xrcbus::server

#endif  // XRCBUS_SERVER_FILES_H_
