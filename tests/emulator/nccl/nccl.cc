// A libnccl.so.2 for programs that run over the emulator, with a process for each rank. What NCCL's
// manual leaves undefined is a fault of the device here:
//
//   order     Ranks whose next operations differ in kind, count or type.
//   graphs    Ranks of which only some launch a graph, or whose graphs are of different captures.
//   memory    A buffer that is not wholly in the device's memory, or buffers that overlap other
//   than
//             in place.
//
// Two ranks on one device are refused. NCCL_HOSTID says which processes share a machine, as it does
// for NCCL. Nothing has a deadline. An operation whose peer is gone waits until an abort, and sets
// the asynchronous error only if that peer was on another machine. After an abort, operations end
// as if they had worked, and ncclCommAbort returns only when the graphs that hold any are gone.
//
// EMULATED_NCCL_VERSION sets the version's code. If EMULATED_NCCL_STALLS is set, ncclCommInitRank
// never returns, as behind a firewall.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <system_error>
#include <thread>

#include "tests/emulator/emulator.h"
#include "tests/emulator/libraries.h"
#include "tests/emulator/nccl/mesh.h"

namespace sardine::emulator {

struct UniqueId {
  std::array<char, 128> name;
};

namespace {

enum NcclResult : int {
  kSuccess = 0,
  kSystemError = 2,
  kInvalidArgument = 4,
  kInvalidUsage = 5,
  kRemoteError = 6,
};

constexpr std::array<size_t, 12> kTypeBytes = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};

struct Identity {
  size_t host = 0;
  int device = 0;
  int ranks = 0;
};

enum class Verb : uint8_t { kAllGather, kSend, kRecv };

// What the ranks of an operation must agree on.
struct Header {
  Verb verb = Verb::kAllGather;
  int type = 0;
  size_t count = 0;
  // 0 for a plain launch. Otherwise, how many operations these ranks had run together when this one
  // first ran, which is the same only for graphs of one capture.
  int64_t capture = 0;

  bool operator==(const Header&) const = default;
};

struct Communicator {
  Communicator(const UniqueId& id, int ranks, int rank)
      : rank(rank), identities(ranks), mesh(id.name.data(), ranks, rank), run_with(ranks) {}

  int ranks() const { return static_cast<int>(identities.size()); }

  const int rank;
  std::vector<Identity> identities;
  Mesh mesh;
  std::vector<int64_t> run_with;  // Operations, by peer.
  std::atomic<bool> aborted = false;
  std::atomic<NcclResult> error = kSuccess;
  const std::shared_ptr<int> graphs = std::make_shared<int>();  // Each captured operation has it.
};

struct Library {
  std::mutex mutex;
  std::map<void*, std::shared_ptr<Communicator>> live;
  std::string last_error;

  static Library& Get() {
    static auto* library = new Library();
    return *library;
  }
};

NcclResult Refuse(NcclResult result, const std::string& why) {
  const std::scoped_lock lock(Library::Get().mutex);
  Library::Get().last_error = why;
  return result;
}

std::shared_ptr<Communicator> Find(void* handle, bool last_use = false) {
  const std::scoped_lock lock(Library::Get().mutex);
  const auto found = Library::Get().live.find(handle);
  if (found == Library::Get().live.end()) {
    std::fputs("an NCCL communicator is used after its abort\n", stderr);
    std::abort();
  }
  return last_use ? Library::Get().live.extract(found).mapped() : found->second;
}

// NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets a variable while there are threads.
const char* Variable(const char* name) { return std::getenv(name); }

void Pause() { std::this_thread::sleep_for(std::chrono::milliseconds(2)); }

template <typename T>
Mesh::Swap SwapOf(int peer, const T& out, T& in) {
  return {peer, std::as_bytes(std::span(&out, 1)), std::as_writable_bytes(std::span(&in, 1))};
}

std::string Describe(const Header& header) {
  constexpr std::array<const char*, 3> kNames = {"ncclAllGather", "ncclSend", "ncclRecv"};
  return kNames[static_cast<int>(header.verb)] + (" of " + std::to_string(header.count)) +
         " of type " + std::to_string(header.type) +
         (header.capture == 0 ? "" : " from capture " + std::to_string(header.capture));
}

// Work for a stream.
struct Operation {
  std::shared_ptr<Communicator> group;
  Header header;
  const void* from = nullptr;
  void* to = nullptr;
  std::vector<int> peers;
  std::shared_ptr<int> graph;
  // By peer. Copies of a graph share it.
  std::shared_ptr<std::map<int, int64_t>> captures = std::make_shared<std::map<int, int64_t>>();

