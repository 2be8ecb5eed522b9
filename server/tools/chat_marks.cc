#include "server/tools/chat_marks.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/status.h"
#include "server/tools/atoms.h"
#include "server/tools/tool_prompt.h"

namespace sardine::tools {
namespace {

// A mark is this, the part's number and a letter. No change of case and no escaping alters digits.
constexpr std::string_view kMarkStart = "830597146";

}  // namespace

Field ChatPart::FieldIn(const chat::Chat& chat) const {
  if (kind == Kind::kTool) return FieldOf(chat.tools[index]);
  const Field message = Field("messages")[static_cast<int64_t>(index)];
  if (kind == Kind::kContent) return message.Member("content");
  return message.Member("tool_calls")[static_cast<int64_t>(call)];
}

MarkedChat::MarkedChat(chat::Chat chat, const TemplateTraits& traits, bool names)
    : chat_(std::move(chat)) {
  using Kind = ChatPart::Kind;
  if (std::exchange(chat_.continue_final_message, false)) chat_.add_generation_prompt = false;
  for (size_t i = 0; i < chat_.messages.size(); ++i) {
    chat::ChatMessage& message = chat_.messages[i];
    if (message.content && (message.role == "tool" || !IsBlank(*message.content))) {
      std::string& text = *message.content;
      // An assistant's text may hold thinking, which would take a mark along, so its tags are
      // spoilt. It keeps its length, for a template that cuts it.
      if (message.role != "assistant") {
        text.insert(0, MarkFor({Kind::kContent, i}));
      } else {
        std::ranges::replace_if(text, [](char c) { return c == '<' || c == '['; }, '(');
      }
      text += MarkFor({Kind::kContent, i});
    }
    for (size_t k = 0; k < message.tool_calls.size(); ++k) {
      chat::ToolCall& call = message.tool_calls[k];
      if (names) call.name += MarkFor({Kind::kCall, i, k});
      // A template gets calls only if it is known to write arguments that are an object.
      if (!WritesCalls(chat_, traits) ||
          !Json::Parse(call.arguments, "arguments").value_or(Json()).IsObject()) {
        call.arguments += MarkFor({Kind::kArguments, i, k});
      }
    }
  }
  for (size_t i = 0; names && i < chat_.tools.size(); ++i) {
    chat_.tools[i].name += MarkFor({Kind::kTool, i});
  }
}

std::string MarkedChat::MarkFor(ChatPart part) {
  parts_.push_back(part);
  return Cat(kMarkStart, parts_.size() - 1, "x");
}

std::optional<ChatPart> MarkedChat::FirstMissing(std::string_view prompt) const {
  constexpr size_t kMaxDigits = 10;
  std::vector<bool> seen(parts_.size());
  for (size_t at = 0; (at = prompt.find(kMarkStart, at)) != std::string_view::npos;) {
    at += kMarkStart.size();
    const std::string_view digits = prompt.substr(at, kMaxDigits);
    size_t number = seen.size();
    std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (number < seen.size()) seen[number] = true;
  }
  const auto missing = std::find(seen.begin(), seen.end(), false);
  if (missing == seen.end()) return std::nullopt;
  return parts_[missing - seen.begin()];
}

}  // namespace sardine::tools
