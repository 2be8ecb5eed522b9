#include "server/batch/batch_run.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <variant>
#include <vector>

#include "base/status.h"

namespace sardine::batch {
namespace {

// So much is read ahead and put in order. The bytes bound the requests in hand too.
constexpr size_t kWindowLines = 8192;
constexpr int64_t kWindowBytes = 32 << 20;

struct Answered {
  Task task;
  std::variant<std::string, http::HttpError> reply;
};

// From the API's threads to ours.
class Inbox {
 public:
  void Put(Answered answered) {
    const std::scoped_lock lock(mutex_);
    answers_.push_back(std::move(answered));
    filled_.notify_one();
  }

  std::vector<Answered> Take() {
    std::unique_lock lock(mutex_);
    filled_.wait(lock, [&] { return !answers_.empty(); });
    return std::exchange(answers_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable filled_;
  std::vector<Answered> answers_;
};

class TaskResponder : public http::Responder {
 public:
  TaskResponder(Task task, std::shared_ptr<Inbox> inbox)
      : task_(std::move(task)), inbox_(std::move(inbox)) {}

  void ReplyAs(std::string_view /*content_type*/, std::string body) override {
    End(std::move(body));
  }
  void Stream(std::string_view /*events*/, bool /*last*/) override { SARDINE_CHECK(false); }
  void Fail(const http::HttpError& error) override { End(error); }

  bool Ended() const override {
    const std::scoped_lock lock(mutex_);
    return ended_;
  }

  void OnAbandon(std::function<void()> cancel) override {
    std::unique_lock lock(mutex_);
    if (!ended_) return cancel_.swap(cancel);
    lock.unlock();
    if (failed_) cancel();
  }

 private:
  void End(decltype(Answered::reply) reply) {
    std::unique_lock lock(mutex_);
    if (std::exchange(ended_, true)) return;
    failed_ = std::holds_alternative<http::HttpError>(reply);
    const std::function<void()> cancel = std::exchange(cancel_, nullptr);
    lock.unlock();
    if (failed_ && cancel) cancel();
    inbox_->Put({std::move(task_), std::move(reply)});
  }

  Task task_;
  const std::shared_ptr<Inbox> inbox_;
  mutable std::mutex mutex_;  // Guards the rest, which is constant from the end on.
  bool ended_ = false;
  bool failed_ = false;
  std::function<void()> cancel_;
};

}  // namespace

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
  if (identity_ && identity_ != id.identity) {
    return Invalid(results_->path().string(), ": line ", result.number,
                   " is of another model, or of other settings, than the results before it");
  }
  identity_ = id.identity;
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
    if (results_->Has(place)) digest_sum += ResultId::Of(place, model_, line.text).digest;
  }
  return digest_sum == digest_sum_ ? absl::OkStatus() : OfOtherRequests();
}

absl::Status BatchRun::OfOtherRequests() const {
  return Invalid(results_->path().string(),
                 " holds results of other requests, or of a model that is not named ",
                 Quote(model_), "; give the same input and model as before, or another file");
}

absl::Status BatchRun::UseModel(const engine::ModelIdentity& identity) {
  if (identity_ && identity_->files != identity.files) {
    return Invalid(results_->path().string(), " holds results of another model: the weights of ",
                   Quote(model_), " or the files beside them have changed; ",
                   "give the same model as before, or another file");
  }
  if (identity_ && identity_->settings != identity.settings) {
    return Invalid(results_->path().string(), " holds results of other settings; give the same ",
                   "--device, --dtype, --quantize, --kv-dtype, --max-model-len, ",
                   "--kv-cache-tokens, --chat-template and --allow-special-tokens as before, ",
                   "or another file");
  }
  identity_ = identity;
  return absl::OkStatus();
}

absl::Status BatchRun::Finish() {
  RETURN_IF_ERROR(input_.CheckUnchanged());
  return results_->Sort(progress_.total, digest_sum_);
}

absl::Status BatchRun::Record(std::string result, bool failed) {
  RETURN_IF_ERROR(results_->Append(std::move(result)));
  ++progress_.done;
  progress_.failed += failed ? 1 : 0;
  return absl::OkStatus();
}

absl::Status BatchRun::ReadWindow() {
  int64_t bytes = 0;
  for (Line line;
       place_ < progress_.total && window_.size() < kWindowLines && bytes < kWindowBytes;) {
    RETURN_IF_ERROR(reader_.Next(line).status());
    if (results_->Has(++place_)) continue;
    ResultId id = ResultId::Of(place_, model_, line.text);
    id.identity = identity_;
    digest_sum_ += id.digest;
    Task task = Task::Of(line, id.ToString());
    if (!task.fault) task.fault = scan_.FaultOf(task, place_);
    if (task.fault) {
      RETURN_IF_ERROR(Record(task.Result(*task.fault), /*failed=*/true));
      continue;
    }
    bytes += std::ssize(task.body) + std::ssize(task.custom_id);
    window_.push_back(std::move(task));
  }
  std::ranges::stable_sort(window_, &Task::GoesBefore);
  return absl::OkStatus();
}

absl::Status BatchRun::Answer(http::HttpHandler& api, int64_t width,
                              const std::function<void()>& on_progress) {
  RETURN_IF_ERROR(results_->Mend());
  const auto inbox = std::make_shared<Inbox>();
  int64_t room = width;  // It shrinks when the service has none, and grows back.
  int64_t in_hand = 0;
  int64_t bytes = 0;
  while (progress_.left() > 0) {
    if (window_.empty()) RETURN_IF_ERROR(ReadWindow());
    const bool sent_alone = room == 1 && in_hand == 0;
    for (; !window_.empty() && in_hand < room && bytes < kWindowBytes; window_.pop_front()) {
      Task& task = window_.front();
      ++in_hand;
      bytes += std::ssize(task.body);
      http::HttpRequest request = {
          .method = "POST", .target = task.url, .body = task.body, .id = task.id};
      api.Handle(std::move(request), std::make_shared<TaskResponder>(std::move(task), inbox));
    }
    on_progress();
    if (in_hand == 0) continue;
    for (auto& [task, reply] : inbox->Take()) {
      --in_hand;
      bytes -= std::ssize(task.body);
      const auto* error = std::get_if<http::HttpError>(&reply);
      if (error != nullptr && error->status == 503) return absl::UnavailableError(error->message);
      if (error != nullptr && error->status == 429 && !sent_alone) {
        room = std::max<int64_t>(1, in_hand);
        window_.push_front(std::move(task));
        continue;
      }
      room = std::min(width, room + 1);
      std::string result =
          error != nullptr
              ? task.Result(*error, api.ErrorFormatOf({.target = task.url}).body(*error))
              : task.Result(std::get<std::string>(reply));
      RETURN_IF_ERROR(Record(std::move(result), error != nullptr));
    }
  }
  return absl::OkStatus();
}

}  // namespace sardine::batch