  void operator()() const {
    const size_t bytes = header.count * kTypeBytes[header.type];
    const bool gathers = header.verb == Verb::kAllGather;
    const size_t all_bytes = gathers ? bytes * group->ranks() : bytes;
    std::span<const std::byte> out;
    std::span<std::byte> in;
    if (header.verb != Verb::kRecv) out = {DeviceBytes(from, bytes), bytes};
    if (header.verb != Verb::kSend) in = {DeviceBytes(to, all_bytes), all_bytes};
    if (gathers) KeepOwnPart(out, in);
    std::vector<Mesh::Swap> swaps;
    swaps.reserve(peers.size());
    for (const int peer : peers) {
      swaps.push_back({peer, out, gathers ? in.subspan(peer * bytes, bytes) : in});
    }
    if (!Agree() || !Complete(swaps)) std::ranges::fill(in, std::byte{0xFF});
  }

  void KeepOwnPart(std::span<const std::byte> own, std::span<std::byte> all) const {
    std::byte* part = all.data() + group->rank * own.size();
    if (own.data() == part) return;
    if (own.data() < all.data() + all.size() && all.data() < own.data() + own.size()) {
      throw Fault{"ncclAllGather's buffers overlap, and are not in place"};
    }
    std::ranges::copy(own, part);
  }

  bool Agree() const {
    std::vector<Header> own(peers.size(), header);
    std::vector<Header> theirs(peers.size());
    std::vector<Mesh::Swap> swaps;
    for (size_t i = 0; i < peers.size(); ++i) {
      const int64_t number = ++group->run_with[peers[i]];
      if (graph) own[i].capture = captures->try_emplace(peers[i], number).first->second;
      swaps.push_back(SwapOf(peers[i], own[i], theirs[i]));
    }
    if (!Complete(swaps)) return false;
    for (size_t i = 0; i < peers.size(); ++i) {
      Header wanted = own[i];
      if (header.verb == Verb::kSend) wanted.verb = Verb::kRecv;
      if (header.verb == Verb::kRecv) wanted.verb = Verb::kSend;
      if (theirs[i] == wanted) continue;
      throw Fault{"ranks disagree: " + Describe(own[i]) + " meets " + Describe(theirs[i])};
    }
    return true;
  }

