#pragma once

#include "server/tools/chat_marks.h"
#include "server/tools/syntax.h"

namespace sardine::tools {

// The ways in which a chat can be put to a template that refuses it or loses a part of it. None is
// taken unless it is needed, so that a prompt stays that of transformers where it can.
class Arrangement {
 public:
  // `syntax` must outlive it.
  explicit Arrangement(const ChatSyntax& syntax) : syntax_(syntax) {}

  // Each takes the next way that may help. False if there is none left.
  bool Mend(const chat::Chat& chat, const ChatPart& lost);
  bool MendRefusal(const chat::Chat& chat);

  // The chat as the template is to get it.
  absl::StatusOr<chat::Chat> Apply(chat::Chat chat) const;

 private:
  // Many templates write an assistant's calls in place of its text. Of those, some insist that a
  // user's turn comes between two texts of the assistant.
  enum class Calls { kWithText, kAfterText, kAfterEmptyTurn };

  const ChatSyntax& syntax_;
  Calls calls_ = Calls::kWithText;
  bool one_call_a_turn_ = false;
  bool no_developer_ = false;
  bool one_instruction_ = false;
  bool user_instructs_ = false;        // The first user's turn starts with the instructions.
  bool user_instructs_later_ = false;  // Those that come later are the user's too.
  bool one_user_turn_ = false;         // Of several in a row.
  bool results_as_text_ = false;
  bool user_shows_results_ = false;  // Their pictures, that is.
};

}  // namespace sardine::tools
