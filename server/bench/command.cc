#include "server/bench/command.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <ctime>
#include <fstream>
#include <iostream>
#include <set>

#include "base/file.h"
#include "base/status.h"
#include "server/bench/driver.h"
#include "server/bench/sweep.h"
#include "server/net/tls.h"

namespace sardine::bench {
namespace {

constexpr int64_t kMaxReportBytes = 64 << 20;
constexpr int64_t kMaxBodyBytes = int64_t{2} << 30;
constexpr int32_t kSweepProbeClients = 64;

std::atomic<bool> interrupted = false;  // A signal's handler can reach nothing but a global.

// A second signal ends the process.
void CatchSignals() {
  struct sigaction action = {};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
  action = {};
  action.sa_handler = SIG_IGN;
  for (const int signal : {SIGPIPE, SIGXFSZ}) sigaction(signal, &action, nullptr);
}

// Each request in flight has a socket, and the usual soft limit is 1,024.
void AllowManyFiles() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Drawn on a terminal only, and gone afterwards.
class ProgressBar {
 public:
  ProgressBar(std::string name, size_t total, std::optional<double> duration)
      : name_(std::move(name)), total_(total), duration_(duration) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { Draw(""); }

  void Show(size_t ended, double seconds) const {
    constexpr size_t kWidth = 30;
    const double done = std::max(1.0 * ended / total_, duration_ ? seconds / *duration_ : 0);
    const auto filled = static_cast<size_t>(kWidth * std::min(done, 1.0));
    Draw(Cat(name_, " [", std::string(filled, '#'), std::string(kWidth - filled, '.'), "] ", ended,
             duration_ ? "" : Cat("/", total_), ", ", static_cast<int64_t>(seconds), " s"));
  }

 private:
  void Draw(const std::string& line) const {
    if (terminal_) std::cerr << Cat("\r", line, "\x1b[K");
  }

  const bool terminal_ = isatty(STDERR_FILENO) != 0;
  std::string name_;
  size_t total_;
  std::optional<double> duration_;
};

// All runs against one server.
class ServerBench {
 public:
  ServerBench(const BenchOptions& options, const Experiment& experiment, Target& target, Run common)
      : options_(options), experiment_(experiment), target_(target), common_(std::move(common)) {}

  // The runs that were made are in `runs` even after an error.
  absl::Status Measure(std::vector<Run>& runs) {
    RETURN_IF_ERROR(WarmUp());
    const std::optional<int32_t> cap =
        options_.clients.empty() ? std::nullopt : std::optional(options_.clients.front());
    for (const double rate : options_.rates) RETURN_IF_ERROR(AddRun(cap, rate, runs));
    if (options_.rates.empty() && !cap) {
      RETURN_IF_ERROR(AddRun(options_.sweep ? kSweepProbeClients : 1, std::nullopt, runs));
    } else if (options_.rates.empty()) {
      for (const int32_t clients : options_.clients)
        RETURN_IF_ERROR(AddRun(clients, std::nullopt, runs));
    }
    while (options_.sweep && !interrupted) {
      const SweepStep step = NextSweepStep(runs, options_.good_share.value_or(kDefaultGoodShare));
      if (!step.next_rate) {
        if (step.best) runs[*step.best].best = true;
        std::cout << OneLine(common_.label) << ": " << step.verdict << "\n\n";
        break;
      }
      RETURN_IF_ERROR(AddRun(cap, step.next_rate, runs));
    }
    return absl::OkStatus();
  }

 private:
  // For a closed loop with a duration, the most that it may send.
  absl::StatusOr<int32_t> RequestCount(int32_t clients, std::optional<double> rate) const {
    const Workload& workload = experiment_.workload;
    if (options_.duration && rate) {
      const double planned = std::max(1.0, std::round(*options_.duration * *rate));
      if (options_.requests && *options_.requests < planned) return *options_.requests;
      if (planned <= kMaxRequests) return static_cast<int32_t>(planned);
      return Exhausted("a run may have ", kMaxRequests, " requests; ask for a shorter --duration");
    }
    if (options_.requests) return *options_.requests;
    if (options_.duration) return kMaxRequests;
    if (options_.file) return (workload.file.size() + workload.batch - 1) / workload.batch;
    return options_.sweep || !options_.rates.empty() ? 100 : std::max(16, 4 * clients);
  }

  Body BodyOf(const Request& request) const {
    Body body = {request.api, target_.Encode(request)};
    body.inputs = std::ssize(request.prompts);
    body.max_tokens = options_.stop_at_eos ? 0 : request.max_tokens;
    for (const Prompt& prompt : request.prompts) {
      if (const auto* ids = std::get_if<TokenIds>(&prompt)) body.prompt_ids += std::ssize(*ids);
    }
    return body;
  }

