#include "server/verify/verify_run.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace sardine::verify {
namespace {

constexpr std::string_view kChanged = "was changed during the check";

std::string NameOf(const batch::Task& task) {
  const std::string custom_id = Json::Parse(task.custom_id, "").value_or(Json()).Brief();
  return Cat("request ", task.place, custom_id == "null" ? "" : Cat(" (", custom_id, ")"));
}

}  // namespace

VerifyRun::VerifyRun(File requests, File results, VerifyOptions options)
    : options_(std::move(options)),
      requests_(std::move(requests), kChanged),
      results_(std::move(results), kChanged),
      reader_(requests_.Lines(batch::kMaxTaskBytes)),
      index_(results_) {}

absl::StatusOr<std::unique_ptr<VerifyRun>> VerifyRun::Open(const std::filesystem::path& requests,
                                                           const std::filesystem::path& results,
                                                           VerifyOptions options) {
  ASSIGN_OR_RETURN(File asked, File::Open(requests));
  ASSIGN_OR_RETURN(File answered, File::Open(results));
  if (std::error_code error; std::filesystem::equivalent(requests, results, error)) {
    return Invalid(results.string(), " is given as both the requests and the results");
  }
  std::unique_ptr<VerifyRun> run(
      new VerifyRun(std::move(asked), std::move(answered), std::move(options)));
  const VerifyOptions& own = run->options_;
  ASSIGN_OR_RETURN(run->progress_.total, run->CountRequests());
  RETURN_IF_ERROR(run->index_.Build(run->progress_.total, [&](int64_t number, const auto& why) {
    ++run->tally_.stray;
    own.report(Cat(results.string(), ":", number, ": ", why));
  }));
  if (own.may_rename) RETURN_IF_ERROR(run->ChooseName());
  ASSIGN_OR_RETURN(run->scan_,
                   batch::InputScan::Of(run->requests_, own.model, own.scratch / "sardine-verify"));
  return run;
}

absl::StatusOr<int64_t> VerifyRun::CountRequests() {
  batch::LineReader reader = requests_.Lines(batch::kMaxTaskBytes);
  int64_t count = 0;
  for (batch::Line line;; ++count) {
    ASSIGN_OR_RETURN(const bool more, reader.Next(line));
    if (!more) return count;
  }
}

// The first result whose id fits our name or that of its reply decides.
absl::Status VerifyRun::ChooseName() {
  batch::LineReader reader = requests_.Lines(batch::kMaxTaskBytes);
  batch::Line line;
  for (int64_t place = 1; place <= progress_.total; ++place) {
    RETURN_IF_ERROR(reader.Next(line).status());
    const std::optional<Location>& result = index_.Find(place);
    if (!result) continue;
    ASSIGN_OR_RETURN(const std::string text, index_.Read(*result));
    const absl::StatusOr<Claim> claim = Claim::Parse(text);
    if (!claim.ok()) continue;
    const std::string named = claim->body()["model"].String().value_or(model_name());
    if (std::ranges::count(options_.model.adapters, named) > 0) continue;
    for (const std::string& name : {model_name(), batch::PlainName(named), named}) {
      if (batch::ResultId::Of(place, name, line.text).digest != claim->id.digest) continue;
      options_.model.name = name;
      options_.model.aliases.insert(batch::PlainName(name));
      // A request may leave out the revision of a model on the hub.
      options_.model.aliases.insert(batch::PlainName(name.substr(0, name.find('@'))));
      return absl::OkStatus();
    }
  }
  return absl::OkStatus();
}

absl::Status VerifyRun::Check(api::LocalApi& api, ModelFacts model, int64_t width,
                              const std::function<void()>& on_progress) {
  model_ = std::move(model);
  RETURN_IF_ERROR(batch::Dispatch(api, width, *this, on_progress));
  RETURN_IF_ERROR(requests_.CheckUnchanged());
  return results_.CheckUnchanged();
}

absl::StatusOr<std::optional<batch::Task>> VerifyRun::Next() {
  for (batch::Line line; place_ < progress_.total;) {
    RETURN_IF_ERROR(reader_.Next(line).status());
    ++place_;
    batch::ResultId id = batch::ResultId::Of(place_, scan_.NameOf(place_), line.text);
    batch::Task task = scan_.TaskOf(line, id);
    const std::optional<Location>& result = index_.Find(place_);
    if (!result) {
      ++tally_.missing;
      Close(place_,
            Cat(requests_.path().string(), ":", line.number, ": ", NameOf(task), " has no result"));
      continue;
    }
    ASSIGN_OR_RETURN(const std::string text, index_.Read(*result));
    const absl::StatusOr<Claim> claim = Claim::Parse(text);
    if (!claim.ok()) {
      Settle(task, *result, {Verdict::kDiffers, std::string(claim.status().message())});
      continue;
    }
    NoteOrigin(*claim, model_.variants.at(scan_.AdapterOf(place_)));
    id.identity = claim->id.identity;
    task.id = id.ToString();
    task.earlier = claim->ToReplay();
    task.must_repeat = claim->MustRepeat();
    pending_[place_] = {*result};
    return task;
  }
  return std::nullopt;
}

void VerifyRun::NoteOrigin(const Claim& claim, const ModelFacts::Variant& variant) {
  if (!claim.id.identity) return;
  const engine::ModelIdentity& ours = variant.identity;
  tally_.of_other_files += claim.id.identity->files != ours.files ? 1 : 0;
  tally_.of_other_settings += claim.id.identity->settings != ours.settings ? 1 : 0;
  const std::string named =
      claim.body()["system_fingerprint"].String().value_or(variant.fingerprint);
  tally_.of_other_arithmetic += *claim.id.identity == ours && named != variant.fingerprint ? 1 : 0;
}

// The line is read again, since a window's worth of results may be far larger than its requests.
absl::Status VerifyRun::Take(const batch::Task& task, batch::Outcome outcome) {
  const Location result = pending_.at(task.place).result;
  ASSIGN_OR_RETURN(const std::string text, index_.Read(result));
  const absl::StatusOr<Claim> claim = Claim::Parse(text);
  if (!claim.ok()) return Invalid(results_.path().string(), " ", kChanged);
  ASSIGN_OR_RETURN(Claim actual, Claim::Parse(outcome.result));
  tally_.without_tokens +=
      claim->transcript.tokens.empty() && !actual.transcript.tokens.empty() ? 1 : 0;
  const service::Recorder* recorder = outcome.recorder.get();
  const Rerun rerun = {std::move(actual), recorder != nullptr && recorder->has_new_seed(),
                       recorder != nullptr && recorder->could_not_repeat()};
  Settle(task, result, Judge(*claim, rerun, model_.text_of));
  return absl::OkStatus();
}

void VerifyRun::Settle(const batch::Task& task, const Location& result, const Finding& finding) {
  if (finding.verdict == Verdict::kPassed) {
    ++tally_.passed;
    return Close(task.place, "");
  }
  ++(finding.verdict == Verdict::kDiffers ? tally_.differing : tally_.unchecked);
  Close(task.place,
        Cat(results_.path().string(), ":", result.number, ": ", NameOf(task), ": ", finding.why));
}

void VerifyRun::Close(int64_t place, std::string finding) {
  ++progress_.done;
  if (finding.empty()) {
    pending_.erase(place);
  } else {
    ++progress_.failed;
    pending_[place].finding = std::move(finding);
  }
  for (auto first = pending_.begin(); first != pending_.end(); first = pending_.erase(first)) {
    const std::optional<std::string>& ready = first->second.finding;
    if (!ready) break;
    options_.report(*ready);
  }
}

}  // namespace sardine::verify
