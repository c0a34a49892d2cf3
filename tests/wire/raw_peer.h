// A client that sends whatever bytes it is given, over RC.

#ifndef XRCBUS_TESTS_WIRE_RAW_PEER_H_
#define XRCBUS_TESTS_WIRE_RAW_PEER_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/control_stream.h"
#include "core/receive_pool.h"
#include "core/send_queue.h"
#include "verbs/cm.h"

namespace xrcbus::test {

// What cannot be set up throws.
class RawPeer {
 public:
  RawPeer(const std::string& address, const std::string& private_data);
  ~RawPeer();

  // The private data of the reject, if it was rejected.
  const std::optional<std::string>& rejection() const { return rejection_; }

  void SendBytes(std::string_view bytes);
  void SendFrame(const proto::FrameHeader& header, std::string_view body);
  void Send(const proto::Control& message);
  // The next control message of that kind, or an error from the broker.
  proto::Control Await(proto::Control::BodyCase wanted);

  // Says hello, and goes on to a session over RC unless `baseline`.
  proto::Welcome Start(bool baseline);

 private:
  verbs::CmEvent NextEvent();
  void Poll();

  std::unique_ptr<verbs::Device> device_;
  std::unique_ptr<verbs::CompletionQueue> cq_;
  std::unique_ptr<verbs::Region> outgoing_;
  std::unique_ptr<core::ReceivePool> incoming_;
  std::unique_ptr<verbs::QueuePair> qp_;
  std::unique_ptr<verbs::CmChannel> channel_;
  std::unique_ptr<verbs::CmId> id_;
  std::optional<std::string> rejection_;
  core::ControlReader reader_{size_t{1} << 20};
  bool sending_ = false;
};

}  // namespace xrcbus::test

#endif  // XRCBUS_TESTS_WIRE_RAW_PEER_H_
