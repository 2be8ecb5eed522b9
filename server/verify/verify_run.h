// Checks a batch's output, by answering its requests again in the same way. The recorded tokens go
// to the engine as a draft, which makes an honest answer as quick as a prompt and cannot change
// what the model gives. See docs/batch.md.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "server/batch/batch_run.h"
#include "server/verify/judge.h"
#include "server/verify/result_index.h"

namespace sardine::verify {

struct VerifyOptions {
  batch::BatchModel model;
  // Whether to take the name that the results have for it, such as a path on another machine.
  bool may_rename = false;
  std::filesystem::path scratch;  // A folder for a temporary file.
  // Gets each finding as a line that starts with a file's name and a line's number. Stray lines
  // come first, and the rest in the order of the requests.
  std::function<void(const std::string&)> report;
};

// What is needed of the model, besides its API.
struct ModelFacts {
  struct Variant {
    engine::ModelIdentity identity;
    std::string fingerprint;
  };

  std::map<std::string, Variant> variants;  // By the same names as batch::Identities.
  TokenText text_of;
};

struct Tally {
  // Each request counts as one of these four.
  int64_t passed = 0;
  int64_t differing = 0;
  int64_t unchecked = 0;
  int64_t missing = 0;
  int64_t stray = 0;  // Lines of the output that should not be where they are.
  // These four are no faults by themselves.
  int64_t without_tokens = 0;
  int64_t of_other_files = 0;  // By the identity in their ids, as is the next.
  int64_t of_other_settings = 0;
  int64_t of_other_arithmetic = 0;  // With our identity, and not our fingerprint.
};

// It writes to neither file.
class VerifyRun final : private batch::TaskSource {
 public:
  static absl::StatusOr<std::unique_ptr<VerifyRun>> Open(const std::filesystem::path& requests,
                                                         const std::filesystem::path& results,
                                                         VerifyOptions options);

  // That the model must be served under.
  const std::string& model_name() const { return options_.model.name; }
  const batch::BatchProgress& progress() const { return progress_; }
  const Tally& tally() const { return tally_; }

  // Once. `api` serves `model`. What it finds is in the tally, and an error means that it could not
  // finish.
  absl::Status Check(api::LocalApi& api, ModelFacts model, int64_t width,
                     const std::function<void()>& on_progress);

 private:
  // A request that is in hand, or whose finding waits for an earlier one that is.
  struct Pending {
    Location result;
    std::optional<std::string> finding;
  };

  VerifyRun(File requests, File results, VerifyOptions options);

  absl::StatusOr<int64_t> CountRequests();
  absl::Status ChooseName();
  absl::StatusOr<std::optional<batch::Task>> Next() override;
  absl::Status Take(const batch::Task& task, batch::Outcome outcome) override;
  void NoteOrigin(const Claim& claim, const ModelFacts::Variant& variant);
  void Settle(const batch::Task& task, const Location& result, const Finding& finding);
  // An empty `finding` is none.
  void Close(int64_t place, std::string finding);

  VerifyOptions options_;
  batch::InputFile requests_;
  batch::InputFile results_;
  batch::LineReader reader_;
  ResultIndex index_;
  batch::InputScan scan_;
  ModelFacts model_;
  int64_t place_ = 0;                   // Of the last line that `reader_` gave.
  std::map<int64_t, Pending> pending_;  // By place.
  batch::BatchProgress progress_;
  Tally tally_;
};

}  // namespace sardine::verify
