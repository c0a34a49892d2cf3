// ZeroMQ's XSUB/XPUB proxy, over ipc sockets in the directory ADDRESS.
//
// No high-water mark, so nothing is dropped, and no topic frame, so a message is a single part.

#include <zmq.h>

#include "benchmarks/peers/workload.h"

namespace xrcbus::bench {
namespace {

void CheckZmq(int result, const char* action) {
  if (result < 0) Die(std::string("cannot ") + action + ": " + zmq_strerror(zmq_errno()));
}

using Handle = std::unique_ptr<void, int (*)(void*)>;

Handle NewContext() { return {zmq_ctx_new(), zmq_ctx_term}; }

Handle NewSocket(const Handle& context, int type) {
  Handle socket(zmq_socket(context.get(), type), zmq_close);
  const auto set = [&](int option, int value) {
    CheckZmq(zmq_setsockopt(socket.get(), option, &value, sizeof(value)), "set an option");
  };
  set(ZMQ_SNDHWM, 0);
  set(ZMQ_RCVHWM, 0);
  set(ZMQ_LINGER, 0);
  set(ZMQ_RECONNECT_IVL, 5);
  if (type == ZMQ_SUB) set(ZMQ_RCVTIMEO, 10);
  return socket;
}

std::string Inbound(const Work& work) { return "ipc://" + work.address + "/in"; }
std::string Outbound(const Work& work) { return "ipc://" + work.address + "/out"; }

class ZmqEndpoint : public Endpoint {
 public:
  ZmqEndpoint(const Work& work, bool publishes, Checker* checker) : checker_(checker) {
    zmq_msg_init(&message_);
    if (publishes) CheckZmq(zmq_connect(publisher_.get(), Inbound(work).c_str()), "connect");
    if (checker == nullptr) return;
    CheckZmq(zmq_setsockopt(subscriber_.get(), ZMQ_SUBSCRIBE, "", 0), "subscribe");
    CheckZmq(zmq_connect(subscriber_.get(), Outbound(work).c_str()), "connect");
  }
  ~ZmqEndpoint() override { zmq_msg_close(&message_); }

  void Publish(std::string_view message) override {
    CheckZmq(zmq_send(publisher_.get(), message.data(), message.size(), 0), "publish");
  }

  void Receive() override {
    const int size = zmq_msg_recv(&message_, subscriber_.get(), 0);
    if (size < 0 && zmq_errno() == EAGAIN) return;
    CheckZmq(size, "receive");
    checker_->Take({static_cast<const char*>(zmq_msg_data(&message_)), static_cast<size_t>(size)});
  }

 private:
  Checker* const checker_;
  Handle context_ = NewContext();
  Handle publisher_ = NewSocket(context_, ZMQ_PUB);
  Handle subscriber_ = NewSocket(context_, ZMQ_SUB);
  zmq_msg_t message_;
};

class ZeroMq : public System {
  std::string device() const override { return "Unix sockets"; }

  void Relay(const Work& work, const std::atomic<bool>& stop) override {
    const Handle context = NewContext();
    const Handle in = NewSocket(context, ZMQ_XSUB);
    const Handle out = NewSocket(context, ZMQ_XPUB);
    CheckZmq(zmq_bind(in.get(), Inbound(work).c_str()), "bind");
    CheckZmq(zmq_bind(out.get(), Outbound(work).c_str()), "bind");
    const int result = zmq_proxy(in.get(), out.get(), nullptr);
    if (!stop) CheckZmq(result, "relay");
  }

  std::unique_ptr<Endpoint> Connect(const Work& work, bool publishes, Checker* checker) override {
    return std::make_unique<ZmqEndpoint>(work, publishes, checker);
  }
};

}  // namespace
}  // namespace xrcbus::bench

int main(int argc, char** argv) {
  xrcbus::bench::ZeroMq system;
  return RunWorkload(system, argc, argv);
}
