// A FIFO with random access that, unlike std::deque, stops allocating once it has grown.

#ifndef XRCBUS_CORE_BASE_RING_H_
#define XRCBUS_CORE_BASE_RING_H_

#include <algorithm>
#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

namespace xrcbus::core {

// Adding may move the elements.
template <typename T>
class Ring {
 public:
  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }

  T& operator[](size_t index) { return slots_[(head_ + index) & mask_]; }
  const T& operator[](size_t index) const { return slots_[(head_ + index) & mask_]; }
  T& front() { return (*this)[0]; }
  const T& front() const { return (*this)[0]; }
  T& back() { return (*this)[size_ - 1]; }
  const T& back() const { return (*this)[size_ - 1]; }

  T& push_back(T value) {
    if (size_ == slots_.size()) Grow();
    return (*this)[size_++] = std::move(value);
  }

  // Adds T(), for the caller to fill in where it lies.
  T& emplace_back() {
    if (size_ == slots_.size()) Grow();
    T& slot = (*this)[size_++];
    if constexpr (!kResetsOnPop) Reset(slot);
    return slot;
  }

  void pop_front() {
    if constexpr (kResetsOnPop) Reset(front());
    head_ = (head_ + 1) & mask_;
    --size_;
  }

  void pop_back() {
    if constexpr (kResetsOnPop) Reset(back());
    --size_;
  }

 private:
  static constexpr bool kResetsOnPop = !std::is_trivially_destructible_v<T>;

  // Assigning T() would build one on the stack, and stall on reading it back.
  static void Reset(T& slot) {
    std::destroy_at(&slot);
    std::construct_at(&slot);
  }

  [[gnu::noinline]] void Grow() {
    std::vector<T> larger(std::max<size_t>(4, 2 * size_));
    for (size_t i = 0; i < size_; ++i) larger[i] = std::move((*this)[i]);
    slots_ = std::move(larger);
    head_ = 0;
    mask_ = slots_.size() - 1;
  }

  std::vector<T> slots_;
  size_t mask_ = 0;
  size_t head_ = 0;
  size_t size_ = 0;
};

}  // namespace xrcbus::core

#endif  // XRCBUS_CORE_BASE_RING_H_
