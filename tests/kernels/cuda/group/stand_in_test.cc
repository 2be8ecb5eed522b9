// The stand-in for NCCL catches each planted mistake.
#include "kernels/cuda/context.h"
#include "kernels/cuda/nccl_communicators.h"
#include "tests/kernels/cuda/group/gathering.h"

namespace sardine::kernels::gpu {
namespace {

// One of two ranks, which calls NCCL by itself.
class RawRank {
 public:
  explicit RawRank(Link& link)
      : rank_(link.place().shard),
        context_(Context::Open(rank_).value()),
        memory_(context_->Allocate(Place::kDevice, 256).value()),
        communicators_(Communicators::Open(Nccl::Load().value(), link, rank_).value()) {}

  bool first() const { return rank_ == 0; }
  std::byte* at(int offset) const { return memory_.get() + offset; }

  void Gather(const void* own, void* all, size_t count, int type = 1) {
    Call([&](const Nccl& nccl, Nccl::Communicator* both, cudaStream_t stream) {
      return nccl.all_gather(own, all, count, static_cast<Nccl::Type>(type), both, stream);
    });
  }
  void Gather(size_t count = 16, int type = 1) { Gather(at(0), at(128), count, type); }

  void Send() {
    Call([&](const Nccl& nccl, Nccl::Communicator* both, cudaStream_t stream) {
      return nccl.send(at(0), 16, Nccl::Type::kUint8, 1 - rank_, both, stream);
    });
  }

  // Of one gather. It is never destroyed.
  cudaGraphExec_t Capture() {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t exec = nullptr;
    Cuda([&] { return cudaStreamBeginCapture(context_->stream(), cudaStreamCaptureModeGlobal); });
    Gather();
    Cuda([&] { return cudaStreamEndCapture(context_->stream(), &graph); });
    Cuda([&] { return cudaGraphInstantiate(&exec, graph, 0); });
    return exec;
  }
  void Launch(cudaGraphExec_t exec) {
    Cuda([&] { return cudaGraphLaunch(exec, context_->stream()); });
  }

  absl::Status Wait() { return context_->Wait(); }

 private:
  void Cuda(absl::FunctionRef<cudaError_t()> call) { EXPECT_OK(context_->Call("testing", call)); }

  template <typename Function>
  void Call(const Function& call) {
    Cuda([&] {
      return communicators_->Call(Communicators::Among::kShards, "testing", [&](auto* both) {
        return call(communicators_->nccl(), both, context_->stream());
      });
    });
  }

  int rank_;
  std::unique_ptr<Context> context_;
  Memory memory_;
  std::unique_ptr<Communicators> communicators_;
};

void ExpectOutcome(const std::string& outcome, const std::function<void(RawRank&)>& calls) {
  RunInProcesses({.shards = 2}, [&](Link& link) {
    RawRank& rank = *new RawRank(link);  // Its end would wait for its graphs.
    calls(rank);
    EXPECT_THAT(ErrorOf(rank.Wait()), testing::HasSubstr(outcome));
  });
}

TEST(StandIn, TakesWhatTheManualAllows) {
  ExpectOutcome("OK", [](RawRank& rank) {
    cudaGraphExec_t graph = rank.Capture();
    rank.Launch(graph);
    rank.Gather(rank.at(rank.first() ? 0 : 128), rank.at(0), 128);
    rank.Launch(graph);
  });
}

TEST(StandIn, CatchesRanksThatDisagree) {
  const std::string fault = "ranks disagree";
  ExpectOutcome(fault, [](RawRank& rank) { rank.Gather(rank.first() ? 16 : 32); });
  ExpectOutcome(fault, [](RawRank& rank) { rank.Gather(16, rank.first() ? 0 : 1); });
  ExpectOutcome(fault, [](RawRank& rank) { rank.first() ? rank.Gather() : rank.Send(); });
  ExpectOutcome(fault, [](RawRank& rank) { rank.Send(); });
}

TEST(StandIn, CatchesGraphsThatAreNotOfOneCapture) {
  ExpectOutcome("from capture",
                [](RawRank& rank) { rank.first() ? rank.Launch(rank.Capture()) : rank.Gather(); });
  ExpectOutcome("from capture", [](RawRank& rank) {
    cudaGraphExec_t graph = rank.Capture();
    rank.Launch(graph);
    rank.Launch(rank.first() ? graph : rank.Capture());
  });
}

TEST(StandIn, CatchesBadBuffers) {
  ExpectOutcome("out of bounds", [](RawRank& rank) { rank.Gather(65); });
  ExpectOutcome("overlap", [](RawRank& rank) { rank.Gather(rank.at(8), rank.at(0), 16); });
  ExpectOutcome("not in the device's memory",
                [](RawRank& rank) { rank.Gather(&rank, rank.at(0), 1); });
}

}  // namespace
}  // namespace sardine::kernels::gpu
