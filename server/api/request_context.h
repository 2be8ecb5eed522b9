#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "base/error_details.h"
#include "server/api/field_reader.h"
#include "server/api/json_workers.h"
#include "server/http/exchange.h"
#include "server/service/service.h"

namespace sardine::api {

// What a translator works with: one request, from its parsed body to its reply. The service's
// callbacks keep it alive.
struct RequestContext : std::enable_shared_from_this<RequestContext> {
  RequestContext(std::shared_ptr<service::ModelChoice> choice, std::shared_ptr<JsonWorkers> workers,
                 std::shared_ptr<http::Responder> responder, std::string id)
      : service(choice->service()),
        choice(std::move(choice)),
        workers(std::move(workers)),
        responder(std::move(responder)),
        id(std::move(id)) {}

  // Ends the reading of a body. Says whether it was good, and otherwise replies with the error.
  bool Accept(FieldReader& fields) const;
  void Fail(const absl::Status& status) const;

  // Runs a job that calls back once, and replies with `write(reply)`, whose size is about
  // `bytes(reply)`. The job is cancelled if the client leaves.
  template <typename JobType, typename Bytes, typename Write>
  void Run(typename JobType::Request request, const Bytes& bytes, const Write& write) {
    const auto done = [self = shared_from_this(), bytes,
                       write](absl::StatusOr<typename JobType::Reply> reply) {
      if (!reply.ok()) return self->Fail(reply.status());
      const auto size = static_cast<int64_t>(bytes(*reply));
      self->workers->Post(self->client, self->responder, size,
                          [self, write, value = *std::move(reply)] {
                            if (!self->responder->Ended()) self->responder->Reply(write(value));
                          });
    };
    const engine::RequestId call = service.Run<JobType>(std::move(request), done, client, choice);
    responder->OnAbandon([&service = service, call] { service.Cancel(call); });
  }

  service::Service& service;
  const std::shared_ptr<service::ModelChoice> choice;  // It has the reply's name and fingerprint.
  const std::shared_ptr<JsonWorkers> workers;
  const std::shared_ptr<http::Responder> responder;
  const std::string id;  // For the reply. No other has the same.
  // These three are set before the service is called, and constant from then on.
  service::ClientInfo client;
  FieldNames field_names;                       // The route's, for the service's errors.
  std::shared_ptr<service::Recorder> recorder;  // Null for a request from the network.
};

}  // namespace sardine::api
