#include "tests/kernels/cuda/group/process_group.h"

#include <gtest/gtest.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <vector>

#include "base/status.h"
#include "tests/emulator/emulator.h"
#include "tests/support/eventually.h"

namespace sardine::kernels::gpu {
namespace {

constexpr int kRankPatienceSeconds = 600;  // It only keeps a failure from hanging.

// In memory that all ranks share.
struct Board {
  std::atomic<int> ended = 0;
  std::atomic<bool> failing = false;
  std::atomic<bool> failed = false;
  std::array<char, 500> why = {};
};

// By sender and receiver, the two ends of a socket that keeps messages apart.
using Sockets = std::vector<std::vector<std::array<int, 2>>>;

class ForkedLink final : public Link {
 public:
  ForkedLink(GroupPlace place, Board& board, const Sockets& sockets)
      : place_(place), board_(board), sockets_(sockets) {}

  GroupPlace place() const override { return place_; }

  absl::Status Send(int rank, std::span<const std::byte> bytes) override {
    const int socket = sockets_[place_.rank()][rank][0];
    SARDINE_CHECK(write(socket, bytes.data(), bytes.size()) == std::ssize(bytes));
    return status();
  }

  absl::Status Receive(int rank, std::span<std::byte> bytes) override {
    pollfd wait = {sockets_[rank][place_.rank()][1], POLLIN};
    while (poll(&wait, 1, 5) != 1) RETURN_IF_ERROR(status());
    SARDINE_CHECK(recv(wait.fd, bytes.data(), bytes.size(), MSG_TRUNC) == std::ssize(bytes));
    return status();
  }

  absl::Status status() const override {
    return board_.failed ? absl::UnavailableError(board_.why.data()) : absl::OkStatus();
  }

  void Fail(const absl::Status& why) override {
    if (board_.failing.exchange(true)) return;
    why.message().copy(board_.why.data(), board_.why.size() - 1);
    board_.failed = true;
  }

 private:
  const GroupPlace place_;
  Board& board_;
  const Sockets& sockets_;
};

[[noreturn]] void BeRank(GroupPlace place, Board& board, const Sockets& sockets,
                         const std::function<void(Link&)>& body) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  alarm(kRankPatienceSeconds);
  setenv("NCCL_HOSTID", Cat(place.stage).c_str(), 1);  // NOLINT(concurrency-mt-unsafe): one thread.
  const emulator::Settings settings = emulator::settings();
  emulator::Reset();
  emulator::settings() = settings;
  emulator::settings().devices = place.shards;
  emulator::settings().seed = place.rank() + 1;
  ForkedLink link(place, board, sockets);
  SCOPED_TRACE(Cat("rank ", place.rank()));
  body(link);
  const bool failed = testing::Test::HasFailure();
  if (failed) link.Fail(absl::UnavailableError("the test has failed in another rank"));
  ++board.ended;
  Eventually([&] { return board.ended >= place.ranks(); }, kRankPatienceSeconds);
  std::fflush(nullptr);
  std::_Exit(failed ? 1 : 0);
}

}  // namespace

void RunInProcesses(GroupPlace size, const std::function<void(Link&)>& body) {
  void* shared =
      mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  SARDINE_CHECK(shared != MAP_FAILED);
  Board& board = *new (shared) Board();
  Sockets sockets(size.ranks(), std::vector<std::array<int, 2>>(size.ranks()));
  for (auto& row : sockets) {
    for (auto& ends : row) SARDINE_CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0);
  }
  std::fflush(nullptr);
  for (GroupPlace place = size; place.stage < size.stages; ++place.stage) {
    for (place.shard = 0; place.shard < size.shards; ++place.shard) {
      const pid_t child = fork();
      SARDINE_CHECK(child >= 0);
      if (child == 0) BeRank(place, board, sockets, body);
    }
  }
  for (int status = 0; wait(&status) > 0; ++board.ended) {
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) continue;
    EXPECT_EQ(status, 0) << "a rank has failed";
    if (status != 0) ForkedLink(size, board, sockets).Fail(absl::UnavailableError("a crash"));
  }
  for (const auto& row : sockets) {
    for (const auto& ends : row) {
      for (const int end : ends) close(end);
    }
  }
  munmap(shared, sizeof(Board));
}

std::unique_ptr<Backend> OpenShard(GroupPlace place, CudaOptions options) {
  static auto* plans = new plan::PlanCache();
  options.device = place.shard;
  return OpenCuda(options, *plans).value().backend;
}

}  // namespace sardine::kernels::gpu
