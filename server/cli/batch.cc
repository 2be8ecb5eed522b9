#include <csignal>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "server/batch/batch_run.h"
#include "server/cli/batch_meter.h"
#include "server/cli/batch_settings.h"
#include "server/cli/commands.h"
#include "server/cli/local_server.h"

namespace sardine::cli {
namespace {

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
  const Settings settings = ForBatch(invocation.settings);
  const ModelSettings& model = settings.models.front();
  ASSIGN_OR_RETURN(const auto run, batch::BatchRun::Open(input, output, NamesOf(model)));
  const batch::BatchProgress& progress = run->progress();
  const Log log(settings.log_level, /*json=*/false);
  const net::ApiKeys none;
  LocalServer server(settings, none, log);
  if (run->NeedsModel()) {
    RETURN_IF_ERROR(server.Load(invocation.environment));
    batch::Identities identities;
    for (const auto& [name, variant] : VariantsOf(server.models().services().front()->model())) {
      identities[name] = variant.identity;
    }
    RETURN_IF_ERROR(run->UseModel(identities));
  }
  ReportResumed(output, progress);

  BatchMeter meter(progress);
  absl::Status status = run->Answer(server.api(), BatchWidth(model), [&] { meter.Update(); });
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