  // With no `run`, those of the warm-up.
  absl::StatusOr<std::vector<Body>> MakeBodies(std::optional<uint32_t> run, int32_t count) const {
    std::vector<Body> bodies;
    int64_t bytes = 0;
    const auto take = [&](const Request& request) -> absl::Status {
      bytes += std::ssize(bodies.emplace_back(BodyOf(request)).bytes);
      if (bytes <= kMaxBodyBytes) return absl::OkStatus();
      return Exhausted("a run's requests may take ", kMaxBodyBytes,
                       " bytes; ask for fewer --requests");
    };
    const Workload& workload = experiment_.workload;
    RETURN_IF_ERROR(run ? MakeRequests(workload, *run, count, take)
                        : MakeWarmUp(workload, count, take));
    return bodies;
  }

  // Bodies beyond those in `bodies` are made when their turn comes, as those of run `number`.
  void Execute(const std::string& name, std::vector<Body> bodies, int32_t count, uint32_t number,
               const Schedule& schedule, Run& run) {
    bodies.reserve(count);  // They may not move.
    size_t oldest = 0;
    const auto next = [&](std::span<const Outcome> sent) -> const Body& {
      if (sent.size() < bodies.size()) return bodies[sent.size()];
      for (; oldest < sent.size() && sent[oldest].ended; ++oldest)
        std::string().swap(bodies[oldest].bytes);
      return bodies.emplace_back(BodyOf(NthRequest(experiment_.workload, number, sent.size())));
    };
    const ProgressBar bar(name, count, schedule.seconds);
    const double start = target_.Now();
    const std::clock_t cpu_start = std::clock();
    const std::vector<Outcome> outcomes = Drive(target_, count, next, schedule, [&](size_t ended) {
      bar.Show(ended, target_.Now() - start);
      return !interrupted;
    });
    run.harness_cpu_seconds = static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC;
    bodies.resize(outcomes.size());
    Summarize(bodies, outcomes, run);
  }

  absl::Status WarmUp() {
    ASSIGN_OR_RETURN(std::vector<Body> bodies, MakeBodies(std::nullopt, options_.warmup));
    Run run;
    Execute("warm-up", std::move(bodies), options_.warmup, 0,
            {.clients = options_.clients.empty() ? 1 : options_.clients.front()}, run);
    if (run.completed > 0 || run.errors.empty() || interrupted) return absl::OkStatus();
    return Invalid(common_.server, ": in the warm-up, ", Caveats(run).front());
  }

  absl::Status AddRun(std::optional<int32_t> clients, std::optional<double> rate,
                      std::vector<Run>& runs) {
    if (interrupted) return absl::OkStatus();
    ASSIGN_OR_RETURN(const int32_t count, RequestCount(clients.value_or(1), rate));
    const uint32_t number = runs.size();
    Schedule schedule = {.clients = clients.value_or(kMaxClients)};
    if (!rate) schedule.seconds = options_.duration;
    ASSIGN_OR_RETURN(
        std::vector<Body> bodies,
        MakeBodies(number, schedule.seconds ? std::min(count, schedule.clients) : count));
    if (rate)
      schedule.arrivals = MakeArrivals(common_.seed, count, *rate, options_.burstiness.value_or(1));
    Run& run = runs.emplace_back(common_);
    run.clients = clients;
    run.rate = rate;
    Execute(LoadName(run), std::move(bodies), count, number, schedule, run);
    std::cout << RunText(run) << '\n' << std::flush;
    return absl::OkStatus();
  }

