#pragma once

#include <future>

#include "tests/server/service/service_fixture.h"

namespace sardine::service {

struct Generated {
  absl::Status status;
  GenerateDelta whole;
  std::vector<std::string> texts;  // Of each delta.

  const ChoiceDelta& choice() const { return whole.choices.at(0); }
};

struct Pending {
  engine::RequestId id = 0;
  std::future<Generated> reply;
};

class ServiceTest : public ServiceFixture {
 protected:
  Pending Send(GenerateRequest request, ClientInfo client = {}) {
    const auto state = std::make_shared<std::pair<std::promise<Generated>, Generated>>();
    Pending pending = {.reply = state->first.get_future()};
    pending.id = service_->Run<GenerateJob>(
        std::move(request),
        [state](absl::StatusOr<GenerateDelta> delta) {
          Generated& reply = state->second;
          reply.status = delta.status();
          if (delta.ok()) {
            reply.texts.push_back(delta->choices.at(0).parts.text);
            reply.whole.Append(*std::move(delta));
          }
          if (!reply.status.ok() || reply.whole.summary) state->first.set_value(reply);
        },
        std::move(client));
    return pending;
  }

  Generated Call(GenerateRequest request) { return Send(std::move(request)).reply.get(); }
};

inline GenerateRequest Request(std::optional<int64_t> max_tokens, std::string prompt = "hi") {
  return {.input = std::move(prompt), .temperature = 0, .max_tokens = max_tokens};
}

}  // namespace sardine::service
