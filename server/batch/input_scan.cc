#include "server/batch/input_scan.h"

#include "base/status.h"
#include "server/batch/repeat_finder.h"

namespace sardine::batch {

std::string PlainName(const std::string& model) {
  return (std::filesystem::path(model) / "").lexically_normal().parent_path();
}

absl::StatusOr<InputScan> InputScan::Of(InputFile& input, const BatchModel& model,
                                        const std::filesystem::path& output) {
  InputScan scan;
  scan.model_ = model.name;
  RepeatFinder custom_ids(output);
  std::string first_model;
  LineReader reader = input.Lines(kMaxTaskBytes);
  for (Line line;;) {
    ASSIGN_OR_RETURN(const bool more, reader.Next(line));
    if (!more) break;
    const Task task = Task::Of(line, "");
    const bool names_one = !task.fault && !task.model.empty();
    const bool ours = task.model == model.name || model.aliases.contains(PlainName(task.model));
    scan.foreign_.push_back(names_one && !ours);
    if (names_one) {
      const std::string& named = ours ? model.name : task.model;
      if (first_model.empty()) first_model = named;
      scan.several_models_ = scan.several_models_ || named != first_model;
    }
    if (task.custom_id == "null") continue;
    RETURN_IF_ERROR(custom_ids.Add(task.custom_id, scan.lines()));
  }
  ASSIGN_OR_RETURN(scan.repeated_, custom_ids.Repeats(scan.lines() + 1));
  return scan;
}

Task InputScan::TaskOf(const Line& line, const ResultId& id) const {
  Task task = Task::Of(line, id.ToString());
  task.place = id.place;
  if (!task.fault) task.fault = FaultOf(task);
  return task;
}

std::optional<http::HttpError> InputScan::FaultOf(const Task& task) const {
  if (IsForAnotherModel(task.place)) {
    return http::HttpError{404, "model_not_found",
                           Cat("the input names several models, and this batch runs ",
                               Quote(model_), ", not ", Quote(task.model))};
  }
  if (!repeated_[task.place]) return std::nullopt;
  return http::HttpError{400, "duplicate_custom_id", "an earlier line has the same custom_id"};
}

}  // namespace sardine::batch
