#include "softrdma/faults/injection.h"

#include <csignal>
#include <mutex>
#include <thread>
#include <vector>

namespace softrdma {
namespace {

constexpr std::string_view kSetupCalls =
    " any open_device query_device query_port query_gid alloc_pd reg_mr alloc_mw "
    "create_comp_channel create_cq open_xrcd create_srq get_srq_num modify_srq create_qp open_qp "
    "modify_qp "
    "create_event_channel create_id migrate_id bind_addr listen resolve_addr resolve_route "
    "init_qp_attr connect accept establish ";

struct Rules {
  std::mutex mutex;
  std::vector<Rule> list;
};

Rules& TheRules() {
  static auto* const rules = new Rules;
  return *rules;
}

bool IsSetup(std::string_view call) { return call != "post_send" && !CannotFail(call); }

}  // namespace

bool IsCall(std::string_view call) {
  if (call.find(' ') != std::string_view::npos) return false;
  return !IsSetup(call) ||
         kSetupCalls.find(" " + std::string(call) + " ") != std::string_view::npos;
}

void AddRule(const Rule& rule) {
  const std::lock_guard lock(TheRules().mutex);
  TheRules().list.push_back(rule);
  if (IsDataPoint(rule.call)) injection.on_data_path = true;
}

void ClearRules() {
  const std::lock_guard lock(TheRules().mutex);
  TheRules().list.clear();
}

int Intercept(std::string_view call) {
  const bool setup = IsSetup(call);
  if (setup) ++injection.setup_calls;
  Rule action;
  {
    const std::lock_guard lock(TheRules().mutex);
    for (Rule& rule : TheRules().list) {
      if (rule.call != call && (rule.call != "any" || !setup)) continue;
      ++rule.seen;
      if (rule.seen < rule.nth || (rule.seen > rule.nth && !rule.onwards)) continue;
      ++injection.faults_fired;
      action.delay_ms += rule.delay_ms;
      if (rule.signal != 0) action.signal = rule.signal;
      if (rule.error != 0) action.error = rule.error;
      if (rule.effect) action.effect = rule.effect;
    }
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(action.delay_ms));
  if (action.effect) action.effect();
  if (action.signal != 0) raise(action.signal);
  return action.error;
}

}  // namespace softrdma
