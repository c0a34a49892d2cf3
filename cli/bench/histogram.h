// Counts durations to within 1%, in constant time and space. It holds no pointer, so it can live
// in memory that processes share.

#ifndef XRCBUS_CLI_BENCH_HISTOGRAM_H_
#define XRCBUS_CLI_BENCH_HISTOGRAM_H_

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <limits>

namespace xrcbus::cli {

class Histogram {
 public:
  void Record(uint64_t ns) {
    // The bucket is the number of bits that are dropped, then the leading bits that are kept.
    const int dropped = std::max<int>(std::bit_width(ns), kKeptBits) - kKeptBits;
    ++buckets_[(uint64_t{kStep} * dropped) + (ns >> dropped)];
    ++count_;
    sum_ns_ += ns;
    min_ns_ = std::min(min_ns_, ns);
    max_ns_ = std::max(max_ns_, ns);
  }
  void Merge(const Histogram& other);

  uint64_t count() const { return count_; }
  // These need a count above zero.
  uint64_t min_ns() const { return min_ns_; }
  double mean_ns() const { return static_cast<double>(sum_ns_) / count_; }
  // The least duration that `fraction` of them do not exceed, rounded up: never flattering.
  uint64_t QuantileNs(double fraction) const;

 private:
  static constexpr int kKeptBits = 8;
  static constexpr int kStep = 1 << (kKeptBits - 1);

  std::array<uint64_t, kStep * (64 - kKeptBits + 2)> buckets_ = {};
  uint64_t count_ = 0;
  uint64_t sum_ns_ = 0;
  uint64_t min_ns_ = std::numeric_limits<uint64_t>::max();
  uint64_t max_ns_ = 0;
};

}  // namespace xrcbus::cli

#endif  // XRCBUS_CLI_BENCH_HISTOGRAM_H_
