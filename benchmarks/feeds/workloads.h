// Users' workloads, for any Bus. Each party is a process, each payload has 64 bytes, and each run
// prints one JSON object.

#ifndef XRCBUS_BENCHMARKS_FEEDS_WORKLOADS_H_
#define XRCBUS_BENCHMARKS_FEEDS_WORKLOADS_H_

#include <string>
#include <vector>

#include "benchmarks/feeds/feed.h"
#include "benchmarks/feeds/latencies.h"

namespace xrcbus::bench {

template <Bus System>
void RunWorkload(int argc, char** argv) {
  const std::vector<std::string> words(argv, argv + argc);
  const auto is = [&](std::string_view kind, size_t more) {
    return words.size() == 5 + more && words[4] == kind;
  };
  if (!is("feed", 1) && !is("churn", 1) && !is("flood", 1) && !is("request", 0) &&
      !is("paced", 1)) {
    Die("usage: " + words[0] +
        " ADDRESS WARMUP COUNT  feed|churn|flood SUBJECTS | request | paced PER_SECOND");
  }
  const Run run = {words[1], Number(words[2]), Number(words[3])};
  const uint64_t amount = words.size() > 5 ? Number(words[5]) : 1;
  if (run.warmup == 0 || run.count == 0 || amount == 0) Die("no number may be zero");
  if (is("request", 0)) {
    RunRequests<System>(run);
  } else if (is("paced", 1)) {
    RunPaced<System>(run, amount);
  } else {
    using feed::Kind;
    const Kind other = is("flood", 1) ? Kind::kFlood : Kind::kPlain;
    feed::RunFeed<System>(run, amount, is("churn", 1) ? Kind::kChurn : other);
  }
}

}  // namespace xrcbus::bench

#endif  // XRCBUS_BENCHMARKS_FEEDS_WORKLOADS_H_
