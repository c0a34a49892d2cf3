// The connection manager.

#include <future>
#include <vector>

#include "tests/conformance/fixtures.h"
#include "tests/conformance/peer.h"

namespace conformance {
namespace {

using std::chrono_literals::operator""ms;

constexpr size_t kConnectBytes = 56;
constexpr size_t kAcceptBytes = 196;
constexpr size_t kRejectBytes = 148;

constexpr int kNoListener = 8;
constexpr int kStaleConnection = 10;
constexpr int kConsumerReject = 28;

std::string Padded(std::string bytes, size_t size) {
  bytes.resize(size);
  return bytes;
}

rdma_conn_param ParametersFor(const Qp& qp) {
  rdma_conn_param parameters = Parameters();
  parameters.qp_num = qp->qp_num;
  return parameters;
}

// Brings up a QP of one's own exactly as rdma_cm would.
void FollowConnection(const Qp& qp, const Id& id) {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    ibv_qp_attr attributes{.qp_state = state};
    int mask = 0;
    MUST(rdma_init_qp_attr(id.get(), &attributes, &mask));
    MUST(ibv_modify_qp(qp.get(), &attributes, mask));
  }
}

// The parameter is how much to send; the limit caps it.
class PrivateData : public Unconnected, public testing::WithParamInterface<size_t> {
 protected:
  static std::string Bytes(size_t limit) { return std::string(std::min(GetParam(), limit), 'p'); }
};

TEST_P(PrivateData, OfConnectAndAcceptArrivesPaddedToTheLimit) {
  ASSERT_EQ(TryConnect(Parameters(Bytes(kConnectBytes))), 0);
  EXPECT_EQ(AwaitRequest().private_data, Padded(Bytes(kConnectBytes), kConnectBytes));
  ASSERT_EQ(TryAccept(Parameters(Bytes(kAcceptBytes))), 0);
  EXPECT_EQ(client_cm_.Await(RDMA_CM_EVENT_ESTABLISHED).private_data,
            Padded(Bytes(kAcceptBytes), kAcceptBytes));
}

TEST_P(PrivateData, OfRejectArrivesPaddedToTheLimit) {
  ASSERT_EQ(TryConnect(), 0);
  AwaitRequest();
  const std::string bytes = Bytes(kRejectBytes);
  ASSERT_EQ(rdma_reject(server_id_.get(), bytes.data(), bytes.size()), 0);
  const CmEvent rejected = client_cm_.Await(RDMA_CM_EVENT_REJECTED);
  EXPECT_EQ(rejected.status, kConsumerReject);
  EXPECT_EQ(rejected.private_data, Padded(bytes, kRejectBytes));
}

INSTANTIATE_TEST_SUITE_P(NoneSomeAndAll, PrivateData, testing::Values(0, 5, 255));

using Connecting = Unconnected;

TEST_F(Connecting, OversizedConnectIsInvalid) {
  EXPECT_EQ(TryConnect(Parameters(std::string(kConnectBytes + 1, 'p'))), EINVAL);
  EXPECT_TRUE(server_cm_.Quiet());
}

TEST_F(Connecting, OversizedAcceptIsInvalidAndSpoilsTheId) {
  ASSERT_EQ(TryConnect(), 0);
  AwaitRequest();
  EXPECT_EQ(TryAccept(Parameters(std::string(kAcceptBytes + 1, 'p'))), EINVAL);
  EXPECT_EQ(TryAccept(), EINVAL);
}

TEST_F(Connecting, OversizedRejectIsInvalid) {
  ASSERT_EQ(TryConnect(), 0);
  AwaitRequest();
  const std::string bytes(kRejectBytes + 1, 'p');
  EXPECT_EQ(ErrorOf(rdma_reject(server_id_.get(), bytes.data(), bytes.size())), EINVAL);
}

TEST_F(Connecting, NoListenerRejectsWith8) {
  // The port stays bound, so that no other program's listener can take it.
  const Id silent = server_cm_.MakeId();
  sockaddr_storage address = ServerAddress(0);
  MUST(rdma_bind_addr(silent.get(), AsSockaddr(address)));
  client_id_ = client_cm_.Resolve(PortOf(silent.get()));
  ASSERT_EQ(TryConnect(), 0);
  EXPECT_EQ(client_cm_.Await(RDMA_CM_EVENT_REJECTED).status, kNoListener);
}

TEST_F(Connecting, QpNumberStillInUseRejectsWith10) {
  const Qp qp = client_.MakeRc();
  Connect(ParametersFor(qp));
  const Manager other_cm;
  const Id again = other_cm.Resolve(PortOf(listener_.get()));
  rdma_conn_param parameters = ParametersFor(qp);
  ASSERT_EQ(rdma_connect(again.get(), &parameters), 0);
  EXPECT_EQ(other_cm.Await(RDMA_CM_EVENT_REJECTED).status, kStaleConnection);
}

TEST_F(Connecting, PortInUseCannotBeBound) {
  const Id second = server_cm_.MakeId();
  sockaddr_storage address = ServerAddress(PortOf(listener_.get()));
  EXPECT_EQ(ErrorOf(rdma_bind_addr(second.get(), AsSockaddr(address))), EADDRINUSE);
}

TEST_F(Connecting, WildcardListenerGivesEachRequestItsDevice) {
  sockaddr_storage any{.ss_family = ServerAddress(0).ss_family};
  listener_ = server_cm_.MakeId();
  MUST(rdma_bind_addr(listener_.get(), AsSockaddr(any)));
  MUST(rdma_listen(listener_.get(), 1));
  EXPECT_EQ(listener_->verbs, nullptr);
  client_id_ = client_cm_.Resolve(PortOf(listener_.get()));
  Connect();
  EXPECT_EQ(server_id_->verbs, server_.context());
}

TEST_F(Connecting, RequestsBeyondTheBacklogAreDroppedSilentlyAndRetried) {
  constexpr int kBacklog = 2;
  listener_ = server_cm_.Listen(kBacklog);
  std::vector<Qp> qps;
  std::vector<Id> ids;
  for (int i = 0; i <= kBacklog; ++i) {
    qps.push_back(client_.MakeRc());
    ids.push_back(client_cm_.Resolve(PortOf(listener_.get())));
  }
  const auto began = Clock::now();
  for (int i = 0; i <= kBacklog; ++i) {
    rdma_conn_param parameters = ParametersFor(qps[i]);
    ASSERT_EQ(rdma_connect(ids[i].get(), &parameters), 0);
  }
  EXPECT_FALSE(Readable(client_cm_.channel()->fd, 1500ms));
  for (int i = 0; i <= kBacklog; ++i) {
    ids.emplace_back(server_cm_.Await(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  }
  EXPECT_GT(Clock::now() - began, 3000ms) << "the last request was queued, not dropped";
}

TEST_F(Connecting, RejectedIdCannotConnectAgain) {
  ASSERT_EQ(TryConnect(), 0);
  AwaitRequest();
  MUST(rdma_reject(server_id_.get(), nullptr, 0));
  client_cm_.Await(RDMA_CM_EVENT_REJECTED);
  EXPECT_EQ(TryConnect(), EINVAL);
}

TEST_F(Connecting, RnrTimerIsLeftAtZeroAndRnrRetryComesFromThePeer) {
  rdma_conn_param request = Parameters();
  rdma_conn_param reply = Parameters();
  request.rnr_retry_count = 2;
  reply.rnr_retry_count = 5;
  Connect(request, reply);
  EXPECT_EQ(AttributesOf(client_id_->qp).rnr_retry, 5);
  EXPECT_EQ(AttributesOf(server_id_->qp).rnr_retry, 2);
  EXPECT_EQ(AttributesOf(client_id_->qp).min_rnr_timer, 0);
  EXPECT_EQ(AttributesOf(server_id_->qp).min_rnr_timer, 0);
}

TEST_F(Connecting, OwnQpSurvivesDisconnectAndServesANewIdAfterReset) {
  const Qp qp = client_.MakeRc();
  for (const char* message : {"first", "second"}) {
    Connect(ParametersFor(qp));
    FollowConnection(qp, client_id_);
    server_.Receive(server_id_->qp);
    client_.Send(qp.get(), message);
    EXPECT_EQ(server_.Message(), message);
    EXPECT_EQ(client_.Completion().status, IBV_WC_SUCCESS);

    MUST(rdma_disconnect(client_id_.get()));
    server_cm_.Await(RDMA_CM_EVENT_DISCONNECTED);
    MUST(rdma_disconnect(server_id_.get()));
    client_cm_.Await(RDMA_CM_EVENT_DISCONNECTED);
    EXPECT_EQ(StateOf(qp.get()), IBV_QPS_RTS);

    MoveTo(qp.get(), IBV_QPS_RESET);
    client_id_.reset();
    client_id_ = client_cm_.Resolve(PortOf(listener_.get()));
  }
}

TEST_F(Connecting, KilledPeerDisconnectsButNothingFlushesUntilOwnDisconnect) {
  Peer peer;
  peer.Connect(PortOf(listener_.get()));
  AwaitRequest();
  ASSERT_EQ(TryAccept(), 0);
  server_cm_.Await(RDMA_CM_EVENT_ESTABLISHED);
  const uint64_t posted = server_.Receive(server_id_->qp);

  peer.Kill();
  server_cm_.Await(RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_TRUE(server_.Quiet());
  EXPECT_EQ(StateOf(server_id_->qp), IBV_QPS_RTS);

  ASSERT_EQ(rdma_disconnect(server_id_.get()), 0);
  const ibv_wc flushed = server_.Completion();
  EXPECT_EQ(flushed.status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(flushed.wr_id, posted);
}

TEST_F(Connecting, DestroyingAnIdWaitsForItsEventsToBeAcknowledged) {
  Id id = client_cm_.MakeId();
  sockaddr_storage source = ClientAddress();
  sockaddr_storage destination = ServerAddress(PortOf(listener_.get()));
  MUST(rdma_resolve_addr(id.get(), AsSockaddr(source), AsSockaddr(destination), 5000));
  rdma_cm_event* event = nullptr;
  MUST(rdma_get_cm_event(client_cm_.channel(), &event));
  auto destroyed = std::async(std::launch::async, rdma_destroy_id, id.release());
  EXPECT_EQ(destroyed.wait_for(kQuiet), std::future_status::timeout);
  MUST(rdma_ack_cm_event(event));
  EXPECT_EQ(destroyed.get(), 0);
}

using Connection = Connected;

TEST_F(Connection, DisconnectedIdCannotConnectAgain) {
  MUST(rdma_disconnect(client_id_.get()));
  server_cm_.Await(RDMA_CM_EVENT_DISCONNECTED);
  MUST(rdma_disconnect(server_id_.get()));
  client_cm_.Await(RDMA_CM_EVENT_DISCONNECTED);
  EXPECT_EQ(StateOf(client_id_->qp), IBV_QPS_ERR);
  EXPECT_EQ(TryConnect(), EINVAL);
}

TEST_F(Connection, QpsOnItsPathOutliveItButAnEndedIdGivesNoPath) {
  const Qp sender = client_.MakeRc();
  const Qp receiver = server_.MakeRc();
  Join(sender, receiver);
  server_id_.reset();
  client_cm_.Await(RDMA_CM_EVENT_DISCONNECTED);
  MUST(rdma_disconnect(client_id_.get()));

  ibv_qp_attr attributes{.qp_state = IBV_QPS_RTR};
  int mask = 0;
  EXPECT_EQ(ErrorOf(rdma_init_qp_attr(client_id_.get(), &attributes, &mask)), EINVAL);
  client_id_.reset();
  server_.Receive(receiver.get());
  client_.Send(sender.get(), "still here");
  EXPECT_EQ(server_.Message(), "still here");
}

}  // namespace
}  // namespace conformance
