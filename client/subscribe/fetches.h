// The descriptors whose payloads a client has yet to read, and the data frames behind them. None of
// these has been accepted, so if the connection ends they are dropped and the broker sends them
// again. A stream has one payload under way at a time. It does no I/O.

#ifndef XRCBUS_CLIENT_SUBSCRIBE_FETCHES_H_
#define XRCBUS_CLIENT_SUBSCRIBE_FETCHES_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>

#include "core/stream/one_sided.h"

namespace xrcbus::client {

class Fetches {
 public:
  struct Waiting {
    proto::FrameHeader header;
    std::string body;
    std::shared_ptr<core::Transfer> transfer;  // Once a descriptor's fetch has begun.
  };

  bool empty() const { return streams_.empty(); }
  bool MustWait(const proto::FrameHeader& header) const {
    return header.kind == proto::FrameKind::kData &&
           ((header.flags & proto::kDescribes) != 0 ||
            (!empty() && streams_.contains(header.stream)));
  }
  void Add(const proto::Frame& frame) {
    streams_[frame.header.stream].push_back({frame.header, std::string(frame.body)});
  }
  // Offers `take` the first frame of each stream, until it says false.
  template <typename Take>
  void Advance(Take take) {
    for (auto& [stream, frames] : streams_) {
      while (!frames.empty() && take(frames.front())) frames.pop_front();
    }
    std::erase_if(streams_, [](const auto& entry) { return entry.second.empty(); });
  }
  void Clear() { streams_.clear(); }

 private:
  std::map<uint16_t, std::deque<Waiting>> streams_;
};

}  // namespace xrcbus::client

#endif  // XRCBUS_CLIENT_SUBSCRIBE_FETCHES_H_
