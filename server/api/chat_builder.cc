#include "server/api/chat_builder.h"

#include <utility>

#include "base/json_writer.h"

namespace sardine::api {
namespace {

Json ObjectOfOneString(std::string_view key, std::string_view text) {
  return Json::Parse(JsonWriter().BeginObject().Key(key).String(text).EndObject().Take(), "message")
      .value();
}

}  // namespace

void ChatBuilder::AddMessage(chat::ChatMessage message) {
  EndTurn();
  messages_.push_back(std::move(message));
}

void ChatBuilder::AddResult(std::string_view call_id, chat::ChatMessage result) {
  result.fields = ObjectOfOneString("tool_call_id", call_id);
  AddMessage(std::move(result));
}

void ChatBuilder::AddThinking(std::string_view text) {
  if (text.empty()) return;
  Turn();
  thinking_ += text;
}

void ChatBuilder::AddAnswer(std::string_view text) {
  const bool second = after_answer_;
  std::optional<std::string>& content = Turn().content;
  content = std::move(content).value_or("").append(second ? "\n" : "").append(text);
  after_answer_ = true;
}

void ChatBuilder::AddCall(chat::ToolCall call) { Turn().tool_calls.push_back(std::move(call)); }

std::vector<chat::ChatMessage> ChatBuilder::Take() {
  EndTurn();
  return std::move(messages_);
}

chat::ChatMessage& ChatBuilder::Turn() {
  if (!std::exchange(in_turn_, true)) messages_.push_back({"assistant", ""});
  after_answer_ = false;
  return messages_.back();
}

void ChatBuilder::EndTurn() {
  if (!thinking_.empty()) {
    messages_.back().fields = ObjectOfOneString("reasoning_content", std::exchange(thinking_, ""));
  }
  in_turn_ = after_answer_ = false;
}

}  // namespace sardine::api
