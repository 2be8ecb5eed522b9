#include <filesystem>
#include <iostream>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "server/cli/batch_meter.h"
#include "server/cli/batch_settings.h"
#include "server/cli/commands.h"
#include "server/cli/local_server.h"
#include "server/verify/verify_run.h"

namespace sardine::cli {
namespace {

std::filesystem::path ScratchFolder(const Environment& environment) {
  const auto found = environment.find("TMPDIR");
  return found == environment.end() || found->second.empty() ? "/tmp" : found->second;
}

verify::ModelFacts FactsOf(const service::ServedModel& model) {
  return {VariantsOf(model), [&tokenizer = model.tokenizer](int32_t token) {
            return token < tokenizer.size() ? tokenizer.TokenBytes(token) : std::string_view();
          }};
}

void ReportOrigins(const verify::Tally& tally) {
  const auto note = [](int64_t count, const char* what) {
    if (count > 0) absl::FPrintF(stderr, "%d of the results %s\n", count, what);
  };
  note(tally.without_tokens, "had no token ids, and had to be generated again");
  note(tally.of_other_files, "name other weights, or other files beside them");
  note(tally.of_other_settings, "name other settings");
  note(tally.of_other_arithmetic,
       "name another version of the arithmetic, or another GPU or build");
}

absl::Status Conclude(const std::string& results, int64_t total, const verify::Tally& tally) {
  std::vector<std::string> faults;
  const auto add = [&](int64_t count, const char* what) {
    if (count > 0) faults.push_back(Cat(count, " ", what));
  };
  add(tally.differing, "different");
  add(tally.unchecked, "impossible to check");
  add(tally.missing, "missing");
  add(tally.stray, "out of place");
  const std::string passed = Cat(results, ": ", tally.passed, " of ", total, " results");
  if (!faults.empty()) return Invalid(passed, " passed; ", absl::StrJoin(faults, ", "));
  std::cout << passed << " are exactly what the model gives\n";
  return absl::OkStatus();
}

}  // namespace

absl::Status RunVerify(const Invocation& invocation, const std::string& requests,
                       const std::string& results) {
  Settings settings = ForBatch(invocation.settings);
  ModelSettings& model = settings.models.front();
  std::optional<BatchMeter> meter;
  const verify::VerifyOptions options = {.model = NamesOf(model),
                                         .may_rename = model.served_model_name == model.model,
                                         .scratch = ScratchFolder(invocation.environment),
                                         .report = [&](const std::string& finding) {
                                           if (meter) meter->Erase();
                                           std::cout << finding << '\n' << std::flush;
                                         }};
  ASSIGN_OR_RETURN(const auto run, verify::VerifyRun::Open(requests, results, options));
  if (run->model_name() != options.model.name) {
    model.served_model_name = run->model_name();
    absl::FPrintF(stderr, "%s calls the model %s\n", results, Quote(run->model_name()));
  }

  const Log log(settings.log_level, /*json=*/false);
  const net::ApiKeys none;
  LocalServer server(settings, none, log);
  RETURN_IF_ERROR(server.Load(invocation.environment));
  BatchMeter& bar = meter.emplace(run->progress());
  const absl::Status status =
      run->Check(server.api(), FactsOf(server.models().services().front()->model()),
                 BatchWidth(model), [&] { bar.Update(); });
  bar.Erase();
  RETURN_IF_ERROR(status);
  ReportOrigins(run->tally());
  return Conclude(results, run->progress().total, run->tally());
}

}  // namespace sardine::cli
