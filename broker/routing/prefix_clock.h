// Remembers roughly which part of the subject space something last happened in, in fixed memory.
//
// A subject has six keys: nothing; its first token; that with its second, its third or its fourth;
// and all of it. A pattern has one: all of it if it has no wildcard, nothing if it starts with one,
// and otherwise its first token with the last of those three that is no wildcard. So a pattern that
// matches a subject has one of that subject's keys, and `md.*.AAPL` says nothing of other symbols.
// Keys are hashed into slots, and sharing a slot only makes an answer more cautious.

#ifndef XRCBUS_BROKER_ROUTING_PREFIX_CLOCK_H_
#define XRCBUS_BROKER_ROUTING_PREFIX_CLOCK_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "core/base/subject.h"

namespace xrcbus::broker {

class PrefixClock {
 public:
  using Slot = uint16_t;
  static constexpr size_t kTokens = 4;
  using SubjectSlots = std::array<Slot, kTokens + 2>;

  static SubjectSlots OfSubject(std::string_view subject) {
    SubjectSlots slots = {0, Hash(subject)};
    const std::string_view first = subject.substr(0, subject.find('.'));
    for (size_t place = 0; place < kTokens; ++place) {
      // A short subject has its own key again for the tokens that it lacks.
      slots[2 + place] = subject.empty() ? slots[1] : Hash(first, place, core::TakeToken(subject));
    }
    return slots;
  }
  static Slot OfPattern(std::string_view pattern) {
    const std::string_view first = pattern.substr(0, pattern.find('.'));
    bool literal = true;
    Slot slot = 0;
    std::string_view rest = pattern;
    for (size_t place = 0; !rest.empty(); ++place) {
      const std::string_view token = core::TakeToken(rest);
      const bool wildcard = token == "*" || token == ">";
      if (wildcard && place == 0) return 0;
      if (!wildcard && place < kTokens) slot = Hash(first, place, token);
      literal = literal && !wildcard;
    }
    return literal ? Hash(pattern) : slot;
  }

  // The number of ticks so far, and that of a slot's last, which is zero if it has had none.
  uint64_t now() const { return now_; }
  uint64_t at(Slot slot) const {
    const std::unique_ptr<Page>& page = pages_[slot / kPageSlots];
    return page == nullptr ? all_at_ : (*page)[slot % kPageSlots];
  }
  void Tick(Slot slot) {
    std::unique_ptr<Page>& page = pages_[slot / kPageSlots];
    if (page == nullptr) (page = std::make_unique<Page>())->fill(all_at_);
    (*page)[slot % kPageSlots] = ++now_;
  }
  void TickAll() {
    pages_ = {};
    all_at_ = ++now_;
  }

 private:
  static constexpr size_t kSlots = 8192;
  static constexpr size_t kPageSlots = 256;
  using Page = std::array<uint64_t, kPageSlots>;

  static Slot Hash(std::string_view start, size_t place = kTokens, std::string_view token = {}) {
    const std::hash<std::string_view> hash;
    return 1 + (hash(start) + (2 * place + 3) * hash(token)) % (kSlots - 1);
  }

  uint64_t now_ = 0;
  uint64_t all_at_ = 0;
  std::array<std::unique_ptr<Page>, kSlots / kPageSlots> pages_;  // Null until one has a tick.
};

}  // namespace xrcbus::broker

#endif  // XRCBUS_BROKER_ROUTING_PREFIX_CLOCK_H_
