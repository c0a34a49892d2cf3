// Runs any number of schedules, or replays one.
//
//     simulate FIRST_SEED COUNT     counts what happened, and stops at the first violation
//     simulate SEED                 prints each event of one schedule

#include <iostream>

#include "absl/strings/numbers.h"
#include "tests/simulation/simulation.h"

int main(int argc, char** argv) {
  using xrcbus::simulation::Bug;
  using xrcbus::simulation::Outcome;
  uint64_t first = 0;
  uint64_t count = 1;
  if (argc < 2 || argc > 3 || !absl::SimpleAtoi(argv[1], &first) ||
      (argc == 3 && !absl::SimpleAtoi(argv[2], &count))) {
    std::cerr << "usage: simulate FIRST_SEED COUNT, or simulate SEED\n";
    return 2;
  }
  std::map<std::string, uint64_t> events;
  for (uint64_t seed = first; seed - first < count; ++seed) {
    const Outcome outcome = Simulate(seed, Bug::kNone, argc == 2 ? &std::cout : nullptr);
    if (!outcome.violation.empty()) {
      std::cout << "seed " << seed << ": " << outcome.violation << '\n';
      return 1;
    }
    for (const auto& [event, times] : outcome.events) events[event] += times;
  }
  for (const auto& [event, times] : events) std::cout << times << '\t' << event << '\n';
  std::cout << count << "\tschedules passed\n";
  return 0;
}
