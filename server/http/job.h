// What every route is given to work with.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "base/work_queue.h"
#include "server/http/exchange.h"
#include "server/http/fields.h"
#include "server/service/service.h"

namespace sardine::http {

// Threads that read and write JSON, so that neither the sockets nor the service wait for it. Large
// texts have a thread of their own: they hold up no small one, and only one is in memory as a tree.
class JsonWorkers {
 public:
  // `bytes` is about the size of the text.
  void Post(int64_t bytes, std::function<void()> task);
  // Waits for the tasks that are running, and drops all others, now and later.
  void Stop();

 private:
  std::mutex mutex_;
  std::unique_ptr<WorkQueue> small_ = std::make_unique<WorkQueue>(1);
  std::unique_ptr<WorkQueue> large_ = std::make_unique<WorkQueue>(1);
};

// One request, from its parsed body to its reply. The service's callbacks keep it alive.
struct Job : std::enable_shared_from_this<Job> {
  Job(service::Service& service, std::shared_ptr<JsonWorkers> workers,
      std::shared_ptr<Responder> responder, std::string id)
      : service(service),
        workers(std::move(workers)),
        responder(std::move(responder)),
        id(std::move(id)) {}

  // Ends the reading of a body. Says whether it was good, and otherwise replies with the error.
  bool Accept(Fields& fields);
  void Fail(const absl::Status& status) const { responder->Fail(spelling.Explain(status)); }
  // Cancels a call of the service if the client leaves.
  void Await(engine::RequestId call) const;

  // A callback that replies with `write(result)`, whose size is about `bytes(result)`.
  template <typename T, typename Bytes, typename Write>
  service::Service::Callback<T> ReplyWith(const Bytes& bytes, const Write& write) {
    return [job = shared_from_this(), bytes, write](absl::StatusOr<T> result) {
      if (!result.ok()) return job->Fail(result.status());
      const auto size = static_cast<int64_t>(bytes(*result));
      job->workers->Post(size, [job, write, value = *std::move(result)] {
        if (!job->responder->Ended()) job->responder->Reply(write(value));
      });
    };
  }

  service::Service& service;
  const std::shared_ptr<JsonWorkers> workers;
  const std::shared_ptr<Responder> responder;
  const std::string id;
  // These two are set before the service is called, and constant from then on.
  service::Caller caller;
  Spelling spelling;
};

// The routes that take a body. Each reads its fields, and then starts the work or fails the job.
void ServeChatCompletions(Fields& fields, Job& job);
void ServeCompletions(Fields& fields, Job& job);
void ServeEmbeddings(Fields& fields, Job& job);
void ServeRerank(Fields& fields, Job& job);
void ServeTokenize(Fields& fields, Job& job);
void ServeDetokenize(Fields& fields, Job& job);

}  // namespace sardine::http