  const BenchOptions& options_;
  const Experiment& experiment_;
  Target& target_;
  Run common_;  // What its runs share.
};

// A server, or the runs of a saved report.
struct Source {
  std::string name;
  std::optional<std::string> label;
  std::unique_ptr<Target> target;
  std::vector<Run> runs;
};

absl::StatusOr<Source> OpenSource(const std::string& name, const TargetOptions& options) {
  Source source = {.name = name};
  if (Exists(name)) {
    ASSIGN_OR_RETURN(const std::string text, ReadFile(name, kMaxReportBytes));
    ASSIGN_OR_RETURN(source.runs, ParseReport(text, name));
    return source;
  }
  const std::optional<Url> url = Url::ParseLeniently(name);
  // What cannot be parsed may hold a password too, which the next error would show.
  if (url ? url->has_user : name.find('@', name.find("://")) != std::string::npos) {
    return Invalid(
        "a server's address goes into reports, so it may hold no password; use --api-key");
  }
  const bool grpc = url && (url->scheme == "grpc" || url->scheme == "grpcs") && url->target == "/";
  if (!url || !(url->IsHttp() || grpc)) {
    return Invalid(Quote(name),
                   " is no saved report, and no http://, https://, grpc:// or grpcs:// address");
  }
  ASSIGN_OR_RETURN(source.target,
                   url->IsHttp() ? OpenHttpTarget(*url, options) : OpenGrpcTarget(*url, options));
  return source;
}

// The libraries would only say that the handshake failed.
absl::Status CheckTlsFiles(const BenchOptions& options) {
  if (!options.tls_ca && !options.tls_client_cert) return absl::OkStatus();
  const auto has_tls = [](const std::string& name) {
    const std::optional<Url> url = Url::ParseLeniently(name);
    return url && (url->scheme == "https" || url->scheme == "grpcs");
  };
  if (std::ranges::none_of(options.sources, has_tls)) {
    return Invalid("--tls-ca and --tls-client-cert need an https:// or grpcs:// address");
  }
  if (options.tls_ca) RETURN_IF_ERROR(net::ReadFirstCertificate(*options.tls_ca).status());
  if (!options.tls_client_cert) return absl::OkStatus();
  return net::TlsIdentity::Read({*options.tls_client_cert, options.tls_client_key.value_or("")})
      .status();
}

// What --check judges: the servers, beside which a report is only a baseline, or else the reports.
// Those keep no single request's times, so they are held to the limits that they were made with.
absl::StatusOr<std::vector<const Source*>> SourcesToCheck(const BenchOptions& options,
                                                          const std::vector<Source>& sources) {
  std::vector<const Source*> checked;
  if (!options.check) return checked;
  for (const Source& source : sources) {
    if (source.target != nullptr) checked.push_back(&source);
  }
  if (!checked.empty()) {
    if (options.limits.any()) return checked;
    return Invalid("--check needs a limit: --max-ttft, --max-tpot or --max-latency");
  }
  for (const Source& source : sources) {
    for (const Run& run : source.runs) {
      if (!run.limits.any()) return Invalid(source.name, ": a run has no limits to --check");
      if (options.limits.any() && options.limits != run.limits) {
        return Invalid(source.name, ": --check can hold a saved run only to its own limits");
      }
    }
    checked.push_back(&source);
  }
  return checked;
}

// Before the runs, so that none is lost to a mistyped path.
absl::Status CheckOutput(const std::optional<std::string>& path,
                         const std::vector<std::string>& others) {
  namespace fs = std::filesystem;
  if (!path) return absl::OkStatus();
  std::error_code ignored;
  for (const std::string& other : others) {
    if (*path == other || fs::equivalent(*path, other, ignored)) {
      return Invalid(*path, ": this command reads or writes it already");
    }
  }
  if (path->empty() || fs::is_directory(*path, ignored))
    return Invalid(Quote(*path), " is not a file's name");
  const fs::path place = Exists(*path) ? fs::path(*path) : fs::path(*path).replace_filename(".");
  if (access(place.c_str(), W_OK) != 0) return Invalid(*path, ": ", ErrnoText(errno));
  return absl::OkStatus();
}

absl::Status CheckOutputs(const BenchOptions& options) {
  std::vector<std::string> taken;
  for (const auto& read :
       {options.file, options.tls_ca, options.tls_client_cert, options.tls_client_key}) {
    if (read) taken.push_back(*read);
  }
  RETURN_IF_ERROR(CheckOutput(options.json, taken));  // It may add to a report that it reads.
  if (options.json) taken.push_back(*options.json);
  taken.insert(taken.end(), options.sources.begin(), options.sources.end());
  return CheckOutput(options.html, taken);
}

// A file that exists is replaced only once the new one is whole. A device or a pipe is written to.
absl::Status WriteOutput(const std::string& path, const std::string& text) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path old = fs::canonical(path, error);
  const bool replaces =
      fs::is_regular_file(old, error) && access(old.parent_path().c_str(), W_OK) == 0;
  const std::string written = replaces ? Cat(old.string(), ".", getpid(), ".new") : path;
  std::ofstream file(written, std::ios::binary);
  if (replaces) fs::permissions(written, fs::status(old, error).permissions(), error);
  file << text;
  file.close();
  if (file && (!replaces || std::rename(written.c_str(), old.c_str()) == 0))
    return absl::OkStatus();
  const std::string cause = ErrnoText(errno);
  if (replaces) fs::remove(written, error);
  return absl::DataLossError(Cat(path, ": ", cause));
}

// A label names a series, so one that an earlier source has gets a number.
std::string FreeLabel(const std::string& label, const std::set<std::string>& taken) {
  std::string free = label;
  for (int number = 2; taken.contains(free); ++number) free = Cat(label, " (", number, ")");
  return free;
}

// One label for each source, or for each that is a server. A saved report may hold several series,
// which one label would merge.
absl::Status TakeLabels(std::span<const std::string> labels, std::vector<Source>& sources) {
  if (labels.empty()) return absl::OkStatus();
  const bool for_all = labels.size() == sources.size();
  const auto is_server = [](const Source& source) { return source.target != nullptr; };
  if (!for_all && std::ssize(labels) != std::ranges::count_if(sources, is_server)) {
    return Invalid("--label must be given once for each server, or for each server and report");
  }
  auto label = labels.begin();
  for (Source& source : sources) {
    if (!for_all && !is_server(source)) continue;
    const auto differs = [&](const Run& run) { return run.label != source.runs.front().label; };
    if (std::ranges::any_of(source.runs, differs)) {
      return Invalid(source.name, " has several labels, so give --label for the servers alone");
    }
    source.label = *label++;
  }
  return absl::OkStatus();
}

absl::Status GatherRuns(const BenchOptions& options, const Experiment& experiment,
                        std::set<std::string> taken, Source& source) {
  std::map<std::string, std::string> renamed;
  const auto label = [&](const std::string& own) {
    const auto [entry, added] = renamed.try_emplace(own);
    if (added) taken.insert(entry->second = source.label.value_or(FreeLabel(own, taken)));
    return entry->second;
  };
  if (source.target == nullptr) {
    for (Run& run : source.runs) run.label = label(run.label);
    return absl::OkStatus();
  }
  if (interrupted) return absl::OkStatus();
  const Run common = {.label = label(source.name),
                      .server = source.name,
                      .model = source.target->Model(),
                      .workload = experiment.description,
                      .seed = experiment.workload.seed,
                      .duration = options.duration,
                      .limits = options.limits};
  std::cout << OneLine(common.model) << "; " << OneLine(common.workload) << "; seed " << common.seed
            << "\n\n"
            << std::flush;
  RETURN_IF_ERROR(ServerBench(options, experiment, *source.target, common).Measure(source.runs));
  const auto all_failed = [](const Run& run) { return run.completed == 0 && !run.errors.empty(); };
  const auto failed = std::ranges::find_if(source.runs, all_failed);
  return failed == source.runs.end() ? absl::OkStatus()
                                     : Invalid(source.name, ": ", Caveats(*failed).front());
}

}  // namespace

