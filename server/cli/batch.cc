#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "base/file.h"
#include "base/status.h"
#include "server/batch/batch_run.h"
#include "server/cli/commands.h"
#include "server/cli/local_server.h"

namespace sardine::cli {
namespace {

// A bar on a terminal, and elsewhere a line now and then.
class BatchMeter {
 public:
  explicit BatchMeter(const batch::BatchProgress& progress) : progress_(progress) {}

  void Update() {
    const engine::Clock::duration pause = std::chrono::milliseconds(terminal_ ? 100 : 10'000);
    if (shown_ && engine::Clock::now() - *shown_ < pause) return;
    shown_ = engine::Clock::now();
    Show(terminal_ ? "" : "\n");
  }

  void Show(const char* end) const {
    constexpr int kWidth = 24;
    const int64_t have = progress_.total - progress_.left();
    const double seconds = std::chrono::duration<double>(engine::Clock::now() - start_).count();
    std::string line = Cat(have, " of ", progress_.total, " requests");
    if (progress_.failed > 0) line += Cat(", ", progress_.failed, " failed");
    if (progress_.left() == 0) {
      line += absl::StrFormat(", in %.2f s", seconds);
    } else if (progress_.done > 0) {
      const double share = static_cast<double>(progress_.left()) / progress_.done;
      line += absl::StrFormat(", about %.0f s left", seconds * share);
    }
    if (terminal_) {
      const std::string bar(progress_.left() == 0 ? kWidth : have * kWidth / progress_.total, '#');
      line = absl::StrFormat("\r[%-*s] %s\x1b[K", kWidth, bar, line);
    }
    absl::FPrintF(stderr, "%s%s", line, end);
  }

  void Interrupt() const {
    if (terminal_ && shown_) absl::FPrintF(stderr, "\n");
  }

 private:
  const batch::BatchProgress& progress_;
  const bool terminal_ = isatty(STDERR_FILENO) != 0;
  const engine::Clock::time_point start_ = engine::Clock::now();
  std::optional<engine::Clock::time_point> shown_;
};

std::string NameInResults(const ModelSettings& model) {
  return model.served_model_name != model.model ? model.served_model_name
                                                : batch::PlainName(model.model);
}

batch::BatchModel NamesOf(const ModelSettings& model) {
  const std::string without_revision =
      Exists(model.model) ? model.model : model.model.substr(0, model.model.find('@'));
  return {NameInResults(model),
          {batch::PlainName(model.served_model_name), batch::PlainName(model.model),
           batch::PlainName(without_revision)}};
}

void ReportResumed(const std::string& output, const batch::BatchProgress& progress) {
  if (progress.resumed == 0) return;
  absl::FPrintF(stderr, "%s has %d of the results already\n", output, progress.resumed);
  if (progress.unidentified == 0) return;
  absl::FPrintF(stderr,
                "%d of them are from a version that recorded only the model's name, so their "
                "weights and settings cannot be checked\n",
                progress.unidentified);
}

}  // namespace

absl::Status RunBatch(const Invocation& invocation, const std::string& input,
                      const std::string& output) {
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on a file's size is then an error like a full disk.
  Settings settings = invocation.settings;
  ModelSettings& model = settings.models.front();
  // Nobody waits for a token, and it is the batch that keeps the queue short.
  model.runtime.target_gap_ms = 0;
  model.max_queue = 1 << 20;
  settings.queue_timeout = 0;
  model.runtime.identify = true;

  ASSIGN_OR_RETURN(const auto run, batch::BatchRun::Open(input, output, NamesOf(model)));
  const batch::BatchProgress& progress = run->progress();
  const Log log(settings.log_level == "info" ? "warning" : settings.log_level, /*json=*/false);
  const net::ApiKeys none;
  LocalServer server(settings, none, log);
  if (run->NeedsModel()) {
    RETURN_IF_ERROR(server.Load(invocation.environment));
    RETURN_IF_ERROR(run->UseModel(server.models().services().front()->model().info.identity));
  }
  ReportResumed(output, progress);

  // Enough for two steps in flight, and for the next to be ready.
  const int64_t width = int64_t{4} * model.runtime.max_sequences;
  BatchMeter meter(progress);
  absl::Status status = run->Answer(server.api(), width, [&] { meter.Update(); });
  if (status.ok()) status = run->Finish();
  if (status.ok()) {
    meter.Show("\n");
    return status;
  }
  meter.Interrupt();
  if (!absl::IsUnavailable(status)) return status;
  return {status.code(), Cat(status.message(), "; the same command goes on from here")};
}

}  // namespace sardine::cli
