// A benchmark's result as a row of a table, or as a line of JSON.

#ifndef XRCBUS_CLI_BENCH_REPORT_H_
#define XRCBUS_CLI_BENCH_REPORT_H_

#include <string>

#include "cli/bench/measure.h"

namespace xrcbus::cli {

// What was measured and on which device, then the names of the columns.
std::string TableHeading(const Plan& plan, const Result& result);
std::string TableRow(const Plan& plan, const Result& result);
std::string JsonLine(const Plan& plan, const Result& result);

}  // namespace xrcbus::cli

#endif  // XRCBUS_CLI_BENCH_REPORT_H_
