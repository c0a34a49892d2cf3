#include "tests/failures/source.h"

#include <cstring>
#include <stdexcept>
#include <utility>

namespace xrcbus::test {
namespace {

constexpr absl::Duration kPatience = absl::Minutes(2);

// Most are packed into frames, and a few span several.
size_t SizeOf(uint64_t number) { return number % 512 == 100 ? 40'000 : 16 + number * 37 % 400; }

void Require(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error("the publisher failed: " + status.ToString());
}

Client Connected(absl::StatusOr<Client> client) {
  Require(client.status());
  return *std::move(client);
}

}  // namespace

std::optional<uint64_t> NumberOf(std::string_view payload) {
  uint64_t number = 0;
  if (payload.size() < 2 * sizeof number) return std::nullopt;
  std::memcpy(&number, payload.data(), sizeof number);
  if (payload.size() != SizeOf(number) || !payload.ends_with(payload.substr(0, sizeof number))) {
    return std::nullopt;
  }
  return number;
}

Source::Source(const std::string& server, ClientOptions options)
    : client_(Connected(Client::Connect(server, std::move(options)))) {}

Source::~Source() {
  running_ = false;
  if (thread_.joinable()) thread_.join();
}

absl::Status Source::SendOne() {
  const uint64_t number = sent_;
  payload_.resize(SizeOf(number));
  std::memcpy(payload_.data(), &number, sizeof number);
  std::memcpy(payload_.data() + payload_.size() - sizeof number, &number, sizeof number);
  for (const char* lane : kLanes) {
    absl::Status status = client_.Publish(lane, payload_, {.timeout = kPatience});
    if (!status.ok()) return status;
  }
  ++sent_;
  return absl::OkStatus();
}

void Source::Send(uint64_t count) {
  for (uint64_t i = 0; i < count; ++i) Require(SendOne());
}

void Source::Start() {
  running_ = true;
  thread_ = std::thread([this] {
    while (running_ && outcome_.ok()) outcome_ = SendOne();
  });
}

uint64_t Source::Stop() {
  running_ = false;
  thread_.join();
  Require(outcome_);
  Require(client_.Flush(kPatience));
  return sent_;
}

}  // namespace xrcbus::test
