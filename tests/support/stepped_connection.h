// For simulations, which move a client's frames by hand and never sleep.

#ifndef XRCBUS_TESTS_SUPPORT_STEPPED_CONNECTION_H_
#define XRCBUS_TESTS_SUPPORT_STEPPED_CONNECTION_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <string_view>

#include "core/transport/client_transport.h"

namespace xrcbus::test {

// Keeps a copy of each frame.
struct FrameQueue final : core::Link {
  bool Send(const proto::FrameHeader& header, std::string_view body,
            std::string_view tail) override {
    frames.emplace_back(proto::Bytes(header)).append(body).append(tail);
    return true;
  }
  void Post() override {}

  std::deque<std::string> frames;
};

// A connection with no descriptors and no buffers to lend.
class SteppedConnection : public core::ClientConnection {
 public:
  void Post() override {}
  void Release(uint64_t /*buffer*/) override {}
  std::shared_ptr<void> receive_memory() const override { return nullptr; }
  void Arm() override {}
  int wake_fd() const override { return -1; }
  void TakeWakeUp() override {}
  int event_fd() const override { return -1; }
  absl::Status TakeEvents() override { return absl::OkStatus(); }
};

}  // namespace xrcbus::test

#endif  // XRCBUS_TESTS_SUPPORT_STEPPED_CONNECTION_H_
