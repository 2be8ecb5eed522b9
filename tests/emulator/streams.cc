// Streams, events and graphs. Work in a stream runs only when the host waits for it, and no further
// than it waits. That is the latest that CUDA allows, so a buffer that is reused or read too early
// gives a wrong answer.
#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "tests/emulator/device.h"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name):
// CUDA's names.
struct CUgraph_st {
  std::vector<sardine::emulator::Work> work;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  struct Capture {
    CUgraph_st graph;
    cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
    std::thread::id thread = std::this_thread::get_id();
    bool spoilt = false;
  };

  std::deque<sardine::emulator::Work> queue;
  int64_t enqueued = 0;
  int64_t done = 0;
  int64_t asked = 0;     // The furthest place that a query has asked for.
  bool running = false;  // Some thread is in its work, or that work hangs.
  std::condition_variable_any progress;
  std::optional<Capture> capture;
};

// The place in a stream where it was last recorded.
struct CUevent_st {
  using Time = std::optional<std::chrono::steady_clock::time_point>;

  bool timed = true;
  std::shared_ptr<CUstream_st> stream;
  int64_t place = 0;
  std::shared_ptr<Time> reached;
};

namespace sardine::emulator {
namespace {

// The default stream is refused too: the backend never means it.
std::shared_ptr<CUstream_st> FindStream(cudaStream_t stream) {
  const auto found = device().streams.find(stream);
  return found == device().streams.end() ? nullptr : found->second;
}

// Stops early if another thread is in the stream's work.
bool TryRunUpTo(CUstream_st& stream, int64_t place) {
  while (stream.done < place && !stream.running) {
    const Work work = std::move(stream.queue.front());
    stream.queue.pop_front();
    stream.running = true;
    try {
      Guarded(work);
    } catch (const Hang&) {
      return false;
    }
    stream.running = false;
    ++stream.done;
    stream.progress.notify_all();
  }
  return stream.done >= place;
}

cudaError_t RunUpTo(CUstream_st& stream, int64_t place) {
  while (!TryRunUpTo(stream, place)) stream.progress.wait(DeviceMutex());
  return Sticky();
}

// The work is not done when the host first asks, and is when it asks again.
cudaError_t Query(CUstream_st& stream, int64_t place) {
  if (Sticky() != cudaSuccess || stream.done >= place) return Sticky();
  const bool again = stream.asked >= place;
  stream.asked = std::max(stream.asked, place);
  return again && TryRunUpTo(stream, place) ? Sticky() : cudaErrorNotReady;
}

using Wait = cudaError_t (*)(CUstream_st& stream, int64_t place);

cudaError_t ForStream(cudaStream_t handle, Wait wait) {
  const std::scoped_lock lock(DeviceMutex());
  const auto stream = FindStream(handle);
  if (stream == nullptr) return cudaErrorInvalidResourceHandle;
  if (stream->capture) stream->capture->spoilt = true;
  if (stream->capture || OutsideCapture() == cudaErrorStreamCaptureUnsupported) {
    return cudaErrorStreamCaptureUnsupported;
  }
  return wait(*stream, stream->enqueued);
}

cudaError_t ForEvent(cudaEvent_t event, Wait wait) {
  const std::scoped_lock lock(DeviceMutex());
  if (OutsideCapture() == cudaErrorStreamCaptureUnsupported) return OutsideCapture();
  const CUevent_st recorded = *event;
  return recorded.stream == nullptr ? Sticky() : wait(*recorded.stream, recorded.place);
}

}  // namespace

cudaError_t OutsideCapture() {
  for (const auto& [handle, stream] : device().streams) {
    std::optional<CUstream_st::Capture>& capture = stream->capture;
    if (!capture || capture->mode == cudaStreamCaptureModeRelaxed) continue;
    if (capture->mode == cudaStreamCaptureModeGlobal ||
        capture->thread == std::this_thread::get_id()) {
      capture->spoilt = true;
      return cudaErrorStreamCaptureUnsupported;
    }
  }
  return Sticky();
}

bool IsCapturing(cudaStream_t stream) { return stream->capture.has_value(); }

cudaError_t EnqueueWork(cudaStream_t stream, Work work) {
  const std::scoped_lock lock(DeviceMutex());
  if (FindStream(stream) == nullptr) return cudaErrorInvalidResourceHandle;
  if (stream->capture) {
    if (stream->capture->spoilt) return cudaErrorStreamCaptureInvalidated;
    stream->capture->graph.work.push_back(std::move(work));
  } else {
    stream->queue.push_back(std::move(work));
    ++stream->enqueued;
  }
  return Sticky();
}

void WhileBlocked(const std::function<void()>& wait) {
  DeviceMutex().unlock();
  const absl::Cleanup lock = [] { DeviceMutex().lock(); };
  wait();
}

}  // namespace sardine::emulator

