#include "server/cli/hosted_models.h"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <functional>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/out_of_memory.h"
#include "base/status.h"
#include "engine/adapters/adapter_files.h"
#include "engine/hub/hub.h"
#include "engine/path_trial.h"
#include "server/cli/host.h"
#include "server/cli/request_log.h"

namespace sardine::cli {
namespace {

constexpr int64_t kLeastBytesForProgress = 64 << 20;
constexpr int64_t kUsualAdapterRoom = 512 << 20;
// A small machine keeps only this part of its memory for them, so that its model still fits.
constexpr int64_t kAdapterRoomShare = 32;

// A bar on a terminal, and elsewhere a line for each tenth of a task.
class ProgressPrinter {
 public:
  explicit ProgressPrinter(const Log& log) : log_(log) {}

  void Show(const std::string& task, int64_t done, int64_t total) {
    constexpr int kWidth = 30;
    const bool complete = done >= total;
    const int64_t percent = complete ? 100 : 100 * done / total;
    const std::string line =
        absl::StrFormat("%s: %3d%% of %.1f MB", task, percent, static_cast<double>(total) / 1e6);
    if (!log_.json() && isatty(STDERR_FILENO) != 0) {
      const std::string bar(percent * kWidth / 100, '#');
      absl::FPrintF(stderr, "\r%s [%-*s]%s", line, kWidth, bar, complete ? "\n" : "");
    } else if (const std::string mark = Cat(task, percent / 10); mark != last_mark_) {
      last_mark_ = mark;
      if (log_.json()) return log_.Info(line);
      absl::FPrintF(stderr, "%s\n", line);
    }
  }

