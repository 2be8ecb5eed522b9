// What the host does between two steps of 64 streams with 512 keys, for a Llama 8B shape. The
// engine, the scheduler, the executor and the model are the real ones. Under them is a backend that
// does nothing, or the CUDA backend on a runtime that does nothing, and a clock stands in for the
// device: it takes kStepTime for each step, in the order in which they were sent.
#include <algorithm>
#include <cstdio>
#include <ctime>
#include <future>
#include <random>
#include <thread>

#include "bench/idle_backend.h"
#include "engine/engine.h"
#include "engine/model/model.h"
#include "kernels/cuda/cuda_backend.h"

namespace sardine {
namespace {

using engine::Clock;

constexpr int kStreams = 64;
constexpr int kNewTokens = 256;
constexpr int kPromptTokens = 512 - kNewTokens / 2;
constexpr int kBatchTokens = 2048;
constexpr int kPages = 4096;
constexpr int kVocabulary = 128256;
constexpr int kRounds = 3;
constexpr Clock::duration kStepTime = std::chrono::milliseconds(4);

struct Mode {
  const char* name;
  bool plans_ahead;
  bool runs_ahead;
};

constexpr std::array<Mode, 3> kModes = {
    {{"in turn", false, false}, {"planned ahead", true, false}, {"overlapped", true, true}}};

// Reading them does nothing.
class BlankTensors final : public model::Tensors {
 public:
  bool Has(const std::string& /*name*/) const override { return true; }

  absl::StatusOr<kernels::TensorSource> Stack(std::span<const Part> parts,
                                              int64_t columns) override {
    int64_t rows = 0;
    for (const Part& part : parts) rows += part.rows;
    const auto read = [](int64_t /*first*/, int64_t /*count*/, void* /*out*/) {
      return absl::OkStatus();
    };
    return kernels::TensorSource{DType::kBf16, rows, columns, read};
  }

  absl::StatusOr<kernels::TensorSource> Transposed(const Part& part, int64_t columns) override {
    return Stack({&part, 1}, columns);
  }

  absl::StatusOr<std::vector<float>> Vector(const std::string& /*name*/, int64_t size) override {
    return std::vector<float>(size);
  }

  absl::StatusOr<bool> Equal(const std::string& /*a*/, const std::string& /*b*/) override {
    return true;
  }

