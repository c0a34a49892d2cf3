// A client that writes its own frames, and so lacks the SDK's manners: it will send data before
// hello, or on a subject that it was told not to use. What cannot be set up throws.

#ifndef XRCBUS_TESTS_OPERATE_RAW_PEER_H_
#define XRCBUS_TESTS_OPERATE_RAW_PEER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/control_stream.h"
#include "proto/control.pb.h"
#include "proto/frame.h"
#include "verbs/cm.h"
#include "verbs/memory.h"
#include "verbs/queues.h"

namespace xrcbus::test {

class RawPeer {
 public:
  enum class Kind { kXrc, kRc, kOlder };

  // Connects, and says nothing.
  RawPeer(const std::string& address, Kind kind);

  // Says hello and, if it is welcome, finishes the handshake. Otherwise the broker's error.
  absl::Status LogIn(const std::string& token);
  void Send(const proto::Control& message);
  // One message in one frame, on the first stream.
  void Publish(std::string_view subject);
  // The next control message with this body, or else the error that ends the connection.
  absl::StatusOr<proto::Control> Await(proto::Control::BodyCase body);
  // The subjects of the messages that have come over RC, once there are `count`.
  std::vector<std::string> AwaitSubjects(size_t count);

  const std::string& accept_data() const { return accept_data_; }
  // Every control message so far.
  const std::vector<proto::Control>& heard() const { return heard_; }

 private:
  verbs::CmEvent AwaitEvent(rdma_cm_event_type type);
  absl::Status Upgrade();
  char* Buffer(size_t index) const;
  void PostReceive(size_t index);
  void SendFrame(verbs::QueuePair& qp, const proto::FrameHeader& header, std::string_view body);
  void Poll();

  const Kind kind_;
  std::unique_ptr<verbs::CmChannel> channel_;
  std::unique_ptr<verbs::Device> device_;
  std::unique_ptr<verbs::Region> region_;
  std::unique_ptr<verbs::CompletionQueue> cq_;
  verbs::Owned<ibv_xrcd> domain_{nullptr, nullptr};
  std::unique_ptr<verbs::SharedReceiveQueue> srq_;
  std::unique_ptr<verbs::QueuePair> rc_;
  std::unique_ptr<verbs::QueuePair> initiator_;
  std::unique_ptr<verbs::CmId> id_;

  std::string accept_data_;
  proto::Welcome welcome_;
  core::ControlReader reader_{size_t{1} << 20};
  std::vector<proto::Control> heard_;
  size_t awaited_ = 0;  // Of heard_.
  std::vector<std::string> subjects_;
  size_t frames_sent_ = 0;
  uint64_t next_sequence_ = 0;
};

}  // namespace xrcbus::test

#endif  // XRCBUS_TESTS_OPERATE_RAW_PEER_H_
