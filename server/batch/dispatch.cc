#include "server/batch/dispatch.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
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
  std::shared_ptr<const service::Recorder> recorder;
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
  TaskResponder(Task task, std::shared_ptr<const service::Recorder> recorder,
                std::shared_ptr<Inbox> inbox)
      : task_(std::move(task)), recorder_(std::move(recorder)), inbox_(std::move(inbox)) {}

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
    inbox_->Put({std::move(task_), recorder_, std::move(reply)});
  }

  Task task_;
  const std::shared_ptr<const service::Recorder> recorder_;
  const std::shared_ptr<Inbox> inbox_;
  mutable std::mutex mutex_;  // Guards the rest, which is constant from the end on.
  bool ended_ = false;
  bool failed_ = false;
  std::function<void()> cancel_;
};

class Dispatcher {
 public:
  Dispatcher(api::LocalApi& api, int64_t width, TaskSource& source)
      : api_(api), source_(source), width_(width), room_(width) {}

  absl::Status Run(const std::function<void()>& on_progress) {
    while (more_ || !window_.empty() || in_hand_ > 0) {
      if (window_.empty()) RETURN_IF_ERROR(ReadWindow());
      const bool sent_alone = room_ == 1 && in_hand_ == 0;
      for (; !window_.empty() && in_hand_ < room_ && bytes_ < kWindowBytes; window_.pop_front()) {
        Send(std::move(window_.front()));
      }
      if (!more_ && in_hand_ == 0) break;
      on_progress();
      if (in_hand_ == 0) continue;
      for (Answered& answered : inbox_->Take()) {
        RETURN_IF_ERROR(Receive(std::move(answered), sent_alone));
      }
    }
    return absl::OkStatus();
  }

 private:
  absl::Status ReadWindow() {
    int64_t bytes = 0;
    for (size_t lines = 0; more_ && lines < kWindowLines && bytes < kWindowBytes; ++lines) {
      ASSIGN_OR_RETURN(std::optional<Task> task, source_.Next());
      more_ = task.has_value();
      if (!task) break;
      if (task->fault) {
        RETURN_IF_ERROR(source_.Take(*task, {task->Result(*task->fault), /*failed=*/true}));
        continue;
      }
      bytes += task->Bytes();
      window_.push_back(*std::move(task));
    }
    std::ranges::stable_sort(window_, &Task::GoesBefore);
    return absl::OkStatus();
  }

  void Send(Task task) {
    ++in_hand_;
    bytes_ += task.Bytes();
    http::HttpRequest request = {
        .method = "POST", .target = task.url, .body = task.body, .id = task.id};
    const auto recorder = std::make_shared<service::Recorder>(task.earlier, task.must_repeat);
    api_.HandleRecorded(std::move(request),
                        std::make_shared<TaskResponder>(std::move(task), recorder, inbox_),
                        recorder);
  }

  absl::Status Receive(Answered answered, bool sent_alone) {
    auto& [task, recorder, reply] = answered;
    --in_hand_;
    bytes_ -= task.Bytes();
    const auto* error = std::get_if<http::HttpError>(&reply);
    if (error != nullptr && error->status == 503) return absl::UnavailableError(error->message);
    if (error != nullptr && error->status == 429 && !sent_alone) {
      room_ = std::max<int64_t>(1, in_hand_);
      window_.push_front(std::move(task));
      return absl::OkStatus();
    }
    room_ = std::min(width_, room_ + 1);
    service::Transcript transcript = recorder->transcript();
    if (error == nullptr) {
      return source_.Take(task, {task.Result(std::get<std::string>(reply), transcript),
                                 /*failed=*/false, recorder});
    }
    transcript.tokens.clear();  // How far it had got depends on the batch.
    const std::string body = api_.ErrorFormatOf({.target = task.url}).body(*error);
    return source_.Take(task, {task.Result(*error, body, transcript), /*failed=*/true, recorder});
  }

  api::LocalApi& api_;
  TaskSource& source_;
  const int64_t width_;
  const std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
  std::deque<Task> window_;  // Read and not sent, in the order to send them in.
  bool more_ = true;         // Whether the source may have more.
  int64_t room_;             // It shrinks when the service has none, and grows back.
  int64_t in_hand_ = 0;
  int64_t bytes_ = 0;  // Theirs.
};

}  // namespace

absl::Status Dispatch(api::LocalApi& api, int64_t width, TaskSource& source,
                      const std::function<void()>& on_progress) {
  return Dispatcher(api, width, source).Run(on_progress);
}

}  // namespace sardine::batch
