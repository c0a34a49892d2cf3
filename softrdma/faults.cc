#include "softrdma/faults.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <cstring>
#include <functional>
#include <vector>

#include "softrdma/cm/id.h"
#include "softrdma/faults/injection.h"
#include "softrdma/queues/qp.h"
#include "softrdma/start.h"

namespace softrdma {
namespace {

// Parsing gives one of these for each fault, and nothing happens until all have parsed.
using Effect = std::function<void()>;

// Splits `text` at the first `separator`, and returns what followed it.
std::optional<std::string_view> CutSuffix(std::string_view& text, char separator) {
  const size_t at = text.find(separator);
  if (at == std::string_view::npos) return std::nullopt;
  return std::exchange(text, text.substr(0, at)).substr(at + 1);
}

std::optional<uint64_t> ParseNumber(std::optional<std::string_view> text) {
  if (!text) return std::nullopt;
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text->begin(), text->end(), value);
  if (error != std::errc() || end != text->end()) return std::nullopt;
  return value;
}

int ParseErrno(std::string_view name) {
  for (int error = 1; error <= EHWPOISON; ++error) {
    const char* const its_name = strerrorname_np(error);
    if (its_name != nullptr && name == its_name) return error;
  }
  return 0;
}

std::optional<rdma_cm_event_type> ParseCmEvent(std::string_view name) {
  constexpr std::array<std::string_view, 16> kNames = {
      "ADDR_RESOLVED",    "ADDR_ERROR",     "ROUTE_RESOLVED", "ROUTE_ERROR",     "",
      "CONNECT_RESPONSE", "CONNECT_ERROR",  "UNREACHABLE",    "REJECTED",        "ESTABLISHED",
      "DISCONNECTED",     "DEVICE_REMOVAL", "MULTICAST_JOIN", "MULTICAST_ERROR", "ADDR_CHANGE",
      "TIMEWAIT_EXIT"};
  const auto* const found = std::ranges::find(kNames, name);
  if (name.empty() || found == kNames.end()) return std::nullopt;
  return static_cast<rdma_cm_event_type>(found - kNames.begin());
}

Effect OnNode(const std::function<void(Node&)>& effect) {
  return [effect] {
    Node* const node = StartDevice();
    if (node == nullptr) return;
    const std::lock_guard lock(node->control);
    effect(*node);
  };
}

Effect Raise(rdma_cm_event_type type, bool (CmId::*chosen)() const) {
  return OnNode([=](Node& node) {
    for (CmId* const id : node.cm_ids) {
      if ((id->*chosen)()) id->Raise(type);
    }
  });
}

// ACTION:CALL[@N[+]][=VALUE], already cut at the colon and the equals sign.
Effect ParseRule(std::string_view action, std::string_view call,
                 std::optional<std::string_view> value) {
  Rule rule;
  if (std::optional<std::string_view> nth = CutSuffix(call, '@')) {
    rule.onwards = nth->ends_with('+');
    if (rule.onwards) nth->remove_suffix(1);
    rule.nth = ParseNumber(nth).value_or(0);
  }
  rule.call = call;
  if (action == "fail" && !CannotFail(call)) rule.error = value ? ParseErrno(*value) : ENOMEM;
  if (action == "delay") rule.delay_ms = ParseNumber(value).value_or(0);
  if (action == "kill" && !value) rule.signal = SIGKILL;
  if (action == "stop" && !value) rule.signal = SIGSTOP;
  if (action == "break" && call == "post_send" && !value) rule.error = kBreakQp;
  if (action == "lose_ack" && call == "post_send" && !value) rule.error = kLoseAck;
  const std::optional<rdma_cm_event_type> event = ParseCmEvent(value.value_or(""));
  if (action == "cm_event" && !IsDataPoint(call) && event)
    rule.effect = Raise(*event, &CmId::IsAnEnd);
  if (!IsCall(call) || rule.nth == 0 ||
      (rule.error == 0 && rule.signal == 0 && rule.delay_ms == 0 && !rule.effect)) {
    return nullptr;
  }
  return [rule] { AddRule(rule); };
}

Effect SetPort(bool down) {
  return OnNode([down](Node& node) {
    if ((node.tables().port_down.exchange(down ? 1 : 0) != 0) == down) return;
    node.RaisePortEvent(down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
  });
}

Effect SetGidIndex(uint64_t index) {
  if (index >= kGidTableSize) return nullptr;
  return OnNode([index](Node& node) {
    if (injection.gid_index.exchange(index) != index) node.RaisePortEvent(IBV_EVENT_GID_CHANGE);
  });
}

// The MTU of a port is the largest of InfiniBand's that fits.
Effect SetPortMtu(uint64_t bytes) {
  if (bytes < BytesOf(IBV_MTU_256)) return nullptr;
  uint32_t mtu = IBV_MTU_4096;
  while (BytesOf(mtu) > bytes) --mtu;
  return OnNode([mtu](Node& node) { node.tables().port_mtu.store(mtu); });
}

void RemoveDevice(Node& node) {
  injection.device_removed = true;
  for (CmId* const id : node.cm_ids) id->OnDeviceRemoval();
  for (Context* const context : node.contexts) context->Disassociate();
}

Effect FailQps(std::string_view which) {
  const std::optional<uint64_t> number = ParseNumber(which);
  const int type = which == "rc"         ? IBV_QPT_RC
                   : which == "xrc_send" ? IBV_QPT_XRC_SEND
                   : which == "xrc_recv" ? IBV_QPT_XRC_RECV
                                         : 0;
  if (!number && type == 0) return nullptr;
  return OnNode([=](Node& node) {
    for (Qp* const qp : node.qps) {
      if (qp->qp_type == type || qp->qp_num == number) qp->Fail();
    }
  });
}

Effect RaiseOnConnections(std::string_view name) {
  const std::optional<rdma_cm_event_type> type = ParseCmEvent(name);
  return type ? Raise(*type, &CmId::IsConnected) : nullptr;
}

struct Switch {
  std::string_view name;
  std::atomic<bool>* value;
};
constexpr std::array<Switch, 7> kSwitches = {{
    {"no_xrc", &injection.no_xrc},
    {"no_open_qp", &injection.no_open_qp},
    {"no_windows", &injection.no_windows},
    {"no_peer_memory", &injection.no_peer_memory},
    {"strip_accept_data", &injection.strip_accept_data},
    {"strip_connect_data", &injection.strip_connect_data},
    {"trust_send_buffers", &injection.trust_send_buffers},
}};

Effect ParseFault(std::string_view name) {
  const std::optional<std::string_view> value = CutSuffix(name, '=');
  if (const auto call = CutSuffix(name, ':')) return ParseRule(name, *call, value);
  if (!value) {
    if (name == "clear") return ClearFaults;
    if (name == "remove_device") return OnNode(RemoveDevice);
    if (name == "restore_device") return [] { injection.device_removed = false; };
    if (name == "port_down" || name == "port_up") return SetPort(name == "port_down");
    const auto* const found = std::ranges::find(kSwitches, name, &Switch::name);
    if (found == kSwitches.end()) return nullptr;
    return [found] { *found->value = true; };
  }
  if (name == "qp_error") return FailQps(*value);
  if (name == "cm_event") return RaiseOnConnections(*value);
  const std::optional<uint64_t> number = ParseNumber(value);
  if (!number) return nullptr;
  if (name == "gid_index") return SetGidIndex(*number);
  if (name == "mtu") return SetPortMtu(*number);
  if (name == "memlock") return [number] { injection.memlock_bytes = *number; };
  if (name != "latency_us") return nullptr;
  return [number] {
    injection.latency_us = *number;
    injection.on_data_path = true;
  };
}

}  // namespace

bool InjectFaults(std::string_view faults) {
  std::vector<Effect> effects;
  while (!faults.empty()) {
    std::string_view fault = faults;
    faults = CutSuffix(fault, ',').value_or("");
    effects.push_back(ParseFault(fault));
    if (effects.back() == nullptr) return false;
  }
  for (const Effect& effect : effects) effect();
  return true;
}

void ClearFaults() {
  for (const Switch& each : kSwitches) *each.value = false;
  injection.on_data_path = false;
  injection.device_removed = false;
  injection.latency_us = 0;
  injection.memlock_bytes = UINT64_MAX;
  if (Node::IfStarted() != nullptr) {
    SetPort(false)();
    SetGidIndex(0)();
    SetPortMtu(BytesOf(IBV_MTU_4096))();
  }
  ClearRules();
}

void InjectCmEvent(rdma_cm_id* id, rdma_cm_event_type event, int status) {
  const std::lock_guard lock(Node::Get().control);
  CmId::Of(id).Raise(event, status);
}

Counters ReadCounters() {
  Counters counters{.setup_calls = injection.setup_calls, .faults_fired = injection.faults_fired};
  Node* const node = Node::IfStarted();
  if (node == nullptr) return counters;
  const std::lock_guard lock(node->control);
  for (const Qp* const qp : node->qps) {
    ++(qp->qp_type == IBV_QPT_RC         ? counters.rc_qps
       : qp->qp_type == IBV_QPT_XRC_SEND ? counters.xrc_send_qps
                                         : counters.xrc_recv_qps);
  }
  counters.srqs = node->srqs.size();
  counters.cqs = node->cq_indexes.in_use();
  counters.cm_ids = node->cm_ids.size();
  counters.registered_bytes = node->registered_bytes;
  counters.queue_bytes = node->queue_bytes;
  counters.rnr_waits = node->rnr_waits;
  counters.transport_retries = node->transport_retries;
  counters.changed_send_buffers = node->changed_send_buffers;
  counters.windows = node->windows.allocated();
  counters.bound_windows = node->windows.bound();
  counters.read_bytes = node->read_bytes;
  return counters;
}

}  // namespace softrdma