absl::Status RunBench(const BenchOptions& options,
                      const std::map<std::string, std::string>& environment) {
  RETURN_IF_ERROR(CheckOutputs(options));
  ASSIGN_OR_RETURN(const Experiment experiment, PrepareExperiment(options, environment));
  for (const std::string& notice : experiment.notices) std::cerr << "sardine: " << notice << '\n';
  RETURN_IF_ERROR(CheckTlsFiles(options));
  AllowManyFiles();
  std::vector<Source> sources;
  for (const std::string& name : options.sources) {
    ASSIGN_OR_RETURN(Source source, OpenSource(name, experiment.target));
    sources.push_back(std::move(source));
  }
  RETURN_IF_ERROR(TakeLabels(options.labels, sources));
  ASSIGN_OR_RETURN(const std::vector<const Source*> checked, SourcesToCheck(options, sources));
  CatchSignals();

  absl::Status status;
  std::vector<Run> runs;
  std::set<std::string> labels;
  for (Source& source : sources) {
    status.Update(GatherRuns(options, experiment, labels, source));
    for (const Run& run : source.runs) labels.insert(runs.emplace_back(run).label);
  }
  if (runs.size() > 1) std::cout << ComparisonText(runs);
  if (runs.size() == 1 && sources.front().target == nullptr) std::cout << RunText(runs.front());
  std::cout.flush();
  if (options.json && !runs.empty()) status.Update(WriteOutput(*options.json, ReportJson(runs)));
  if (options.html && !runs.empty()) status.Update(WriteOutput(*options.html, ReportPage(runs)));
  if (interrupted) status.Update(absl::CancelledError("interrupted"));
  for (const Source* source : checked) {
    status.Update(CheckLimits(source->runs, options.good_share.value_or(kDefaultGoodShare)));
  }
  return status;
}

}  // namespace sardine::bench
