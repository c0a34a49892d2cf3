// Counts this process's allocations and system calls. Reading the counts makes neither.

#ifndef XRCBUS_TESTS_SPEED_METER_H_
#define XRCBUS_TESTS_SPEED_METER_H_

#include <cstdint>

namespace xrcbus::test {

// From now on, for good, counts the system calls of this thread and of all that it starts. Throws
// if the kernel cannot. Later calls do nothing.
void StartCountingSystemCalls();

uint64_t SystemCalls();
// The number of the latest one, for failure messages.
int LastSystemCall();

// Those of every thread, through malloc or anything built on it.
uint64_t Allocations();

}  // namespace xrcbus::test

#endif  // XRCBUS_TESTS_SPEED_METER_H_
