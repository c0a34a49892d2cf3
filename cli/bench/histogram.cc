#include "cli/bench/histogram.h"

#include <cmath>
#include <cstddef>

namespace xrcbus::cli {

void Histogram::Merge(const Histogram& other) {
  for (size_t i = 0; i < buckets_.size(); ++i) buckets_[i] += other.buckets_[i];
  count_ += other.count_;
  sum_ns_ += other.sum_ns_;
  min_ns_ = std::min(min_ns_, other.min_ns_);
  max_ns_ = std::max(max_ns_, other.max_ns_);
}

uint64_t Histogram::QuantileNs(double fraction) const {
  // Less a little, since 0.9999 * 10000 is a shade over 9999 in binary.
  const double rank = std::max(1.0, std::ceil((fraction * count_) - 1e-6));
  uint64_t seen = 0;
  for (size_t i = 0; i < buckets_.size(); ++i) {
    seen += buckets_[i];
    if (seen < rank) continue;
    const size_t dropped = std::max<size_t>(i / kStep, 1) - 1;
    const uint64_t kept = i - (kStep * dropped);
    return std::min(((kept + 1) << dropped) - 1, max_ns_);
  }
  return max_ns_;
}

}  // namespace xrcbus::cli
