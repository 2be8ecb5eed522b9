// Answers a file of requests through the HTTP API's routes, with no socket. See docs/batch.md.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/batch/dispatch.h"
#include "server/batch/input_file.h"
#include "server/batch/input_scan.h"
#include "server/batch/results_file.h"

namespace sardine::batch {

struct BatchProgress {
  int64_t total = 0;
  int64_t resumed = 0;       // Results that an earlier run left.
  int64_t unidentified = 0;  // Those of them that do not say which model gave them.
  int64_t done = 0;          // By this run.
  int64_t failed = 0;        // In the whole output.

  int64_t left() const { return total - resumed - done; }
};

// By the name of each adapter that a line may choose, and for an empty name that of the model.
using Identities = std::map<std::string, engine::ModelIdentity>;

// The methods are called in their order here. The output is not changed before Answer.
class BatchRun final : private TaskSource {
 public:
  // Fails if `output` holds anything but results of this input and of a model of this name.
  static absl::StatusOr<std::unique_ptr<BatchRun>> Open(const std::filesystem::path& input,
                                                        const std::filesystem::path& output,
                                                        const BatchModel& model);

  const BatchProgress& progress() const { return progress_; }

  // Whether there is anything to answer, or to check against the model. If so, UseModel must
  // follow, which fails if the output holds results of another.
  bool NeedsModel() const { return progress_.left() > 0 || !identities_.empty(); }
  absl::Status UseModel(const Identities& identities);

  // Answers what is left, with up to `width` requests in hand. After an error it can be resumed.
  absl::Status Answer(api::LocalApi& api, int64_t width, const std::function<void()>& on_progress);
  // Succeeds only if the output then holds a result for each line that the input has now.
  absl::Status Finish();

 private:
  static constexpr std::string_view kChangedInput =
      "was changed during the batch; the output holds results of its old lines alone, and resumes "
      "with an input that starts with those";

  BatchRun(File input, std::string model)
      : input_(std::move(input), kChangedInput),
        reader_(input_.Lines(kMaxTaskBytes)),
        model_(std::move(model)) {}

  absl::Status TakeStored(const StoredResult& result);
  absl::Status MatchStored();
  absl::Status OfOtherRequests() const;
  absl::StatusOr<std::optional<Task>> Next() override;
  absl::Status Take(const Task& task, Outcome outcome) override;

  InputFile input_;
  LineReader reader_;
  const std::string model_;
  Identities identities_;
  std::unique_ptr<ResultsFile> results_;
  InputScan scan_;
  BatchProgress progress_;
  uint64_t digest_sum_ = 0;  // Of the ids of the stored results and of the tasks so far.
  int64_t place_ = 0;        // Of the last line that `reader_` gave.
};

}  // namespace sardine::batch
