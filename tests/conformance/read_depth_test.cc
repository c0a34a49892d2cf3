// How rdma_cm settles the number of RDMA READs that each end makes, and serves, at a time.

#include <cstdint>
#include <ostream>

#include "tests/conformance/fixtures.h"
#include "tests/conformance/one_sided.h"

namespace conformance {
namespace {

struct Depths {
  int serves;
  int makes;
  bool operator==(const Depths&) const = default;
  friend void PrintTo(const Depths& depths, std::ostream* out) {
    *out << "serves " << depths.serves << ", makes " << depths.makes;
  }
};

rdma_conn_param Offering(Depths depths, uint32_t qp_number = 0) {
  rdma_conn_param parameters = Parameters();
  parameters.responder_resources = static_cast<uint8_t>(depths.serves);
  parameters.initiator_depth = static_cast<uint8_t>(depths.makes);
  parameters.qp_num = qp_number;
  return parameters;
}

ibv_qp_attr Advised(const Id& id, ibv_qp_state state) {
  ibv_qp_attr attributes{.qp_state = state};
  int mask = 0;
  MUST(rdma_init_qp_attr(id.get(), &attributes, &mask));
  return attributes;
}

Depths DepthsOf(const CmEvent& event) { return {event.responder_resources, event.initiator_depth}; }
Depths DepthsOf(const Id& id) {
  return {Advised(id, IBV_QPS_RTR).max_dest_rd_atomic, Advised(id, IBV_QPS_RTS).max_rd_atomic};
}
bool MayBeRead(const Id& id) {
  return (Advised(id, IBV_QPS_INIT).qp_access_flags & IBV_ACCESS_REMOTE_READ) != 0;
}

class ReadDepth : public Unconnected {
 protected:
  const Qp of_client_ = client_.MakeRc();
  const Qp of_server_ = server_.MakeRc();
};

TEST_F(ReadDepth, ComesFromTheRequestAndThenFromTheReply) {
  MUST(TryConnect(Offering({.serves = 4, .makes = 2}, of_client_->qp_num)));
  EXPECT_EQ(DepthsOf(AwaitRequest()), (Depths{.serves = 2, .makes = 4}));
  EXPECT_EQ(DepthsOf(server_id_), (Depths{.serves = 2, .makes = 4}));
  EXPECT_TRUE(MayBeRead(server_id_));

  MUST(TryAccept(Offering({.serves = 1, .makes = 2}, of_server_->qp_num)));
  EXPECT_EQ(DepthsOf(server_id_), (Depths{.serves = 1, .makes = 2}));
  EXPECT_EQ(DepthsOf(client_cm_.Await(RDMA_CM_EVENT_CONNECT_RESPONSE)),
            (Depths{.serves = 2, .makes = 1}));
  EXPECT_EQ(DepthsOf(client_id_), (Depths{.serves = 2, .makes = 1}));
  EXPECT_TRUE(MayBeRead(client_id_));
}

TEST_F(ReadDepth, IsNoneForAClientThatOffersNone) {
  MUST(TryConnect(Offering({.serves = 0, .makes = 0}, of_client_->qp_num)));
  AwaitRequest();
  EXPECT_EQ(DepthsOf(server_id_), (Depths{.serves = 0, .makes = 0}));
  EXPECT_FALSE(MayBeRead(server_id_));
}

TEST_F(ReadDepth, IsNoneForAServerThatGrantsNone) {
  Connect(Offering({.serves = 4, .makes = 4}, of_client_->qp_num),
          Offering({.serves = 0, .makes = 0}, of_server_->qp_num));
  EXPECT_EQ(DepthsOf(client_id_), (Depths{.serves = 0, .makes = 0}));
  EXPECT_FALSE(MayBeRead(client_id_));
}

TEST_F(ReadDepth, TheMostThatAServerTakesIsWhatWasOffered) {
  Connect(
      Offering({.serves = 4, .makes = 2}, of_client_->qp_num),
      Offering({.serves = RDMA_MAX_RESP_RES, .makes = RDMA_MAX_INIT_DEPTH}, of_server_->qp_num));
  EXPECT_EQ(DepthsOf(client_id_), (Depths{.serves = 4, .makes = 2}));
}

TEST_F(ReadDepth, LetsTheQueuePairsOfRdmaCmReadBothWays) {
  Connect(Offering({.serves = 4, .makes = 4}), Offering({.serves = 4, .makes = 4}));
  const auto expect_read = [](Endpoint& reader, const Id& id, const Endpoint& owner) {
    const Exposed far(owner.pd());
    const ibv_sge mine = reader.Buffer("--");
    EXPECT_EQ(Perform(reader, id->qp, {mine}, {IBV_WR_RDMA_READ, far.At(0), far.key}).status,
              IBV_WC_SUCCESS);
    EXPECT_EQ(Endpoint::Contents(mine), far.bytes.substr(1, 2));
  };
  expect_read(client_, client_id_, server_);
  expect_read(server_, server_id_, client_);
}

}  // namespace
}  // namespace conformance
