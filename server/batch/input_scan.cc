#include "server/batch/input_scan.h"

#include <algorithm>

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
  scan.adapters_.insert(scan.adapters_.end(), model.adapters.begin(), model.adapters.end());
  scan.several_models_ = !model.adapters.empty();
  if (scan.several_models_) scan.chosen_ = {0};
  RepeatFinder custom_ids(output);
  std::string first_model;
  LineReader reader = input.Lines(kMaxTaskBytes);
  for (Line line;;) {
    ASSIGN_OR_RETURN(const bool more, reader.Next(line));
    if (!more) break;
    const Task task = Task::Of(line, "");
    const bool names_one = !task.fault && !task.model.empty();
    const auto adapter = std::ranges::find(model.adapters, task.model);
    const bool adapted = adapter != model.adapters.end();
    if (!model.adapters.empty()) {
      scan.chosen_.push_back(adapted ? static_cast<int32_t>(adapter - model.adapters.begin()) + 1
                                     : 0);
    }
    const bool ours =
        adapted || task.model == model.name || model.aliases.contains(PlainName(task.model));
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
  if (!task.fault && !AdapterOf(id.place).empty()) task.ChooseModel(AdapterOf(id.place));
  return task;
}

std::optional<http::HttpError> InputScan::FaultOf(const Task& task) const {
  if (IsForAnotherModel(task.place) && !chosen_.empty()) {
    return http::HttpError{404, "model_not_found",
                           Cat("this batch runs ", Quote(model_),
                               " and the adapters of --lora, not ", Quote(task.model))};
  }
  if (IsForAnotherModel(task.place)) {
    return http::HttpError{404, "model_not_found",
                           Cat("the input names several models, and this batch runs ",
                               Quote(model_), ", not ", Quote(task.model))};
  }
  if (!repeated_[task.place]) return std::nullopt;
  return http::HttpError{400, "duplicate_custom_id", "an earlier line has the same custom_id"};
}

}  // namespace sardine::batch