  absl::Status RefuseUnused(const std::string& /*prefix*/) override { return absl::OkStatus(); }
};

absl::StatusOr<std::shared_ptr<model::Model>> LoadLlama8B(kernels::Backend& backend) {
  const model::LayerConfig layer = {model::AttentionConfig{32, 8, 128, 0.088F},
                                    model::DenseConfig{14336}};
  const model::ModelConfig config = {.vocabulary = kVocabulary,
                                     .hidden = 4096,
                                     .layers = std::vector(32, layer),
                                     .ropes = {{.frequencies = std::vector<float>(64)}},
                                     .norms = {.epsilon = 1e-5F}};
  BlankTensors tensors;
  ASSIGN_OR_RETURN(model::ModelWeights weights,
                   LoadWeights(config, kBatchTokens, tensors, backend, {}));
  return model::Model::Create(config, std::move(weights),
                              {kBatchTokens, kPages, DType::kScaled16, 256}, backend);
}

double CpuSeconds(clockid_t clock) {
  timespec time = {};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

// Of each step that has all the streams, and follows one that had.
struct Samples {
  std::vector<double> work;  // The time of all threads on their cores, but for the wait.
  std::vector<double> idle;
};

class ClockDevice {
 public:
  explicit ClockDevice(Samples& samples) : samples_(samples) {}

  // Gives when the step ends.
  Clock::time_point Send(const kernels::Batch& batch) {
    const Clock::time_point start = std::max(Clock::now(), busy_until_);
    const bool full = batch.rows() == kStreams && batch.sequences() == kStreams;
    const double work = CpuSeconds(CLOCK_PROCESS_CPUTIME_ID) - waited_;
    if (full && was_full_) {
      samples_.idle.push_back(std::chrono::duration<double>(start - busy_until_).count());
      samples_.work.push_back(work - work_);
    }
    was_full_ = full;
    work_ = work;
    return busy_until_ = start + kStepTime;
  }

  // It spins at the end, as CUDA does, so that the timer's lateness is in no figure.
  void Await(Clock::time_point end) {
    const double before = CpuSeconds(CLOCK_THREAD_CPUTIME_ID);
    std::this_thread::sleep_until(end - std::chrono::microseconds(400));
    while (Clock::now() < end) {
    }
    waited_ += CpuSeconds(CLOCK_THREAD_CPUTIME_ID) - before;
  }

 private:
  Samples& samples_;
  Clock::time_point busy_until_;
  bool was_full_ = false;
  double work_ = 0;
  std::atomic<double> waited_ = 0;
};

void Serve(const std::shared_ptr<model::Model>& llama, const Mode& mode, Samples& samples) {
  ClockDevice device(samples);
  const auto start = [&](const kernels::Batch& batch, engine::StepModel::Requests requests) {
    kernels::PendingOutput output = llama->Start(batch, requests);
    return [&device, output = std::move(output), end = device.Send(batch)] {
      device.Await(end);
      return output();
    };
  };
  int open = kStreams;
  std::promise<void> done;
  const auto sink = [&](const std::vector<engine::Event>& events) {
    for (const engine::Event& event : events) {
      SARDINE_CHECK(event.status.ok());
      if (event.finish != engine::FinishReason::kNotYet && --open == 0) done.set_value();
    }
  };
  engine::Engine engine(
      {.scheduler = {.pages = kPages, .max_sequences = kStreams, .speculation = true},
       .batch_tokens = kBatchTokens,
       .vocabulary = kVocabulary,
       .plan_ahead = mode.plans_ahead},
      {start, [&](const kernels::Batch& /*batch*/) { return mode.runs_ahead; }}, sink);
  std::mt19937 random(1);
  for (uint64_t id = 0; id < kStreams; ++id) {
    std::vector<int32_t> prompt(kPromptTokens);
    for (int32_t& token : prompt) token = static_cast<int32_t>(random() % kVocabulary);
    const auto params = std::make_shared<kernels::SamplingParams>(
        kernels::SamplingParams{.top_p = 0.9F, .seed = id});
    engine.Submit(id, {{.prompt = std::move(prompt), .sampling = params, .max_tokens = kNewTokens}},
                  {.variant = {.weights = llama}, .streams = true});
  }
  done.get_future().wait();
}

double Microseconds(std::vector<double>& seconds, double quantile) {
  std::ranges::sort(seconds);
  return 1e6 * seconds.at(static_cast<size_t>(quantile * static_cast<double>(seconds.size())));
}

// The modes take turns, so that a busy machine slows them alike.
absl::Status Measure(kernels::Backend& backend, const char* name) {
  ASSIGN_OR_RETURN(const std::shared_ptr<model::Model> llama, LoadLlama8B(backend));
  std::array<Samples, kModes.size()> all;
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < kModes.size(); ++i) Serve(llama, kModes[i], all[i]);
  }
  for (size_t i = 0; i < kModes.size(); ++i) {
    auto& [work, idle] = all[i];
    std::printf("%-16s %-14s %6zu %8.0f %8.0f %8.0f %8.0f\n", name, kModes[i].name, work.size(),
                Microseconds(work, 0.5), Microseconds(work, 0.9), Microseconds(idle, 0.5),
                Microseconds(idle, 0.9));
  }
  return absl::OkStatus();
}

absl::Status MeasureAll() {
  std::printf(
      "Microseconds for each step: the host's work, and the device's idle time before it\n");
  std::printf("%-16s %-14s %6s %8s %8s %8s %8s\n", "backend", "steps are", "steps", "work p50",
              "work p90", "idle p50", "idle p90");
  IdleBackend idle;
  RETURN_IF_ERROR(Measure(idle, "does nothing"));
  kernels::plan::PlanCache plans;
  const absl::StatusOr<kernels::gpu::OpenedGpu> gpu = kernels::gpu::OpenCuda({}, plans);
  if (absl::IsNotFound(gpu.status())) return absl::OkStatus();  // The build has no CUDA.
  RETURN_IF_ERROR(gpu.status());
  return Measure(*gpu->backend, "CUDA, no driver");
}

}  // namespace
}  // namespace sardine

int main() {
  const absl::Status status = sardine::MeasureAll();
  if (!status.ok()) std::fprintf(stderr, "%s\n", std::string(status.message()).c_str());
  return status.ok() ? 0 : 1;
}