  // False after an abort.
  bool Complete(const std::vector<Mesh::Swap>& swaps) const {
    WhileBlocked([&] {
      const std::optional<int> gone = group->mesh.Run(swaps, group->aborted);
      if (!gone) return;
      if (group->identities[*gone].host != group->identities[group->rank].host) {
        group->error = Refuse(kRemoteError, "rank " + std::to_string(*gone) + " has hung up");
      }
      while (!group->aborted) Pause();
    });
    return !group->aborted;
  }
};

NcclResult Enqueue(void* handle, Operation operation, cudaStream_t stream) {
  operation.group = Find(handle);
  const Communicator& group = *operation.group;
  if (operation.header.type < 0 || operation.header.type >= std::ssize(kTypeBytes)) {
    return Refuse(kInvalidArgument, "there is no such type");
  }
  for (const int peer : operation.peers) {
    if (peer < 0 || peer >= group.ranks() || peer == group.rank) {
      return Refuse(kInvalidArgument, "there is no such peer");
    }
  }
  cudaStreamCaptureStatus capturing = cudaStreamCaptureStatusNone;
  if (cudaStreamIsCapturing(stream, &capturing) != cudaSuccess) {
    return Refuse(kInvalidArgument, "there is no such stream");
  }
  if (capturing != cudaStreamCaptureStatusNone) operation.graph = group.graphs;
  return EnqueueWork(stream, std::move(operation)) == cudaSuccess
             ? kSuccess
             : Refuse(kInvalidUsage, "CUDA has refused the launch");
}

NcclResult Introduce(Communicator& group) {
  const char* host = Variable("NCCL_HOSTID");
  Identity& own = group.identities[group.rank];
  own = {std::hash<std::string>()(host == nullptr ? "" : host), 0, group.ranks()};
  cudaGetDevice(&own.device);
  std::vector<Mesh::Swap> swaps;
  for (int peer = 0; peer < group.ranks(); ++peer) {
    if (peer != group.rank) swaps.push_back(SwapOf(peer, own, group.identities[peer]));
  }
  if (group.mesh.Run(swaps, group.aborted)) return Refuse(kRemoteError, "a rank has hung up");
  std::set<std::pair<size_t, int>> devices;
  for (const Identity& identity : group.identities) {
    if (identity.ranks != own.ranks) return Refuse(kInvalidUsage, "ranks disagree on their number");
    if (!devices.emplace(identity.host, identity.device).second) {
      return Refuse(kInvalidUsage, "two ranks have one GPU");
    }
  }
  return kSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NCCL's names.
extern "C" {

int ncclGetVersion(int* version) {
  const char* code = Variable("EMULATED_NCCL_VERSION");
  *version = code == nullptr ? 22809 : std::stoi(code);
  return kSuccess;
}

const char* ncclGetErrorString(int result) {
  return result == kRemoteError ? "a remote error" : "a call broke NCCL's rules";
}

const char* ncclGetLastError(void* /*handle*/) {
  thread_local std::string copy;
  const std::scoped_lock lock(Library::Get().mutex);
  copy = Library::Get().last_error;
  return copy.c_str();
}

int ncclGetUniqueId(UniqueId* id) {
  *id = {};
  const std::string name = "emulated-nccl-" + std::to_string(getpid()) + "-";
  (name + std::to_string(std::random_device()())).copy(id->name.data(), id->name.size() - 1);
  return kSuccess;
}

int ncclCommInitRank(void** handle, int ranks, UniqueId id, int rank) {
  if (rank < 0 || rank >= ranks) return Refuse(kInvalidArgument, "there is no such rank");
  while (Variable("EMULATED_NCCL_STALLS") != nullptr) Pause();
  std::shared_ptr<Communicator> group;
  try {
    group = std::make_shared<Communicator>(id, ranks, rank);
  } catch (const std::system_error& error) {
    return Refuse(kSystemError, error.what());
  }
  if (const NcclResult result = Introduce(*group)) return result;
  const std::scoped_lock lock(Library::Get().mutex);
  Library::Get().live[group.get()] = group;
  *handle = group.get();
  return kSuccess;
}

int ncclCommGetAsyncError(void* handle, int* error) {
  *error = Find(handle)->error;
  return kSuccess;
}

int ncclCommAbort(void* handle) {
  const std::shared_ptr<Communicator> group = Find(handle, /*last_use=*/true);
  group->aborted = true;
  while (group->graphs.use_count() > 1) Pause();
  return kSuccess;
}

int ncclAllGather(const void* own, void* all, size_t count, int type, void* handle,
                  cudaStream_t stream) {
  Operation operation = {.header = {Verb::kAllGather, type, count}, .from = own, .to = all};
  const std::shared_ptr<Communicator> group = Find(handle);
  for (int peer = 0; peer < group->ranks(); ++peer) {
    if (peer != group->rank) operation.peers.push_back(peer);
  }
  return Enqueue(handle, std::move(operation), stream);
}

int ncclSend(const void* from, size_t count, int type, int peer, void* handle,
             cudaStream_t stream) {
  return Enqueue(handle, {.header = {Verb::kSend, type, count}, .from = from, .peers = {peer}},
                 stream);
}

int ncclRecv(void* to, size_t count, int type, int peer, void* handle, cudaStream_t stream) {
  return Enqueue(handle, {.header = {Verb::kRecv, type, count}, .to = to, .peers = {peer}}, stream);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace sardine::emulator
