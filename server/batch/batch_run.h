// Answers a file of requests through the HTTP API's routes, with no socket. See docs/batch.md.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>

#include "server/batch/results_file.h"
#include "server/batch/task.h"
#include "server/http/exchange.h"

namespace sardine {

struct BatchProgress {
  int64_t total = 0;
  int64_t resumed = 0;  // Results that an earlier run left.
  int64_t done = 0;     // By this run, as is the next.
  int64_t failed = 0;

  int64_t left() const { return total - resumed - done; }
};

class BatchRun {
 public:
  // Fails, and changes nothing, if `output` holds anything but results of this input and model.
  static absl::StatusOr<std::unique_ptr<BatchRun>> Open(const std::filesystem::path& input,
                                                        const std::filesystem::path& output,
                                                        std::string model);

  const BatchProgress& progress() const { return progress_; }

  // Answers what is left, with up to `width` requests in hand. After an error it can be resumed.
  absl::Status Answer(HttpHandler& api, int64_t width, const std::function<void()>& on_progress);
  // Once nothing is left.
  absl::Status Finish() { return results_->Sort(); }

 private:
  BatchRun(File input, std::string model)
      : input_(std::move(input)), reader_(input_, kMaxTaskBytes), model_(std::move(model)) {}

  absl::Status CountAndMatch(const std::filesystem::path& output);
  absl::Status ReadWindow();
  absl::Status Record(std::string result, bool failed);

  const File input_;
  LineReader reader_;
  const std::string model_;
  std::unique_ptr<ResultsFile> results_;
  BatchProgress progress_;
  int64_t place_ = 0;        // Of the last line that `reader_` gave.
  std::deque<Task> window_;  // Read and not sent, in the order to send them in.
};

}  // namespace sardine
