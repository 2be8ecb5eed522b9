// What can be known of a batch's lines only from all of them: which name another model than the
// rest, and which repeat a custom_id. It keeps two bits a line, and a number if there are adapters.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/batch/input_file.h"
#include "server/batch/result_reader.h"
#include "server/batch/task.h"

namespace sardine::batch {

// The same for ./m and m/, which a shell's completion makes of one another.
std::string PlainName(const std::string& model);

struct BatchModel {
  std::string name;                   // Results' ids depend on it.
  std::set<std::string> aliases;      // Other ways in which a line may name it, each a PlainName.
  std::vector<std::string> adapters;  // The names of those that a line may choose.
};

class InputScan {
 public:
  // It may need a temporary file beside `output`.
  static absl::StatusOr<InputScan> Of(InputFile& input, const BatchModel& model,
                                      const std::filesystem::path& output);

  int64_t lines() const { return std::ssize(foreign_) - 1; }

  // A file that names just one model was written for another server, and runs on ours. Among
  // several names, only ours is answered. So it is with adapters, whose names may be misspelled.
  bool IsForAnotherModel(int64_t place) const { return several_models_ && foreign_[place]; }
  // The adapter that the line chooses, or empty. Its result is tied to that, and not to the model.
  const std::string& AdapterOf(int64_t place) const {
    return adapters_[chosen_.empty() ? 0 : chosen_[place]];
  }
  const std::string& NameOf(int64_t place) const {
    return AdapterOf(place).empty() ? model_ : AdapterOf(place);
  }
  // The line's task, with a fault too if it is sound only by itself.
  Task TaskOf(const Line& line, const ResultId& id) const;

 private:
  std::optional<http::HttpError> FaultOf(const Task& task) const;

  std::string model_;
  std::vector<std::string> adapters_ = {""};
  std::vector<int32_t> chosen_;  // By place: which of those. Empty if there is no other.
  bool several_models_ = false;
  std::vector<bool> foreign_ = {false};  // By place, as is the next.
  std::vector<bool> repeated_;
};

}  // namespace sardine::batch
