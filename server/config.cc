#include "server/config.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/base/text.h"
#include "core/net/address.h"
#include "server/config_file.h"
#include "server/files.h"
#include "server/http_server.h"

namespace xrcbus::server {
namespace {

using core::Cat;

std::string Flag(const Assignment& assignment) { return Cat("--", assignment.setting->name); }

std::string Origin(const Assignment& assignment) {
  return assignment.place.empty() ? Flag(assignment)
                                  : Cat(assignment.place, ": ", assignment.setting->name);
}

// The checks open with the flag at fault, and may name a second that it conflicts with. Whichever
// of them the file set, the error gets that line.
absl::Status Locate(const absl::Status& error, std::vector<Assignment> assignments) {
  const std::string message(error.message());
  std::ranges::reverse(assignments);  // The last one took effect.
  for (const Assignment& assignment : assignments) {
    const std::string flag = Flag(assignment);
    if (message.starts_with(flag + " ") || message.starts_with(flag + ":")) {
      return absl::InvalidArgumentError(Origin(assignment) + message.substr(flag.size()));
    }
  }
  for (const Assignment& assignment : assignments) {
    if (message.find(Flag(assignment) + " ") == std::string::npos) continue;
    if (assignment.place.empty()) break;
    return absl::InvalidArgumentError(Cat(assignment.place, ": ", message));
  }
  return error;
}

absl::Status CheckHttp(const std::string& address) {
  if (address.empty()) return absl::OkStatus();
  const absl::Status parsed = core::ParseHostPort(address, kDefaultHttpPort).status();
  if (parsed.ok()) return absl::OkStatus();
  return absl::InvalidArgumentError(Cat("--http-listen is not ADDRESS:PORT: ", parsed));
}

absl::Status LoadCertificates(Config& config) {
  const core::Certificates::Files files = {config.tls_cert, config.tls_key, config.tls_ca};
  if ((files.cert + files.key + files.ca).empty() && config.nats.uplinks.empty())
    return absl::OkStatus();
  XRCBUS_ASSIGN_OR_RETURN(config.certificates, core::Certificates::Load(files));
  config.nats.certificates = config.certificates;
  if (const std::string complaint = config.certificates->Complaint(); !complaint.empty()) {
    config.warnings.push_back(Cat("the certificate in ", core::Printable(files.cert), " ",
                                  complaint, ", so clients will refuse it"));
  }
  if (!files.key.empty() && IsWorldReadable(files.key)) {
    config.warnings.push_back(
        Cat(core::Printable(files.key), " holds a key and any user may read it; use chmod o-r"));
  }
  return absl::OkStatus();
}

// With no users the broker can tell only its own host's clients apart.
absl::Status CheckClosed(const Config& config) {
  if (!config.broker.users.empty() || config.broker.allow_anonymous) return absl::OkStatus();
  const std::vector<std::pair<const char*, Values>> listeners = {
      {"--listen", config.broker.listen},
      {"--tcp-listen", config.broker.tcp_listen},
      {"--nats-listen", {config.nats.listen}},
      {"--http-listen", {config.http_listen}}};
  for (const auto& [flag, addresses] : listeners) {
    for (const std::string& address : addresses) {
      if (!IsBeyondLoopback(address)) continue;
      return absl::InvalidArgumentError(
          Cat(flag, " ", core::Printable(address),
              " is beyond loopback, and there are no users. Add one with xrcbus-broker --add-user "
              "NAME >>broker.toml and give --config broker.toml, or let anyone do anything with "
              "--allow-anonymous"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckTokensHidden(const Config& config) {
  if (!config.tls_cert.empty() || config.nats.allow_plaintext) return absl::OkStatus();
  for (const auto& [flag, address] : {std::pair("--nats-listen", config.nats.listen),
                                      std::pair("--http-listen", config.http_listen)}) {
    if (!IsBeyondLoopback(address)) continue;
    return absl::InvalidArgumentError(
        Cat(flag, " ", core::Printable(address),
            " is beyond loopback, and its clients would send their tokens in the clear. Give "
            "--tls-cert and --tls-key, or accept that with --allow-plaintext"));
  }
  return absl::OkStatus();
}

bool IsBeyondLoopback(const std::string& address) {
  const absl::StatusOr<core::HostPort> where = core::ParseHostPort(address);
  if (!where.ok()) return false;
  const auto resolved = core::Address::Resolve(*where);
  return resolved.ok() && !resolved->front().Unmapped().is_loopback();
}

absl::StatusOr<Config> LoadConfig(const CommandLine& command_line) {
  Config config;
  std::vector<Assignment> assignments;
  if (command_line.config_path) {
    absl::StatusOr<ConfigFile> file = ReadConfigFile(*command_line.config_path);
    if (!file.ok()) return file.status();
    assignments = std::move(file->assignments);
    config.broker.users = std::move(file->users);
    config.broker.stores = std::move(file->stores);
    for (const std::string& path : file->token_files) {
      if (!IsWorldReadable(path)) continue;
      config.warnings.push_back(
          Cat(core::Printable(path), " holds a token and any user may read it; use chmod o-r"));
    }
  }
  assignments.insert(assignments.end(), command_line.assignments.begin(),
                     command_line.assignments.end());

  for (const Assignment& assignment : assignments) {
    const absl::Status set = assignment.setting->binding.set(assignment.values, config);
    if (!set.ok()) return absl::InvalidArgumentError(Cat(Origin(assignment), ": ", set));
  }
  absl::Status checked = broker::CheckOptions(config.broker);
  checked.Update(nats::CheckOptions(config.nats));
  checked.Update(CheckHttp(config.http_listen));
  if (checked.ok()) checked = CheckClosed(config);
  if (checked.ok() && !config.broker.users.empty()) checked = CheckTokensHidden(config);
  if (checked.ok()) checked = LoadCertificates(config);
  if (!checked.ok()) return Locate(checked, std::move(assignments));
  return config;
}

}  // namespace xrcbus::server
