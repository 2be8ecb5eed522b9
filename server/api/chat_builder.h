#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/text/chat/chat.h"

namespace sardine::api {

// Makes a chat's messages from a flat list of pieces. The assistant's thinking, text and calls are
// one message for as long as nothing else comes between them.
class ChatBuilder {
 public:
  explicit ChatBuilder(std::vector<chat::ChatMessage> earlier = {})
      : messages_(std::move(earlier)) {}

  // Of any role but the assistant's.
  void AddMessage(chat::ChatMessage message);
  void AddResult(std::string_view call_id, chat::ChatMessage result);

  void AddThinking(std::string_view text);
  // A text that follows another starts on a new line.
  void AddAnswer(std::string_view text);
  void AddCall(chat::ToolCall call);

  // Call it once, last.
  std::vector<chat::ChatMessage> Take();

 private:
  chat::ChatMessage& Turn();
  void EndTurn();

  std::vector<chat::ChatMessage> messages_;
  bool in_turn_ = false;  // Whether the last message is the assistant's, and may grow.
  bool after_answer_ = false;
  std::string thinking_;  // That message's.
};

}  // namespace sardine::api
