#include "softrdma/shm/fabric.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "softrdma/faults/injection.h"

namespace softrdma {
namespace {

constexpr int kDoorType = SOCK_SEQPACKET | SOCK_NONBLOCK;
constexpr int kHandOverTimeoutMs = 250;
constexpr std::chrono::milliseconds kRingRetryInterval{5};

// Kept apart from the node, so that admitting a group cannot fail and starts nothing.
struct Guests {
  std::mutex mutex;
  std::set<gid_t> groups;
  std::set<uid_t> users;
};

Guests& TheGuests() {
  static auto* const guests = new Guests;
  return *guests;
}

std::string DoorName(uint32_t node_number, uint32_t door) {
  return "door/" + std::to_string(node_number) + "/" + std::to_string(door);
}

// Built on the stack, since the data path rings bells.
class BellName {
 public:
  BellName(NodeId node, uint32_t bell)
      : end_(std::to_chars(text_.data() + 5, text_.data() + text_.size(), Pack(bell, node), 16)
                 .ptr) {}
  std::string_view get() const { return {text_.data(), end_}; }

 private:
  std::array<char, 24> text_{"bell/"};
  const char* end_;
};

std::vector<gid_t> GroupsOfPeer(const Fd& socket) {
  socklen_t size = 0;
  getsockopt(socket.get(), SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  std::vector<gid_t> groups(size / sizeof(gid_t));
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0) return {};
  return groups;
}

// Opens the arena among a process's descriptors. Of two with one number, takes neither: one is a
// dead node's, and the process itself will say which is meant.
Fd OpenThroughProc(pid_t pid, uint32_t node_number) {
  const std::string path = "/proc/" + std::to_string(pid) + "/fd";
  const std::unique_ptr<DIR, int (*)(DIR*)> directory(opendir(path.c_str()), closedir);
  if (directory == nullptr) return {};
  const std::string wanted = "/memfd:" + Arena::FileName(node_number) + " (deleted)";
  const auto is_wanted = [&](int at, const char* link) {
    std::array<char, 64> target;
    const ssize_t size = readlinkat(at, link, target.data(), target.size());
    return size > 0 && std::string_view(target.data(), size) == wanted;
  };
  const int at = dirfd(directory.get());
  Fd file;
  while (const dirent* const entry = readdir(directory.get())) {
    if (!is_wanted(at, entry->d_name)) continue;
    if (file) return {};
    file = Fd::Open([&] { return openat(at, entry->d_name, O_RDWR | O_CLOEXEC | O_NONBLOCK); });
  }
  return file;
}

Fd AwaitHandOver(const Fd& socket) {
  pollfd wanted{.fd = socket.get(), .events = POLLIN};
  Fd file;
  char byte = 0;
  if (poll(&wanted, 1, kHandOverTimeoutMs) <= 0) {
    errno = ETIMEDOUT;
  } else if (const ssize_t size = ReceivePacket(socket, &byte, 1, &file); !file) {
    errno = size > 0 ? EMFILE : ECONNRESET;
  }
  return file;
}

bool HasSpareDoor(uint32_t node_number) {
  const Fd socket = NewSocket(kDoorType);
  for (uint32_t door = 1; door <= kMaxHolders; ++door) {
    if (Connect(socket, DoorName(node_number, door)) != ECONNREFUSED) return true;
  }
  return false;
}

}  // namespace

uint32_t RandomBits() {
  auto bits = static_cast<uint32_t>(Clock::now().time_since_epoch().count());
  uint32_t drawn = 0;
  if (getrandom(&drawn, sizeof(drawn), GRND_NONBLOCK) > 0) bits ^= drawn;
  return bits;
}

Fd Fabric::Join() {
  ringer_ = NewSocket(SOCK_DGRAM);
  spare_ringer_ = NewSocket(SOCK_DGRAM);
  prober_ = NewSocket(SOCK_DGRAM);
  if (!ringer_ || !spare_ringer_ || !prober_) return {};
  Fd door;
  for (uint32_t number = 1; number < kMaxNodes - 1; ++number) {
    if (!door) door = NewSocket(kDoorType);
    if (!door) return {};
    if (Bind(door, DoorName(number, 0)) != 0) continue;
    if (HasSpareDoor(number)) {
      door.Close();
      continue;
    }
    self_ = Arena::Create(RandomBits() / kMaxNodes * kMaxNodes + number);
    if (self_ == nullptr || listen(door.get(), SOMAXCONN) != 0) return {};
    arenas_[number] = self_;
    return door;
  }
  errno = EUSERS;
  return {};
}

void Fabric::AdmitGroup(gid_t group) {
  const std::lock_guard lock(TheGuests().mutex);
  TheGuests().groups.insert(group);
}

void Fabric::TrustPeerOf(const Fd& socket) {
  const std::lock_guard lock(TheGuests().mutex);
  if (const std::optional<ucred> peer = PeerOf(socket)) TheGuests().users.insert(peer->uid);
}

bool Fabric::AdmitsPeerOf(const Fd& socket) {
  const std::optional<ucred> peer = PeerOf(socket);
  if (!peer) return false;
  if (peer->uid == geteuid()) return true;
  std::vector<gid_t> groups = GroupsOfPeer(socket);
  groups.push_back(peer->gid);
  const std::lock_guard lock(TheGuests().mutex);
  return TheGuests().users.contains(peer->uid) ||
         std::any_of(groups.begin(), groups.end(),
                     [&](gid_t group) { return TheGuests().groups.contains(group); });
}

std::shared_ptr<Arena> Fabric::Known(uint32_t node_number) {
  const std::lock_guard lock(mutex_);
  const auto found = arenas_.find(node_number);
  return found == arenas_.end() ? nullptr : found->second.lock();
}

std::shared_ptr<Arena> Fabric::Adopt(Fd file) {
  NodeId id = 0;
  if (fcntl(file.get(), F_GET_SEALS) < 0 || pread(file.get(), &id, sizeof(id), 0) <= 0) {
    return Null(EPROTO);
  }
  const std::lock_guard lock(mutex_);
  std::weak_ptr<Arena>& entry = arenas_[NumberOfNode(id)];
  std::shared_ptr<Arena> known = entry.lock();
  if (known != nullptr && known->id() == id) return known;
  std::shared_ptr<Arena> arena = Arena::Adopt(std::move(file));
  // A request can be read after its sender has died and its number has passed on.
  if (arena != nullptr && (known == nullptr || !known->alive())) entry = arena;
  return arena;
}

// `socket` is kept from one absent door to the next.
std::shared_ptr<Arena> Fabric::Knock(Fd& socket, uint32_t node_number, uint32_t door) {
  if (!socket) socket = NewSocket(kDoorType);
  if (!socket) return nullptr;
  if (const int error = Connect(socket, DoorName(node_number, door))) {
    return Null(error == ECONNREFUSED ? ENOENT : error);
  }
  const Fd connection = std::move(socket);
  const std::optional<ucred> peer = PeerOf(connection);
  if (!peer || !AdmitsPeerOf(connection)) return Null(ENOENT);
  Fd file = OpenThroughProc(peer->pid, node_number);
  if (!file) file = AwaitHandOver(connection);
  if (!file) return Null(errno == ECONNRESET ? ENOENT : errno);
  return Adopt(std::move(file));
}

std::shared_ptr<Arena> Fabric::FindNode(uint32_t node_number) {
  std::shared_ptr<Arena> arena = Known(node_number);
  if (arena != nullptr && arena->alive()) return arena;
  Fd socket;
  arena = Knock(socket, node_number, 0);
  if (arena != nullptr && !arena->alive()) return Null(ENOENT);
  return arena;
}

std::shared_ptr<Arena> Fabric::FindTarget(uint32_t qp_number) {
  if (NodeOf(qp_number) == 0) return Null(ENOENT);  // No node has that number, or its doors.
  const auto has_it = [&](const std::shared_ptr<Arena>& arena) {
    return arena != nullptr &&
           (arena->alive() || AnyAlive(arena->tables().holders[IndexOf(qp_number)]));
  };
  if (std::shared_ptr<Arena> arena = Known(NodeOf(qp_number)); has_it(arena)) return arena;
  Fd socket;
  int error = ENOENT;
  for (uint32_t door = 0; door <= kMaxHolders; ++door) {
    std::shared_ptr<Arena> arena = Knock(socket, NodeOf(qp_number), door);
    if (arena == nullptr && errno != ENOENT) error = errno;
    if (has_it(arena)) return arena;
  }
  return Null(error);
}

Fd Fabric::OpenSpareDoor(uint32_t node_number) {
  Fd socket = NewSocket(kDoorType);
  if (!socket) return {};
  for (uint32_t door = 1; door <= kMaxHolders; ++door) {
    if (Bind(socket, DoorName(node_number, door)) != 0) continue;
    if (listen(socket.get(), SOMAXCONN) != 0) return {};
    return socket;
  }
  errno = ENOMEM;
  return {};
}

bool Fabric::IsAlive(NodeId node) {
  const std::shared_ptr<Arena> arena = Known(NumberOfNode(node));
  if (arena != nullptr && arena->id() == node) return arena->alive();
  return Connect(prober_, BellName(node, kNodeBell).get()) != ECONNREFUSED;
}

bool Fabric::AnyAlive(const Holders& holders, NodeId except) {
  return std::any_of(holders.begin(), holders.end(), [&](const std::atomic<NodeId>& holder) {
    const NodeId node = holder.load();
    return node != 0 && node != except && IsAlive(node);
  });
}

Fd Fabric::OpenBell(uint32_t bell, int flags) const {
  Fd socket = NewSocket(SOCK_DGRAM | flags);
  if (!socket || Bind(socket, BellName(self_->id(), bell).get()) != 0) return {};
  return socket;
}

bool Fabric::Ring(NodeId node, uint32_t bell) {
  const auto lacks_memory = [](int error) { return error == ENOBUFS || error == ENOMEM; };
  const BellName name(node, bell);
  int error = SendByteTo(ringer_, name.get());
  if (error != EAGAIN && !lacks_memory(error)) return true;
  // Either that bell is full, and so is ringing, or unheard rings to others have used up the
  // ringer's buffer. A fresh socket settles it; the spare is there for when descriptors run out.
  const std::lock_guard lock(mutex_);
  if (!spare_ringer_) spare_ringer_ = NewSocket(SOCK_DGRAM);
  error = spare_ringer_ ? SendByteTo(spare_ringer_, name.get()) : ENOBUFS;
  if (error == 0) {
    spare_ringer_.Close();
    spare_ringer_ = NewSocket(SOCK_DGRAM);
  }
  if (!lacks_memory(error)) return true;
  owed_rings_.emplace(node, bell);
  loop_.SetTimer(this, Clock::now() + kRingRetryInterval);
  return false;
}

void Fabric::OnTimer() {
  std::unique_lock lock(mutex_);
  const auto owed = std::exchange(owed_rings_, {});
  lock.unlock();
  for (const auto& [node, bell] : owed) Ring(node, bell);
}

void Fabric::Notify(const Arena& arena, CqRecord& cq, bool solicited) {
  uint32_t armed = cq.armed.load();
  if (armed == 0 || ((armed & CqRecord::kSolicitedOnly) != 0 && !solicited)) return;
  // Disarming comes last: if this process dies halfway, the next sender rings instead.
  cq.fired.store(1);
  if (!Ring(arena.id(), cq.bell.load(kRelaxed))) return;
  InterceptData("wake");
  cq.armed.compare_exchange_strong(armed, 0);
}

void Door::OnReadable() {
  const Fd visitor = loop_.AcceptOrRefuse(listener_, nullptr);
  if (visitor && Fabric::AdmitsPeerOf(visitor)) SendPacket(visitor, "", 1, arena_->fd());
}

}  // namespace softrdma
