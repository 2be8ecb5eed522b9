// A batch's output, which is also all that is kept of its progress.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/batch/result_reader.h"

namespace sardine::batch {

// Each result is appended when it is ready, as one line that starts with its id, so a process that
// is killed leaves at most the start of a line.
class ResultsFile {
 public:
  // Makes the file if need be, and keeps other processes off it. It changes nothing yet.
  static absl::StatusOr<std::unique_ptr<ResultsFile>> Open(const std::filesystem::path& path);
  ~ResultsFile();

  const std::filesystem::path& path() const { return path_; }

  // Visits the results that it has. It comes first.
  absl::Status Scan(absl::FunctionRef<absl::Status(const StoredResult&)> visit);
  // Of those.
  bool Has(int64_t place) const;

  // Drops what a crash left after the last result. It comes before the next two.
  absl::Status Mend();
  absl::Status Append(std::string result);
  // Once it has every result: puts them in the order of their places. It fails unless the path
  // leads to `count` results, whose ids' digests add up to `digest_sum`.
  absl::Status Sort(int64_t count, uint64_t digest_sum);

 private:
  ResultsFile(std::filesystem::path path, int fd) : path_(std::move(path)), fd_(fd) {}

  void Note(int64_t place);

  const std::filesystem::path path_;
  const int fd_;
  std::map<int64_t, int64_t> runs_;  // Of places with no gap between them: the first and the last.
  int64_t whole_bytes_ = 0;          // Up to the end of its last result.
};

}  // namespace sardine::batch
