// The device's side of faults.h: the faults in force, and the points at which they strike.

#ifndef SOFTRDMA_FAULTS_INJECTION_H_
#define SOFTRDMA_FAULTS_INJECTION_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace softrdma {

// Each send asks `on_data_path` and, while that is false, nothing else.
struct Injection {
  std::atomic<bool> on_data_path = false;
  std::atomic<bool> device_removed = false;
  std::atomic<bool> no_xrc = false;
  std::atomic<bool> no_open_qp = false;
  std::atomic<bool> no_windows = false;
  std::atomic<bool> no_peer_memory = false;
  std::atomic<bool> strip_accept_data = false;
  std::atomic<bool> strip_connect_data = false;
  std::atomic<bool> trust_send_buffers = false;
  std::atomic<uint32_t> gid_index = 0;
  std::atomic<uint64_t> latency_us = 0;
  std::atomic<uint64_t> memlock_bytes = UINT64_MAX;

  alignas(64) std::atomic<uint64_t> setup_calls = 0;
  std::atomic<uint64_t> faults_fired = 0;
};

inline constinit Injection injection;

// Besides errno values, what a rule can tell the data path to do.
inline constexpr int kBreakQp = -1;
inline constexpr int kLoseAck = -2;

// What happens at the nth call of one name.
struct Rule {
  std::string call;
  uint64_t nth = 1;
  bool onwards = false;
  uint64_t seen = 0;
  int error = 0;
  int signal = 0;
  uint64_t delay_ms = 0;
  std::function<void()> effect;
};

void AddRule(const Rule& rule);
void ClearRules();

// What a rule may name. Moments inside a send, and calls that are no step of a set-up, cannot fail.
bool IsCall(std::string_view call);
inline bool IsMoment(std::string_view call) { return call == "copy" || call == "wake"; }
inline bool IsDataPoint(std::string_view call) { return call == "post_send" || IsMoment(call); }
inline bool CannotFail(std::string_view call) {
  return IsMoment(call) || call == "query_qp" || call == "destroy_qp";
}

// Counts a call, and applies the rules that name it. Returns 0, or the error to fail it with.
int Intercept(std::string_view call);

inline int InterceptData(std::string_view point) {
  return injection.on_data_path.load(std::memory_order_relaxed) ? Intercept(point) : 0;
}

}  // namespace softrdma

#endif  // SOFTRDMA_FAULTS_INJECTION_H_
