#include "server/batch/batch_run.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <variant>
#include <vector>

#include "kernels/base/status.h"

namespace sardine {
namespace {

// So much is read ahead and put in order. The bytes bound the requests in hand too.
constexpr size_t kWindowLines = 8192;
constexpr int64_t kWindowBytes = 32 << 20;

struct Answered {
  Task task;
  std::variant<std::string, ApiError> reply;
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

class TaskResponder : public Responder {
 public:
  TaskResponder(Task task, std::shared_ptr<Inbox> inbox)
      : task_(std::move(task)), inbox_(std::move(inbox)) {}

  void ReplyAs(std::string_view /*content_type*/, std::string body) override {
    End(std::move(body));
  }
  void Stream(std::string_view /*events*/, bool /*last*/) override { SARDINE_CHECK(false); }
  void Fail(const ApiError& error) override { End(error); }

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
    failed_ = std::holds_alternative<ApiError>(reply);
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
                                                         std::string model) {
  ASSIGN_OR_RETURN(File file, File::Open(input));
  if (std::error_code error; std::filesystem::equivalent(input, output, error)) {
    return Invalid(output.string(), " is the input too");
  }
  std::unique_ptr<BatchRun> run(new BatchRun(std::move(file), std::move(model)));
  ASSIGN_OR_RETURN(run->results_, ResultsFile::Open(output));
  RETURN_IF_ERROR(run->CountAndMatch(output));
  RETURN_IF_ERROR(run->results_->Mend());
  return run;
}

absl::Status BatchRun::CountAndMatch(const std::filesystem::path& output) {
  LineReader reader(input_, kMaxTaskBytes);
  uint64_t digest_sum = 0;
  for (Line line;;) {
    ASSIGN_OR_RETURN(const bool more, reader.Next(line));
    if (!more) break;
    if (!results_->Has(++progress_.total)) continue;
    ++progress_.resumed;
    digest_sum += ResultId::Of(progress_.total, model_, line.text).digest;
  }
  if (progress_.resumed == results_->count() && digest_sum == results_->digest_sum()) {
    return absl::OkStatus();
  }
  return Invalid(output.string(),
                 " holds results of other requests, or of a model that is not named ",
                 Quote(model_), "; give the same input and model as before, or another file");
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
    ASSIGN_OR_RETURN(const bool more, reader_.Next(line));
    if (!more) return Invalid(input_.path().string(), " was changed during the batch");
    if (results_->Has(++place_)) continue;
    Task task = Task::Of(line, ResultId::Of(place_, model_, line.text).ToString());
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

absl::Status BatchRun::Answer(HttpHandler& api, int64_t width,
                              const std::function<void()>& on_progress) {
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
      HttpRequest request = {
          .method = "POST", .target = task.url, .body = task.body, .id = task.id};
      api.Handle(std::move(request), std::make_shared<TaskResponder>(std::move(task), inbox));
    }
    on_progress();
    if (in_hand == 0) continue;
    for (auto& [task, reply] : inbox->Take()) {
      --in_hand;
      bytes -= std::ssize(task.body);
      const auto* error = std::get_if<ApiError>(&reply);
      if (error != nullptr && error->status == 503) return absl::UnavailableError(error->message);
      if (error != nullptr && error->status == 429 && !sent_alone) {
        room = std::max<int64_t>(1, in_hand);
        window_.push_front(std::move(task));
        continue;
      }
      room = std::min(width, room + 1);
      const auto result = [&own = task](const auto& value) { return own.Result(value); };
      RETURN_IF_ERROR(Record(std::visit(result, reply), error != nullptr));
    }
  }
  return absl::OkStatus();
}

}  // namespace sardine