 private:
  const Log& log_;
  std::string last_mark_;
};

void LogModel(const ModelSettings& settings, const service::ServedModel& model, const Log& log) {
  const engine::ModelInfo& info = model.info;
  log.Info(absl::StrFormat("model %s: %s, %.1fM parameters in %s, on %s%s", Quote(model.name),
                           info.config.family, static_cast<double>(info.parameters) / 1e6,
                           std::string(info.WeightType()), info.backend,
                           info.threads > 0 ? Cat(" with ", info.threads, " threads") : ""));
  for (const engine::AdapterInfo& adapter : model.Status().adapters) {
    log.Info(absl::StrFormat("adapter %s: rank %d, %.1f MB", Quote(adapter.name), adapter.rank,
                             static_cast<double>(adapter.bytes) / 1e6));
  }
  if (!info.drafter.empty()) log.Info(Cat("drafting with the ", info.drafter, " while that pays"));
  log.Info(Cat("memory: ", info.memory.ToString()));
  if (!settings.runtime.context && info.memory.context < info.LongestSequence()) {
    log.Warning(Cat("the KV cache holds less than the model's context of ", info.LongestSequence(),
                    " tokens; see --kv-cache-tokens"));
  }
  for (const std::string& warning : info.config.warnings) log.Warning(warning);
  for (const std::string& warning : info.vectors.warnings) log.Warning(warning);
  if (const chat::ChatTemplate& chat = *model.chat; !chat.status().ok() && !chat.source().empty()) {
    log.Warning(Cat("chats will be refused: ", chat.status().message()));
  }
}

// A step is no one request's, so it is never refused memory. If there is none, it alone fails.
template <typename Work>
auto AsStep(const Work& work) {
  return CatchOutOfMemory([&] {
    const MustAllocate must_allocate;
    return work();
  });
}

engine::StepModel CatchingOutOfMemory(engine::StepModel model) {
  model.start = [start = std::move(model.start)](const kernels::Batch& batch,
                                                 engine::StepModel::Requests requests) {
    using Started = absl::StatusOr<kernels::PendingOutput>;
    return [output = AsStep([&] { return Started(start(batch, requests)); })] {
      return output.ok() ? AsStep(*output) : engine::StepModel::Result(output.status());
    };
  };
  return model;
}

}  // namespace

HostedModels::HostedModels(const Settings& settings, const Log& log,
                           kernels::plan::PlanCache& plans, service::CoreSharing& cores)
    : settings_(settings),
      log_(log),
      plans_(plans),
      cores_(cores),
      cpu_(settings.models.size()),
      gpu_(settings.models.size()) {}

HostedModels::~HostedModels() {
  if (node_ != nullptr) node_->Stop();
}

absl::Status HostedModels::Load(const Environment& environment, int threads) {
  if (absl::Status status = LoadRuntimes(environment, threads); !status.ok()) {
    if (node_ != nullptr) node_->link().Fail(status);
    return status;
  }
  malloc_trim(0);  // Gives back what parsing the tokenizers took.
  if (settings_.group.Place().rank() > 0) return absl::OkStatus();
  for (size_t i = 0; i < models_.size(); ++i) StartService(i);
  if (node_ == nullptr) return absl::OkStatus();
  node_->OnLoss([this](const absl::Status& why) {
    models_.front().service->LoseDevice(why);
    log_.Error(Cat("the group is lost, until the server is restarted: ", why.message()));
  });
  return absl::OkStatus();
}

absl::Status HostedModels::Follow() {
  Hosted& model = models_.front();
  model.follower =
      model.runtime->Follow(CatchingOutOfMemory(model.runtime->step_model()), TurnsOf(0));
  return model.follower->Run();
}

// A worker must show at once that it is alive. A node first finds what it can refuse by itself.
absl::Status HostedModels::LoadRuntimes(const Environment& environment, int threads) {
  const GroupSettings& group = settings_.group;
  if (group.worker > 0) {
    ASSIGN_OR_RETURN(node_, Node::Form(settings_, Device::kCpu, log_));
  }
  std::vector<engine::Runtime*> runtimes;
  std::vector<std::string> names;
  models_.resize(settings_.models.size());
  for (size_t i = 0; i < models_.size(); ++i) {
    const std::string& name = names.emplace_back(settings_.models[i].served_model_name);
    const absl::Status opened = Open(i, environment, threads);
    RETURN_IF_ERROR(models_.size() == 1 ? opened : Annotate(opened, Cat("model ", Quote(name))));
    runtimes.push_back(models_[i].runtime.get());
  }
  if (node_ == nullptr && group.Place().ranks() > 1) {
    ASSIGN_OR_RETURN(node_, Node::Form(settings_, runtimes.front()->device(), log_));
  }
  if (node_ != nullptr) RETURN_IF_ERROR(runtimes.front()->Join(node_->link()));
  return engine::Runtime::Load(runtimes, names);
}

engine::RuntimeOptions HostedModels::OptionsOf(const ModelSettings& model, int threads) const {
  engine::RuntimeOptions options = model.runtime;
  const GroupSettings& group = settings_.group;
  options.place = group.Place();
  options.compute.gpu = group.worker;
  options.compute.threads = std::max(1, threads / group.RanksPerNode());
  options.compute.host_bytes = UsableMemory("/") / group.RanksPerNode();
  options.compute.open_gpu = kernels::gpu::OpenCuda;
  options.compute.on_fallback = [&](const absl::Status& why) {
    const std::string line = Cat("using the CPU: ", why.message());
    absl::IsNotFound(why) ? log_.Info(line) : log_.Warning(line);
  };
  options.compute.start_trial = engine::TrialInChild;
  options.compute.on_path_refused = [&](const absl::Status& why) {
    log_.Warning(Cat(why.message()));
  };
  options.build_id = BuildId;
  // A small model loads too quickly for a bar to be of use.
  options.on_progress = [printer = ProgressPrinter(log_),
                         task = Cat("loading ", Quote(model.served_model_name))](
                            int64_t done, int64_t total) mutable {
    if (total >= kLeastBytesForProgress) printer.Show(task, done, total);
  };
  if (group.worker > 0) options.on_progress = [](int64_t /*done*/, int64_t /*total*/) {};
  options.vision.enabled = model.images.max_images > 0;
  options.vision.cache_bytes = int64_t{model.image_cache_mib} << 20;
  if (model.adapter_room_mib) {
    options.adapter_room = int64_t{*model.adapter_room_mib} << 20;
  } else if (!settings_.admin_key_file.empty()) {
    const int64_t share = options.compute.host_bytes / kAdapterRoomShare / std::ssize(models_);
    options.adapter_room = std::min(kUsualAdapterRoom, share);
  }
  return options;
}

absl::Status HostedModels::Open(size_t index, const Environment& environment, int threads) {
  const ModelSettings& model = settings_.models[index];
  RETURN_IF_ERROR(images::CheckPolicy(model.images));
  engine::RuntimeOptions options = OptionsOf(model, threads);
  hub::HubOptions hub = hub::HubOptionsFromEnvironment(environment);
  hub.progress = [printer = ProgressPrinter(log_)](const hub::DownloadProgress& now) mutable {
    printer.Show(Cat("downloading ", Quote(now.file)), now.done, now.total);
  };
  hub.notice = [&](const std::string& line) { log_.Warning(line); };
  if (!model.draft_model.empty()) {
    const absl::StatusOr<std::filesystem::path> path = hub::ResolveModel(model.draft_model, hub);
    RETURN_IF_ERROR(Annotate(path.status(), "draft-model"));
    options.draft_model = *path;
  }
  for (const AdapterSetting& adapter : model.adapters) {
    const absl::StatusOr<std::filesystem::path> path = hub::ResolveModel(adapter.source, hub);
    RETURN_IF_ERROR(Annotate(path.status(), Cat("lora ", Quote(adapter.name))));
    options.adapters.push_back({adapter.name, *path});
  }
  hub.check_before_weights = [&](const std::filesystem::path& path,
                                 const FileOpener& open) -> absl::Status {
    ASSIGN_OR_RETURN(const std::optional<std::string> base, adapters::BaseOfAdapter(path));
    return base ? absl::OkStatus() : engine::Runtime::Check(path, options, open);
  };
  Hosted& hosted = models_[index];
  hosted.name = model.served_model_name;
  ASSIGN_OR_RETURN(std::filesystem::path path, hub::ResolveModel(model.model, hub));
  ASSIGN_OR_RETURN(const std::optional<std::string> base, adapters::BaseOfAdapter(path));
  if (base) {
    RETURN_IF_ERROR(NameBase(index, *base));
    options.adapters.push_back({model.served_model_name, path});
    if (const auto own = path / "chat_template.jinja";
        options.chat.template_file.empty() && Exists(own)) {
      options.chat.template_file = own;
    }
    const absl::StatusOr<std::filesystem::path> resolved = hub::ResolveModel(*base, hub);
    RETURN_IF_ERROR(
        Annotate(resolved.status(), Cat("the base of the adapter ", Quote(model.model))));
    path = *resolved;
  }
  options.take_turn = std::bind_front(&HostedModels::TakeTurn, this, std::cref(hosted));
  ASSIGN_OR_RETURN(hosted.runtime, engine::Runtime::Open(path, options, plans_));
  hosted.on_cpu = hosted.runtime->device() == Device::kCpu;
  hosted.metrics = std::make_shared<LoggedMetrics>(hosted.name, log_);
  return absl::OkStatus();
}

// For a MODEL that is an adapter, which keeps the served name.
absl::Status HostedModels::NameBase(size_t index, const std::string& base) {
  bool taken = std::ranges::count(models_, base, &Hosted::name) > 0;
  for (const ModelSettings& model : settings_.models) {
    taken = taken || model.served_model_name == base ||
            std::ranges::count(model.adapters, base, &AdapterSetting::name) > 0;
  }
  if (taken) {
    return Invalid("the adapter's base would be served as ", Quote(base), ", and that name is ",
                   "taken; give the base as MODEL, and its adapters with --lora");
  }
  models_[index].default_adapter = std::exchange(models_[index].name, base);
  return absl::OkStatus();
}

void HostedModels::TakeTurn(const Hosted& model, const std::function<void()>& work) {
  if (!model.on_cpu) return gpu_.RunBetweenSteps(work);
  cpu_.RunBetweenSteps([&] {
    cores_.BeginStep();
    work();
    cores_.EndStep();
  });
}

engine::StepTurns HostedModels::TurnsOf(size_t index) {
  const Hosted& model = models_[index];
  service::TimeSlicer& slicer = model.on_cpu ? cpu_ : gpu_;
  const auto begin = [this, &model, &slicer, index] {
    slicer.Begin(index);
    if (model.on_cpu) cores_.BeginStep();
  };
  const auto extend = [&model, &slicer, index] { return !model.on_cpu && slicer.Extend(index); };
  const auto end = [this, &model, &slicer, index](const kernels::Batch& batch,
                                                  const absl::Status& status, double seconds) {
    if (model.on_cpu) cores_.EndStep();
    slicer.End(index,
               std::chrono::round<engine::Clock::duration>(std::chrono::duration<double>(seconds)));
    model.metrics->OnStep(batch, seconds);
    // In a group it loses the group, which the leader logs.
    if (!status.ok() && node_ == nullptr) log_.Error(Cat("a step failed: ", status.message()));
  };
  return {begin, extend, end};
}

void HostedModels::StartService(size_t index) {
  const ModelSettings& own = settings_.models[index];
  Hosted& model = models_[index];
  engine::Runtime& runtime = *model.runtime;
  engine::EngineOptions engine = runtime.engine_options();
  engine.turns = TurnsOf(index);
  if (models_.size() > 1) {
    engine.share_gap =
        std::bind_front(&service::TimeSlicer::ShareGap, model.on_cpu ? &cpu_ : &gpu_, index);
  }
  const engine::StepModel steps = CatchingOutOfMemory(runtime.step_model());
  model.service = std::make_unique<service::Service>(
      service::ServedModel{model.name, runtime.info(), runtime.tokenizer(), plans_, engine, steps,
                           &runtime.chat(), runtime.weights(), own.images, model.default_adapter},
      service::ServiceOptions{.max_queue = own.max_queue,
                              .queue_timeout = std::chrono::seconds(settings_.queue_timeout),
                              .step_timeout = std::chrono::seconds(settings_.step_timeout),
                              .observer = model.metrics});
}

std::vector<service::Service*> HostedModels::services() const {
  std::vector<service::Service*> services;
  services.reserve(models_.size());
  for (const Hosted& model : models_) services.push_back(model.service.get());
  return services;
}

int64_t HostedModels::HostBytes() const {
  int64_t bytes = 0;
  for (const Hosted& model : models_) {
    if (model.runtime->device() == Device::kCpu) bytes += model.runtime->info().memory.Bytes();
  }
  return bytes * settings_.group.RanksPerNode();
}

void HostedModels::LogFacts() const {
  if (models_.empty()) log_.Info("no model: serving attention alone");
  if (const GroupSettings& group = settings_.group; node_ != nullptr) {
    log_.Info(Cat("leading ", group.Place().ranks(), " ranks, with tensor-parallel-size ",
                  group.shards, " and pipeline-parallel-size ", group.stages,
                  "; the threads and the memory below are this rank's"));
  }
  for (size_t i = 0; i < models_.size(); ++i) {
    LogModel(settings_.models[i], models_[i].service->model(), log_);
  }
}

void HostedModels::WriteMetrics(metrics::MetricsPage& page) const {
  for (const Hosted& model : models_) model.metrics->Write(*model.service, page);
}

}  // namespace sardine::cli
