// A batch's output, which is also all that is kept of its progress.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace sardine {

// A result's id. It ties the result to its request, and must mean the same in every release.
struct ResultId {
  int64_t place = 0;    // Among the input's lines that are not blank, from 1.
  uint64_t digest = 0;  // Of that place, the model's name and the line's text.

  static ResultId Of(int64_t place, std::string_view model, std::string_view text);
  std::string ToString() const;
};

// Each result is appended when it is ready, as one line that starts with its id, so a process that
// is killed leaves at most the start of a line.
class ResultsFile {
 public:
  // Makes the file or reads what it has, and keeps other processes off it. It changes nothing yet.
  static absl::StatusOr<std::unique_ptr<ResultsFile>> Open(const std::filesystem::path& path);
  ~ResultsFile();

  // Of the results that it had when it was opened.
  bool Has(int64_t place) const;
  int64_t count() const { return count_; }
  uint64_t digest_sum() const { return digest_sum_; }

  // Drops the start of a line that a killed process left. It comes before the next two.
  absl::Status Mend();
  absl::Status Append(std::string result);
  // Once it has every result: puts them in the order of their places.
  absl::Status Sort();

 private:
  ResultsFile(std::filesystem::path path, int fd) : path_(std::move(path)), fd_(fd) {}

  absl::Status Scan();
  void Note(int64_t place);

  const std::filesystem::path path_;
  const int fd_;
  std::map<int64_t, int64_t> runs_;  // Of places with no gap between them: the first and the last.
  int64_t count_ = 0;
  uint64_t digest_sum_ = 0;
  int64_t whole_bytes_ = 0;  // Up to the end of its last whole line.
};

}  // namespace sardine
