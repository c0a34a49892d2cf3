#include "softrdma/tests/station.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "softrdma/softrdma.h"

namespace softrdma::testing {
namespace {

template <typename T>
T* Made(T* object, const char* what) {
  Require(object != nullptr, what);
  return object;
}

void AwaitReadable(int fd, const char* what) {
  pollfd wanted{.fd = fd, .events = POLLIN};
  Require(poll(&wanted, 1, 60'000) == 1, what);
}

ibv_context* OpenTheDevice() {
  ibv_device** const devices = GetDeviceList(nullptr);
  ibv_context* const context = OpenDevice(devices[0]);
  FreeDeviceList(devices);
  return Made(context, "open the device");
}

ibv_xrcd* OpenDomain(ibv_context* context, int fd) {
  ibv_xrcd_init_attr attr{
      .comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, .fd = fd, .oflags = O_CREAT};
  return Made(OpenXrcd(context, &attr), "open a domain");
}

sockaddr_in Loopback(uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

size_t PatternLength(size_t room, uint64_t sequence) {
  return sizeof(sequence) + 1 + sequence * 7919 % (room - sizeof(sequence));
}

}  // namespace

void Require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "process %d could not %s (errno: %m)\n", getpid(), what);
  std::abort();
}

void Connect(ibv_qp* qp, uint32_t peer, const Link& link) {
  ibv_qp_attr attr{.path_mtu = link.mtu,
                   .rq_psn = link.receive_psn,
                   .sq_psn = link.send_psn,
                   .dest_qp_num = peer,
                   .qp_access_flags = link.reads == 0 ? 0U : unsigned{IBV_ACCESS_REMOTE_READ},
                   .ah_attr = {.dlid = 1, .port_num = 1},
                   .max_rd_atomic = link.reads,
                   .max_dest_rd_atomic = link.reads,
                   .min_rnr_timer = 1,
                   .port_num = 1,
                   .timeout = link.timeout,
                   .retry_cnt = 7,
                   .rnr_retry = link.rnr_retry};
  const auto move = [&](ibv_qp_state state, int mask) {
    attr.qp_state = state;
    Require(ModifyQp(qp, &attr, IBV_QP_STATE | mask) == 0, "modify a QP");
  };
  move(IBV_QPS_RESET, 0);
  move(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  move(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  move(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                        IBV_QP_MAX_QP_RD_ATOMIC);
}

ibv_qp_state StateOf(ibv_qp* qp) {
  ibv_qp_attr attr{};
  ibv_qp_init_attr init_attr{};
  Require(QueryQp(qp, &attr, IBV_QP_STATE, &init_attr) == 0, "query a QP");
  return attr.qp_state;
}

uint32_t NumberOf(ibv_srq* srq) {
  uint32_t number = 0;
  Require(GetSrqNum(srq, &number) == 0, "get an SRQ's number");
  return number;
}

int ReadDepthOf(rdma_cm_id* id) {
  ibv_qp_attr attr{.qp_state = IBV_QPS_RTS};
  int mask = 0;
  Require(CmInitQpAttr(id, &attr, &mask) == 0, "get a QP's attributes");
  return attr.max_rd_atomic;
}

Station::Station(size_t cell_bytes, size_t cells)
    : cell_bytes_(cell_bytes),
      buffer_(cell_bytes * cells),
      context_(OpenTheDevice()),
      pd_(Made(AllocPd(context_), "allocate a PD")),
      mr_(Made(RegMr(pd_, buffer_.data(), buffer_.size(), IBV_ACCESS_LOCAL_WRITE), "register")),
      channel_(Made(CreateCompChannel(context_), "create a channel")),
      cq_(Made(CreateCq(context_, 8 * kDepth, nullptr, channel_, 0), "create a CQ")) {
  fcntl(channel_->fd, F_SETFL, O_NONBLOCK);
}

void Station::CloseContext() {
  Require(CloseDevice(std::exchange(context_, nullptr)) == 0, "close a context");
}

Station::~Station() {
  if (context_ == nullptr) return;
  while (!qps_.empty()) Destroy(qps_.back());
  while (!srqs_.empty()) Destroy(srqs_.back());
  Require((domain_ == nullptr || CloseXrcd(domain_) == 0) && DestroyCq(cq_) == 0 &&
              DestroyCompChannel(channel_) == 0 && DeregMr(mr_) == 0 && DeallocPd(pd_) == 0 &&
              CloseDevice(context_) == 0,
          "close a station");
}

void Station::JoinDomain(const std::string& path) {
  const int fd = open(path.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
  Require(fd >= 0, "open a domain's file");
  domain_ = OpenDomain(context_, fd);
  close(fd);
}

ibv_xrcd* Station::domain() {
  if (domain_ == nullptr) domain_ = OpenDomain(context_, -1);
  return domain_;
}

ibv_qp* Station::Make(ibv_qp_type type) {
  ibv_qp_init_attr_ex attr{.qp_type = type};
  if (type == IBV_QPT_XRC_RECV) {
    attr.comp_mask = IBV_QP_INIT_ATTR_XRCD;
    attr.xrcd = domain();
  } else {
    attr.comp_mask = IBV_QP_INIT_ATTR_PD;
    attr.pd = pd_;
    attr.send_cq = cq_;
    attr.cap = {.max_send_wr = kDepth, .max_send_sge = 1, .max_inline_data = kInlineBytes};
  }
  if (type == IBV_QPT_RC) {
    attr.recv_cq = cq_;
    attr.cap.max_recv_wr = kDepth;
    attr.cap.max_recv_sge = 1;
  }
  return qps_.emplace_back(Made(CreateQpEx(context_, &attr), "create a QP"));
}

ibv_qp* Station::OpenTarget(uint32_t number) {
  ibv_qp_open_attr attr{
      .comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
      .qp_num = number,
      .xrcd = domain(),
      .qp_type = IBV_QPT_XRC_RECV};
  ibv_qp* const qp = OpenQp(context_, &attr);
  return qp == nullptr ? nullptr : qps_.emplace_back(qp);
}

ibv_srq* Station::MakeSrq(uint32_t depth) {
  ibv_srq_init_attr_ex attr{.attr = {.max_wr = depth, .max_sge = 1},
                            .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                         IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                            .srq_type = IBV_SRQT_XRC,
                            .pd = pd_,
                            .xrcd = domain(),
                            .cq = cq_};
  return srqs_.emplace_back(Made(CreateSrqEx(context_, &attr), "create an SRQ"));
}

void Station::Destroy(ibv_qp* qp) {
  std::erase(qps_, qp);
  Require(DestroyQp(qp) == 0, "destroy a QP");
}

void Station::Destroy(ibv_srq* srq) {
  std::erase(srqs_, srq);
  Require(DestroySrq(srq) == 0, "destroy an SRQ");
}

ibv_sge Station::SgeOf(uint64_t cell, size_t length) {
  return {reinterpret_cast<uintptr_t>(Cell(cell).data()), static_cast<uint32_t>(length), mr_->lkey};
}

int Station::Receive(ibv_qp* qp, uint64_t cell) {
  ibv_sge sge = SgeOf(cell, cell_bytes_);
  ibv_recv_wr request{.wr_id = cell, .sg_list = &sge, .num_sge = 1};
  ibv_recv_wr* bad = nullptr;
  return ibv_post_recv(qp, &request, &bad);
}

int Station::Receive(ibv_srq* srq, uint64_t cell) {
  ibv_sge sge = SgeOf(cell, cell_bytes_);
  ibv_recv_wr request{.wr_id = cell, .sg_list = &sge, .num_sge = 1};
  ibv_recv_wr* bad = nullptr;
  return ibv_post_srq_recv(srq, &request, &bad);
}

int Station::Send(ibv_qp* qp, uint64_t cell, size_t length, uint32_t srq, unsigned flags) {
  ibv_sge sge = SgeOf(cell, length);
  ibv_send_wr request;  // Zeroing all of it would show in the benchmarks.
  request.wr_id = cell;
  request.next = nullptr;
  request.sg_list = &sge;
  request.num_sge = 1;
  request.opcode = IBV_WR_SEND;
  request.send_flags = flags;
  request.imm_data = 0;
  request.qp_type.xrc.remote_srqn = srq;
  ibv_send_wr* bad = nullptr;
  return ibv_post_send(qp, &request, &bad);
}

int Station::SendText(ibv_qp* qp, uint64_t cell, std::string_view text, uint32_t srq) {
  std::ranges::copy(text, Cell(cell).begin());
  return Send(qp, cell, text.size(), srq);
}

std::optional<ibv_wc> Station::Poll() {
  ibv_wc wc;
  const int count = ibv_poll_cq(cq_, 1, &wc);
  Require(count >= 0, "poll");
  return count == 0 ? std::nullopt : std::optional(wc);
}

ibv_wc Station::Await() {
  while (true) {
    if (const std::optional<ibv_wc> wc = Poll()) return *wc;
    ibv_req_notify_cq(cq_, 0);
    if (const std::optional<ibv_wc> wc = Poll()) return *wc;
    AwaitReadable(channel_->fd, "get a completion");
    ibv_cq* cq = nullptr;
    void* cq_context = nullptr;
    if (GetCqEvent(channel_, &cq, &cq_context) == 0) AckCqEvents(cq, 1);
  }
}

ibv_event_type Station::AwaitAsyncEvent() {
  AwaitReadable(context_->async_fd, "get an async event");
  ibv_async_event event{};
  Require(GetAsyncEvent(context_, &event) == 0, "read an async event");
  AckAsyncEvent(&event);
  return event.event_type;
}

Manager::Manager() : channel_(Made(CmCreateEventChannel(), "create an event channel")) {}
Manager::~Manager() { CmDestroyEventChannel(channel_); }

rdma_cm_id* Manager::Listen() {
  rdma_cm_id* id = nullptr;
  sockaddr_in address = Loopback(0);
  Require(CmCreateId(channel_, &id, nullptr, RDMA_PS_TCP) == 0 &&
              CmBindAddr(id, reinterpret_cast<sockaddr*>(&address)) == 0 && CmListen(id, 0) == 0,
          "listen");
  return id;
}

rdma_cm_id* Manager::Dial(uint16_t port, uint32_t qp_number, void (*set_options)(rdma_cm_id*)) {
  rdma_cm_id* id = nullptr;
  sockaddr_in address = Loopback(port);
  rdma_conn_param param{.private_data = "c",
                        .private_data_len = 1,
                        .responder_resources = kReads,
                        .initiator_depth = kReads,
                        .qp_num = qp_number};
  Require(CmCreateId(channel_, &id, nullptr, RDMA_PS_TCP) == 0, "create an id");
  set_options(id);
  Require(CmResolveAddr(id, nullptr, reinterpret_cast<sockaddr*>(&address), 0) == 0 &&
              Await().type == RDMA_CM_EVENT_ADDR_RESOLVED && CmResolveRoute(id, 0) == 0 &&
              Await().type == RDMA_CM_EVENT_ROUTE_RESOLVED && CmConnect(id, &param) == 0,
          "connect");
  return id;
}

Manager::Event Manager::Await() {
  AwaitReadable(channel_->fd, "get a CM event");
  rdma_cm_event* event = nullptr;
  Require(CmGetEvent(channel_, &event) == 0, "read a CM event");
  const auto* const data = static_cast<const char*>(event->param.conn.private_data);
  const Event copy{event->event, event->status, event->id, event->param.conn.qp_num,
                   data == nullptr ? '\0' : *data};
  CmAckEvent(event);
  return copy;
}

size_t WritePattern(std::span<char> cell, uint64_t sequence) {
  const size_t length = PatternLength(cell.size(), sequence);
  std::memset(cell.data(), static_cast<int>(sequence % 251), length);
  std::memcpy(cell.data(), &sequence, sizeof(sequence));
  return length;
}

std::optional<uint64_t> ReadPattern(std::span<char> cell, size_t length) {
  uint64_t sequence = 0;
  std::memcpy(&sequence, cell.data(), sizeof(sequence));
  const char* const fill = cell.data() + sizeof(sequence);
  if (length != PatternLength(cell.size(), sequence) ||
      static_cast<uint8_t>(*fill) != sequence % 251 ||
      std::memcmp(fill, fill + 1, length - sizeof(sequence) - 1) != 0) {
    return std::nullopt;
  }
  return sequence;
}

}  // namespace softrdma::testing
