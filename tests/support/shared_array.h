// An array in a file, which processes share. It starts as zeros, and the file is made if need be.

#ifndef XRCBUS_TESTS_SUPPORT_SHARED_ARRAY_H_
#define XRCBUS_TESTS_SUPPORT_SHARED_ARRAY_H_

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <span>
#include <stdexcept>
#include <string>

namespace xrcbus::test {

template <typename T>
class SharedArray {
 public:
  SharedArray(const std::string& path, size_t count) {
    const size_t size = count * sizeof(T);
    const int fd = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    void* memory = fd >= 0 && ftruncate(fd, static_cast<off_t>(size)) == 0
                       ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
                       : MAP_FAILED;
    if (fd >= 0) close(fd);
    if (memory == MAP_FAILED) throw std::runtime_error("cannot map " + path);
    all_ = {static_cast<T*>(memory), count};
  }
  SharedArray(const SharedArray&) = delete;
  SharedArray& operator=(const SharedArray&) = delete;
  ~SharedArray() { munmap(all_.data(), all_.size_bytes()); }

  std::span<T> all() const { return all_; }

 private:
  std::span<T> all_;
};

}  // namespace xrcbus::test

#endif  // XRCBUS_TESTS_SUPPORT_SHARED_ARRAY_H_
