// Reads back the results in a batch's output. What it takes is a stored format.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "engine/fingerprint.h"
#include "server/batch/line_reader.h"

namespace sardine::batch {

// A result's id. It ties the result to its request and to the model that answered, and must mean
// the same in every release.
struct ResultId {
  static constexpr size_t kEnoughOfLine = 128;  // For AtStartOf.

  int64_t place = 0;    // Among the input's lines that are not blank, from 1.
  uint64_t digest = 0;  // Of that place, the name of the model or adapter, and the line's text.
  // The first release did not record it.
  std::optional<engine::ModelIdentity> identity;

  static ResultId Of(int64_t place, std::string_view model, std::string_view text);
  // Null unless ToString would give `text`.
  static std::optional<ResultId> Parse(std::string_view text);
  // Of a line that starts with one, as those that we write do.
  static std::optional<ResultId> AtStartOf(std::string_view line);
  std::string ToString() const;
};

struct StoredResult {
  ResultId id;
  bool failed = false;
  int64_t number = 0;  // These three are its line's.
  int64_t offset = 0;
  int64_t size = 0;
};

// It passes over what a crash leaves: a line that is cut short, and zeros where writes were lost.
// Any other line is an error, so that nobody's file is taken for an output and written over.
class ResultReader {
 public:
  // `file` must outlive it.
  explicit ResultReader(const File& file);

  // False at the end of the file.
  absl::StatusOr<bool> Next(StoredResult& result);

 private:
  // Null if the line is not whole.
  absl::StatusOr<std::optional<bool>> Failed(const Line& line) const;
  absl::Status NoResult(int64_t number) const;

  const File& file_;
  LineReader lines_;
  bool any_result_ = false;
  int64_t doubtful_line_ = 0;  // One that is damage only if the file is an output at all.
};

}  // namespace sardine::batch
