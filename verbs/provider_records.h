// Frees what a provider leaves on the heap when a context is closed with XRC handles in it.
//
// A provider frees its record of a handle only in ibv_destroy_qp, in which libmlx5 crashes if the
// handle was opened. The record is one block from calloc that owns nothing else, and no table
// points to it, so once its context is closed it can be given to free. That needs the place of the
// ibv_qp in the block, which rdma-core does not publish. So it is done only for the libraries and
// releases whose source has been read. With any other, the records stay: about 1 kB for a handle.

#ifndef XRCBUS_VERBS_PROVIDER_RECORDS_H_
#define XRCBUS_VERBS_PROVIDER_RECORDS_H_

#include <infiniband/verbs.h>

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

namespace xrcbus::verbs {

// Where the ibv_qp lies in the record of the provider whose file is `library`, if that is known.
std::optional<size_t> OpenedHandleOffset(std::string_view library);

// Destroy it after the context has been closed.
class ProviderRecords {
 public:
  ProviderRecords() = default;
  ProviderRecords(const ProviderRecords&) = delete;
  ProviderRecords& operator=(const ProviderRecords&) = delete;
  ~ProviderRecords();

  void Add(ibv_xrcd* domain);
  void Add(ibv_qp* opened);  // In that domain.

 private:
  std::optional<size_t> offset_;
  std::vector<void*> blocks_;
};

}  // namespace xrcbus::verbs

#endif  // XRCBUS_VERBS_PROVIDER_RECORDS_H_
