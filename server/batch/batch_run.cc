#include "server/batch/batch_run.h"

#include "base/status.h"

namespace sardine::batch {

absl::StatusOr<std::unique_ptr<BatchRun>> BatchRun::Open(const std::filesystem::path& input,
                                                         const std::filesystem::path& output,
                                                         const BatchModel& model) {
  ASSIGN_OR_RETURN(File file, File::Open(input));
  if (std::error_code error; std::filesystem::equivalent(input, output, error)) {
    return Invalid(output.string(), " is the input too");
  }
  std::unique_ptr<BatchRun> run(new BatchRun(std::move(file), model.name));
  ASSIGN_OR_RETURN(run->results_, ResultsFile::Open(output));
  ASSIGN_OR_RETURN(run->scan_, InputScan::Of(run->input_, model, output));
  run->progress_.total = run->scan_.lines();
  RETURN_IF_ERROR(
      run->results_->Scan([&](const StoredResult& result) { return run->TakeStored(result); }));
  if (run->progress_.resumed > 0) RETURN_IF_ERROR(run->MatchStored());
  return run;
}

absl::Status BatchRun::TakeStored(const StoredResult& result) {
  const ResultId& id = result.id;
  if (id.place > progress_.total) return OfOtherRequests();
  ++progress_.resumed;
  progress_.failed += result.failed ? 1 : 0;
  digest_sum_ += id.digest;
  if (!id.identity) {
    ++progress_.unidentified;
    return absl::OkStatus();
  }
  if (identities_.try_emplace(scan_.AdapterOf(id.place), *id.identity).first->second !=
      *id.identity) {
    return Invalid(results_->path().string(), ": line ", result.number,
                   " is of another model, or of other settings, than the results before it");
  }
  if (result.failed || !scan_.IsForAnotherModel(id.place)) return absl::OkStatus();
  return Invalid(results_->path().string(), " was written while the input named one model, and ",
                 "now it names several; put the lines for another model in a file of their own");
}

absl::Status BatchRun::MatchStored() {
  LineReader reader = input_.Lines(kMaxTaskBytes);
  uint64_t digest_sum = 0;
  Line line;
  for (int64_t place = 1; place <= progress_.total; ++place) {
    RETURN_IF_ERROR(reader.Next(line).status());
    if (results_->Has(place))
      digest_sum += ResultId::Of(place, scan_.NameOf(place), line.text).digest;
  }
  return digest_sum == digest_sum_ ? absl::OkStatus() : OfOtherRequests();
}

absl::Status BatchRun::OfOtherRequests() const {
  return Invalid(results_->path().string(),
                 " holds results of other requests, or of a model that is not named ",
                 Quote(model_), "; give the same input and model as before, or another file");
}

absl::Status BatchRun::UseModel(const Identities& identities) {
  for (const auto& [adapter, stored] : identities_) {
    const engine::ModelIdentity& identity = identities.at(adapter);
    if (stored.files != identity.files) {
      return Invalid(results_->path().string(), " holds results of another model: the weights of ",
                     Quote(model_), adapter.empty() ? "" : Cat(", its adapter ", Quote(adapter)),
                     " or the files beside them have changed; ",
                     "give the same model as before, or another file");
    }
    if (stored.settings != identity.settings) {
      return Invalid(results_->path().string(), " holds results of other settings; give the same ",
                     "--device, --dtype, --quantize, --kv-dtype, --max-model-len, ",
                     "--kv-cache-tokens, --chat-template and --allow-special-tokens as before, ",
                     "or another file");
    }
  }
  identities_ = identities;
  return absl::OkStatus();
}

absl::Status BatchRun::Finish() {
  RETURN_IF_ERROR(input_.CheckUnchanged());
  return results_->Sort(progress_.total, digest_sum_);
}

absl::StatusOr<std::optional<Task>> BatchRun::Next() {
  for (Line line; place_ < progress_.total;) {
    RETURN_IF_ERROR(reader_.Next(line).status());
    if (results_->Has(++place_)) continue;
    ResultId id = ResultId::Of(place_, scan_.NameOf(place_), line.text);
    if (const auto known = identities_.find(scan_.AdapterOf(place_)); known != identities_.end()) {
      id.identity = known->second;
    }
    digest_sum_ += id.digest;
    return scan_.TaskOf(line, id);
  }
  return std::nullopt;
}

absl::Status BatchRun::Take(const Task& /*task*/, Outcome outcome) {
  RETURN_IF_ERROR(results_->Append(std::move(outcome.result)));
  ++progress_.done;
  progress_.failed += outcome.failed ? 1 : 0;
  return absl::OkStatus();
}

absl::Status BatchRun::Answer(api::LocalApi& api, int64_t width,
                              const std::function<void()>& on_progress) {
  RETURN_IF_ERROR(results_->Mend());
  return Dispatch(api, width, *this, on_progress);
}

}  // namespace sardine::batch
