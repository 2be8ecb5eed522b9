#include "server/tools/arrangement.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <span>
#include <utility>

#include "server/tools/atoms.h"
#include "server/tools/tool_prompt.h"

namespace sardine::tools {
namespace {

using Messages = std::vector<chat::ChatMessage>;

bool IsInstruction(const chat::ChatMessage& message) {
  return message.role == "system" || message.role == "developer";
}

// How many system and developer messages the chat starts with.
size_t CountInstructions(const Messages& messages) {
  return std::ranges::find_if_not(messages, IsInstruction) - messages.begin();
}

bool HasLateInstruction(const Messages& messages) {
  return std::ranges::any_of(std::span(messages).subspan(CountInstructions(messages)),
                             IsInstruction);
}

bool UserFollowsInstructions(const Messages& messages) {
  const size_t count = CountInstructions(messages);
  return count > 0 && count < messages.size() && messages[count].role == "user";
}

bool HasTextAndCalls(const chat::ChatMessage& message) {
  return !message.tool_calls.empty() &&
         (message.has_images() || (message.content && !IsBlank(*message.content)));
}

bool IsResultWithImages(const chat::ChatMessage& message) {
  return message.role == "tool" && message.has_images();
}

bool HasSeveralCalls(const chat::ChatMessage& message) { return message.tool_calls.size() > 1; }

bool AreUsers(const chat::ChatMessage& first, const chat::ChatMessage& second) {
  return first.role == "user" && second.role == "user";
}

void AddParagraph(chat::ChatMessage part, chat::ChatMessage& whole) {
  whole.Append(part.has_images() || !part.LastText().empty() ? "\n\n" : "", part);
  std::ranges::move(part.tool_calls, std::back_inserter(whole.tool_calls));
}

// Makes one message of the first `count`. It is the user's if one of them is.
void JoinFirst(size_t count, Messages& messages) {
  const std::span<chat::ChatMessage> parts = std::span(messages).first(count);
  const chat::ChatMessage& model = parts.back().role == "user" ? parts.back() : parts.front();
  chat::ChatMessage joined = {model.role, "", model.fields};
  for (chat::ChatMessage& part : parts) AddParagraph(std::move(part), joined);
  messages.erase(messages.begin() + 1, messages.begin() + std::ssize(parts));
  messages.front() = std::move(joined);
}

// With `all`, any two turns of the user. Otherwise only those that were instructions.
void JoinUserTurns(bool instructions, bool all, Messages& messages) {
  bool begun = false;
  bool after_instruction = false;
  for (chat::ChatMessage& message : std::exchange(messages, {})) {
    begun = begun || !IsInstruction(message);
    const bool late = instructions && begun && IsInstruction(message);
    if (late) message.role = "user";
    const bool joins = std::exchange(after_instruction, late) || late || all;
    if (joins && !messages.empty() && AreUsers(messages.back(), message)) {
      AddParagraph(std::move(message), messages.back());
    } else {
      messages.push_back(std::move(message));
    }
  }
}

void PutCallsAfterText(bool empty_turn, Messages& messages) {
  for (chat::ChatMessage& message : std::exchange(messages, {})) {
    if (HasTextAndCalls(message)) {
      messages.push_back({.role = message.role,
                          .content = std::exchange(message.content, ""),
                          .seams = std::exchange(message.seams, {})});
      if (empty_turn) messages.push_back({"user", ""});
    }
    messages.push_back(std::move(message));
  }
}

// Each call gets a turn of its own, and is followed by its result.
void PutCallsInTurns(Messages& messages) {
  Messages given = std::exchange(messages, {});
  for (auto next = given.begin(); next != given.end();) {
    chat::ChatMessage message = std::move(*next++);
    std::multimap<std::string, chat::ChatMessage*> results;
    const auto first = next;
    for (; !message.tool_calls.empty() && next != given.end() && next->role == "tool"; ++next) {
      results.emplace(next->fields["tool_call_id"].StringOr("").value_or(""), &*next);
    }
    if (message.tool_calls.empty()) messages.push_back(message);
    for (chat::ToolCall& call : std::exchange(message.tool_calls, {})) {
      const auto result = results.lower_bound(call.id);
      const bool answered = result != results.end() && result->first == call.id;
      messages.push_back(std::exchange(message, {message.role, ""}));
      messages.back().tool_calls = {std::move(call)};
      if (!answered) continue;
      messages.push_back(std::exchange(*result->second, {}));
      results.erase(result);
    }
    std::copy_if(first, next, std::back_inserter(messages),
                 [](const chat::ChatMessage& result) { return !result.role.empty(); });
  }
}

// Leaves `result` one text, whose parts are lines as in a message with no picture.
void TakeImages(chat::ChatMessage& result, std::vector<chat::Seam>& images) {
  chat::ContentBuilder lines;
  const std::string text = result.content.value_or("");
  size_t start = 0;
  for (chat::Seam& seam : result.seams) {
    if (seam.at > start) lines.AddText(text.substr(start, seam.at - start));
    start = std::exchange(seam.at, 0);
    if (seam.image) images.push_back(std::move(seam));
  }
  if (start < text.size()) lines.AddText(text.substr(start));
  result.seams.clear();
  result.content = lines.Take(result.role).content;
}

// The pictures of results that follow each other start the user's turn after them.
void PutImagesAfterResults(Messages& messages) {
  chat::ChatMessage shown = {"user", ""};
  for (chat::ChatMessage& message : std::exchange(messages, {})) {
    if (IsResultWithImages(message)) TakeImages(message, shown.seams);
    if (message.role == "user" && shown.has_images()) {
      message.seams.insert(message.seams.begin(), shown.seams.begin(), shown.seams.end());
      shown.seams.clear();
    } else if (message.role != "tool" && shown.has_images()) {
      messages.push_back(std::exchange(shown, {"user", ""}));
    }
    messages.push_back(std::move(message));
  }
  if (shown.has_images()) messages.push_back(std::move(shown));
}

}  // namespace

bool Arrangement::Mend(const chat::Chat& chat, const ChatPart& lost) {
  if (lost.kind == ChatPart::Kind::kTool) return false;
  const chat::ChatMessage& message = chat.messages[lost.index];
  if (IsResultWithImages(message) && !std::exchange(user_shows_results_, true)) return true;
  if (lost.kind != ChatPart::Kind::kContent && lost.kind != ChatPart::Kind::kImage) {
    if (lost.within > 0 && !std::exchange(one_call_a_turn_, true)) return true;
    if (!HasTextAndCalls(message)) return false;
  }
  if (!message.tool_calls.empty()) {
    if (calls_ == Calls::kAfterEmptyTurn) return false;
    calls_ = calls_ == Calls::kWithText ? Calls::kAfterText : Calls::kAfterEmptyTurn;
    return true;
  }
  if (message.role == "tool") return !std::exchange(results_as_text_, true);
  if (!IsInstruction(message)) return false;
  const size_t instructions = CountInstructions(chat.messages);
  const bool leads = lost.index < instructions;
  if (instructions > 1 && leads && !std::exchange(one_instruction_, true)) return true;
  if (message.role == "developer" && !std::exchange(no_developer_, true)) return true;
  // Some templates keep only the last system message.
  if (HasLateInstruction(chat.messages) && !std::exchange(user_instructs_later_, true)) return true;
  return leads && UserFollowsInstructions(chat.messages) && !std::exchange(user_instructs_, true);
}

bool Arrangement::MendRefusal(const chat::Chat& chat) {
  const Messages& messages = chat.messages;
  const auto take = [](bool applies, bool& way) { return applies && !std::exchange(way, true); };
  if (take(std::ranges::any_of(messages, IsResultWithImages), user_shows_results_) ||
      take(!syntax_.traits.takes_system && UserFollowsInstructions(messages), user_instructs_) ||
      take(CountInstructions(messages) > 1, one_instruction_) ||
      take(HasLateInstruction(messages), user_instructs_later_) ||
      take(syntax_.calls.nexts.empty() && std::ranges::any_of(messages, HasSeveralCalls),
           one_call_a_turn_) ||
      take(std::ranges::adjacent_find(messages, AreUsers) != messages.end(), one_user_turn_)) {
    return true;
  }
  if (calls_ != Calls::kWithText || std::ranges::none_of(messages, HasTextAndCalls)) return false;
  calls_ = Calls::kAfterText;
  return true;
}

absl::StatusOr<chat::Chat> Arrangement::Apply(chat::Chat chat) const {
  Messages& messages = chat.messages;
  for (chat::ChatMessage& message : messages) {
    // OpenAI's newer name for the system. Many templates pass over a role that they do not know.
    if (message.role == "developer" && (no_developer_ || !syntax_.traits.takes_developer)) {
      message.role = "system";
    }
  }
  if (one_instruction_ || user_instructs_) {
    JoinFirst(CountInstructions(messages) + (user_instructs_ ? 1 : 0), messages);
  }
  if (user_instructs_later_ || one_user_turn_) {
    JoinUserTurns(user_instructs_later_, one_user_turn_, messages);
  }
  if (calls_ != Calls::kWithText) PutCallsAfterText(calls_ == Calls::kAfterEmptyTurn, messages);
  if (one_call_a_turn_) PutCallsInTurns(messages);
  if (user_shows_results_) PutImagesAfterResults(messages);
  if (results_as_text_) PutResultsInContent(messages);
  return WithTools(std::move(chat), syntax_);
}

}  // namespace sardine::tools
