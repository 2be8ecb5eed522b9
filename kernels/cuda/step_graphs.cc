#include "kernels/cuda/step_graphs.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/status.h"

namespace sardine::kernels::gpu {
namespace {

constexpr size_t kMaxGraphs = Ballot().size();

// It tells buckets and kinds of step apart, but not the versions of a model's weights.
uint64_t KeyOf(std::span<const LaunchPtr> launches, const StepData& step) {
  uint64_t key = step.varying - step.fixed;
  for (const LaunchPtr& launch : launches) key = std::rotl(key, 7) * 31 + launch->Key();
  return key;
}

}  // namespace

cudaError_t StepGraphs::EnqueueAll(std::span<const LaunchPtr> launches, const StepData& step,
                                   cudaStream_t stream) const {
  bool may_depend = false;
  for (const LaunchPtr& launch : launches) {
    const cudaError_t error =
        may_depend ? launch->EnqueueDependent(step, stream) : launch->Enqueue(step, stream);
    if (error != cudaSuccess) return error;
    may_depend = context_.paths().dependent_launch && launch->kind() == Launch::Kind::kKernel;
  }
  return cudaSuccess;
}

absl::Status StepGraphs::LaunchAll(std::span<const LaunchPtr> launches, const StepData& step) {
  if (launches.empty()) return absl::OkStatus();
  return context_.Call("launching a kernel",
                       [&] { return EnqueueAll(launches, step, context_.stream()); });
}

// A graph only saves time. If one cannot be made or launched, its bucket does without from then on,
// and if the cause is a lost device, the plain launches say so.
absl::Status StepGraphs::Replay(std::vector<LaunchPtr>& launches, const StepData& step,
                                Link* shards) {
  // Any graph may have the address of what was freed.
  if (std::exchange(releases_, context_.releases()) != context_.releases()) Clear();
  const uint64_t key = KeyOf(launches, step);
  ASSIGN_OR_RETURN(Graph * graph, Find(key, launches, step, shards));
  if (graph == nullptr) {
    ASSIGN_OR_RETURN(graph, Add(key, {std::exchange(launches, {}), step}, shards));
  }
  graph->last_used = ++replays_;
  if (graph->exec != nullptr) {
    absl::Status status = context_.Call(
        "launching a graph", [&] { return cudaGraphLaunch(graph->exec.get(), context_.stream()); });
    if (status.ok() || shards != nullptr) return status;  // The others have launched theirs.
    graph->exec.reset();
  }
  return LaunchAll(graph->launches, step);
}

// A graph must match in all that it was captured from, so a stale one can never be taken. Several
// may, where two steps differ only on another shard. Gives null if there is none to use.
absl::StatusOr<StepGraphs::Graph*> StepGraphs::Find(uint64_t key,
                                                    std::span<const LaunchPtr> launches,
                                                    const StepData& step, Link* shards) {
  const auto same = [](const LaunchPtr& a, const LaunchPtr& b) { return a->SameAs(*b); };
  std::vector<Graph*> fitting;
  Ballot ballot = {};
  for (auto [entry, end] = graphs_.equal_range(key); entry != end; ++entry) {
    Graph& graph = entry->second;
    if (graph.step != step || !std::ranges::equal(launches, graph.launches, same)) continue;
    if (shards == nullptr) return &graph;
    ballot[fitting.size()] = graph.number;
    fitting.push_back(&graph);
  }
  if (shards == nullptr) return nullptr;
  ASSIGN_OR_RETURN(const int64_t number, FirstInCommon(ballot, *shards));
  const auto found = std::ranges::find(fitting, number, &Graph::number);
  return found == fitting.end() ? nullptr : *found;
}

absl::StatusOr<StepGraphs::Graph*> StepGraphs::Add(uint64_t key, Graph graph, Link* shards) {
  if (graphs_.size() == kMaxGraphs) {
    graphs_.erase(std::ranges::min_element(
        graphs_, {}, [](const auto& entry) { return entry.second.last_used; }));
  }
  context_.Call("capturing a graph", [&] { return Capture(graph); }).IgnoreError();
  if (shards != nullptr) {
    graph.number = ++joint_captures_;
    ASSIGN_OR_RETURN(const int64_t made, FirstInCommon({graph.exec ? graph.number : 0}, *shards));
    if (made == 0) graph.exec.reset();
  }
  return &graphs_.emplace(key, std::move(graph))->second;
}

cudaError_t StepGraphs::Capture(Graph& graph) {
  cudaStream_t stream = context_.capture_stream();
  cudaError_t error = cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
  if (error != cudaSuccess) return error;
  error = EnqueueAll(graph.launches, graph.step, stream);
  cudaGraph_t captured = nullptr;
  const cudaError_t ending = cudaStreamEndCapture(stream, &captured);
  if (error == cudaSuccess) error = ending;
  cudaGraphExec_t exec = nullptr;
  if (error == cudaSuccess) error = cudaGraphInstantiate(&exec, captured, 0);
  if (error == cudaSuccess) graph.exec.reset(exec);
  if (captured != nullptr) cudaGraphDestroy(captured);
  return error;
}

}  // namespace sardine::kernels::gpu
