#include "engine/text/chat/chat_template.h"

namespace sardine {

struct ChatTemplate::State {
  absl::Status status = absl::FailedPreconditionError("the model has no chat template");
  std::string source;
};

absl::StatusOr<std::unique_ptr<ChatTemplate>> ChatTemplate::Load(const std::filesystem::path&,
                                                                 const Tokenizer&,
                                                                 const ChatOptions&) {
  return std::unique_ptr<ChatTemplate>(new ChatTemplate(std::make_unique<State>()));
}

ChatTemplate::ChatTemplate(std::unique_ptr<const State> state) : state_(std::move(state)) {}
ChatTemplate::~ChatTemplate() = default;
const absl::Status& ChatTemplate::status() const { return state_->status; }
const std::string& ChatTemplate::source() const { return state_->source; }

absl::StatusOr<std::vector<int32_t>> ChatTemplate::Encode(const Chat&, int64_t,
                                                          const std::atomic<bool>*) const {
  return status();
}

}  // namespace sardine
