#include "verbs/provider_records.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace xrcbus::verbs {
namespace {

// The releases of rdma-core in which struct mlx4_qp starts with the ibv_qp, and struct mlx5_qp has
// only a struct mlx5_resource before it. To add a release, read those and mlx5_open_qp.
constexpr int kFirstRelease = 13;
constexpr int kLastRelease = 64;
constexpr size_t kMlx5ResourceSize = 8;

// The name of the file that has the context's provider; empty if there is none.
std::string ProviderLibrary(ibv_context* context) {
  const verbs_context* extended = verbs_get_ctx_op(context, open_qp);
  Dl_info found = {};
  if (extended == nullptr || dladdr(reinterpret_cast<void*>(extended->open_qp), &found) == 0)
    return "";
  std::error_code error;
  return std::filesystem::canonical(found.dli_fname, error).filename();
}

}  // namespace

std::optional<size_t> OpenedHandleOffset(std::string_view library) {
  // As in libmlx5.so.1.24.44.0, which is of release 44.0.
  const std::vector<std::string> parts = absl::StrSplit(std::string(library), '.');
  int release = 0;
  if (parts.size() < 5 || !absl::SimpleAtoi(parts[4], &release) || release < kFirstRelease ||
      release > kLastRelease) {
    return std::nullopt;
  }
  if (parts[0] == "libmlx5") return kMlx5ResourceSize;
  if (parts[0] == "libmlx4") return 0;
  return std::nullopt;
}

ProviderRecords::~ProviderRecords() {
  for (void* block : blocks_) std::free(block);
}

void ProviderRecords::Add(ibv_xrcd* domain) {
  offset_ = OpenedHandleOffset(ProviderLibrary(domain->context));
  if (offset_) blocks_.push_back(domain);  // It starts its record.
}

void ProviderRecords::Add(ibv_qp* opened) {
  if (offset_) blocks_.push_back(reinterpret_cast<char*>(opened) - *offset_);
}

}  // namespace xrcbus::verbs