// NOLINTNEXTLINE(google-*): CUDA's calls are global.
using namespace sardine::emulator;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const std::scoped_lock lock(DeviceMutex());
  if (!device().ordinal) cudaGetDevice(&device().ordinal.emplace());
  if (Sticky() != cudaSuccess) return Sticky();
  const auto made = std::make_shared<CUstream_st>();
  device().streams[*stream = made.get()] = made;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  const std::scoped_lock lock(DeviceMutex());
  const auto stream = FindStream(handle);
  if (stream == nullptr) return cudaErrorInvalidResourceHandle;
  TryRunUpTo(*stream, stream->enqueued);
  device().streams.erase(handle);
  return Sticky();
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return ForStream(stream, RunUpTo); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return ForStream(stream, Query); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  const std::scoped_lock lock(DeviceMutex());
  if (Sticky() == cudaSuccess) *event = new CUevent_st{(flags & cudaEventDisableTiming) == 0};
  return Sticky();
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

// In a capture, events join streams into one graph, which is not modelled.
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::scoped_lock lock(DeviceMutex());
  if (FindStream(stream) == nullptr) return cudaErrorInvalidResourceHandle;
  if (stream->capture) return cudaErrorNotSupported;
  const auto reached = std::make_shared<CUevent_st::Time>();
  *event = {event->timed, FindStream(stream), stream->enqueued + 1, reached};
  return EnqueueWork(stream, [reached] { *reached = std::chrono::steady_clock::now(); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const std::scoped_lock lock(DeviceMutex());
  if (FindStream(stream) == nullptr) return cudaErrorInvalidResourceHandle;
  if (stream->capture) return cudaErrorStreamCaptureIsolation;
  return EnqueueWork(stream, [recorded = *event] {
    if (recorded.stream != nullptr) RunUpTo(*recorded.stream, recorded.place);
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return ForEvent(event, RunUpTo); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return ForEvent(event, Query); }

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const std::scoped_lock lock(DeviceMutex());
  if (!start->timed || !end->timed || !start->reached || !end->reached) {
    return cudaErrorInvalidResourceHandle;
  }
  const CUevent_st::Time from = *start->reached;
  const CUevent_st::Time to = *end->reached;
  if (!from || !to) return cudaErrorNotReady;
  *milliseconds = std::chrono::duration<float, std::milli>(*to - *from).count();
  return Sticky();
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const std::scoped_lock lock(DeviceMutex());
  delete event;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const std::scoped_lock lock(DeviceMutex());
  if (FindStream(stream) == nullptr) return cudaErrorInvalidResourceHandle;
  if (stream->capture || IsRefused("cudaStreamBeginCapture")) return cudaErrorIllegalState;
  if (Sticky() == cudaSuccess) stream->capture = CUstream_st::Capture{.mode = mode};
  return Sticky();
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const std::scoped_lock lock(DeviceMutex());
  *graph = nullptr;
  if (FindStream(stream) == nullptr) return cudaErrorInvalidResourceHandle;
  std::optional<CUstream_st::Capture> capture = std::exchange(stream->capture, std::nullopt);
  if (!capture) return cudaErrorIllegalState;
  if (capture->spoilt || IsRefused("cudaStreamEndCapture")) {
    return cudaErrorStreamCaptureInvalidated;
  }
  ++counters().captures;
  *graph = new CUgraph_st(std::move(capture->graph));
  return Sticky();
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  const std::scoped_lock lock(DeviceMutex());
  if (FindStream(stream) == nullptr) return cudaErrorInvalidResourceHandle;
  *status = stream->capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* exec, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {  // NOLINT(google-runtime-int)
  const std::scoped_lock lock(DeviceMutex());
  if (IsRefused("cudaGraphInstantiate")) return cudaErrorMemoryAllocation;
  if (graph == nullptr) return cudaErrorInvalidValue;
  *exec = new CUgraphExec_st{*graph};
  ++device().graphs;
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t exec, cudaStream_t stream) {
  const std::scoped_lock lock(DeviceMutex());
  if (IsRefused("cudaGraphLaunch")) return cudaErrorInvalidValue;
  ++counters().graph_launches;
  return EnqueueWork(stream, [all = exec->work] {
    for (const Work& work : all) work();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t exec) {
  delete exec;
  const std::scoped_lock lock(DeviceMutex());
  --device().graphs;
  return cudaSuccess;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
