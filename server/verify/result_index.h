// Finds each request's result in a batch's output, whatever the order of its lines.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "server/batch/input_file.h"
#include "server/batch/result_reader.h"

namespace sardine::verify {

// Where a line is in the output.
struct Location {
  int64_t number = 0;
  int64_t offset = 0;
  int64_t size = 0;
};

class ResultIndex {
 public:
  using Stray = std::function<void(int64_t number, const std::string& why)>;

  // `file` must outlive it.
  explicit ResultIndex(batch::InputFile& file) : file_(file) {}

  // It comes first. `stray` hears of each line that is not the first result of one of so many
  // requests, and of a complete file that is not in order. Fails if no line is a result.
  absl::Status Build(int64_t requests, const Stray& stray);

  // Null if there is none.
  const std::optional<Location>& Find(int64_t place) const { return locations_[place]; }
  absl::StatusOr<std::string> Read(const Location& line) const;

 private:
  absl::Status RefuseOtherFile() const;
  // InvalidArgument for a line that is no result.
  absl::StatusOr<batch::ResultId> IdOf(const batch::Line& line) const;

  batch::InputFile& file_;
  std::vector<std::optional<Location>> locations_;  // By place.
};

}  // namespace sardine::verify
