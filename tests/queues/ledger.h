// What worker processes have done with each job, in a file that they and the test share.

#ifndef XRCBUS_TESTS_QUEUES_LEDGER_H_
#define XRCBUS_TESTS_QUEUES_LEDGER_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <string>

#include "tests/support/shared_array.h"

namespace xrcbus::test {

class Ledger {
 public:
  struct Entry {
    std::atomic<uint8_t> unmarked;  // Times that it came without redelivered().
    std::atomic<bool> done;
  };

  Ledger(const std::string& path, size_t jobs) : entries_(path, jobs) {}

  Entry& operator[](size_t job) { return entries_.all()[job]; }
  size_t done() const {
    return std::ranges::count_if(entries_.all(),
                                 [](const Entry& entry) { return entry.done.load(); });
  }
  size_t unmarked_repeats() const {
    return std::ranges::count_if(entries_.all(),
                                 [](const Entry& entry) { return entry.unmarked > 1; });
  }

 private:
  SharedArray<Entry> entries_;
};

}  // namespace xrcbus::test

#endif  // XRCBUS_TESTS_QUEUES_LEDGER_H_
