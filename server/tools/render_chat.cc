#include "server/tools/render_chat.h"

#include <algorithm>
#include <iterator>
#include <span>
#include <utility>

#include "base/json_writer.h"
#include "base/status.h"
#include "server/tools/chat_marks.h"
#include "server/tools/tool_prompt.h"

namespace sardine::tools {
namespace {

bool IsInstruction(const chat::ChatMessage& message) {
  return message.role == "system" || message.role == "developer";
}

// How many system and developer messages the chat starts with.
size_t CountInstructions(const std::vector<chat::ChatMessage>& messages) {
  return std::ranges::find_if_not(messages, IsInstruction) - messages.begin();
}

// The ways in which a chat can be put to a template that has lost a part of it. None is taken
// unless it is needed, so that a prompt stays that of transformers where it can.
class Arrangement {
 public:
  explicit Arrangement(const ChatSyntax& syntax) : syntax_(syntax) {}

  // Takes the next way that may bring `lost` back. False if there is none left.
  bool Mend(const chat::Chat& chat, const ChatPart& lost) {
    if (lost.kind != ChatPart::Kind::kContent) return false;
    const chat::ChatMessage& message = chat.messages[lost.index];
    if (!message.tool_calls.empty()) {
      if (calls_ == Calls::kAfterEmptyTurn) return false;
      calls_ = calls_ == Calls::kWithText ? Calls::kAfterText : Calls::kAfterEmptyTurn;
      return true;
    }
    if (message.role == "tool") return !std::exchange(results_as_text_, true);
    const size_t instructions = CountInstructions(chat.messages);
    if (instructions > 1 && lost.index < instructions && !std::exchange(one_instruction_, true)) {
      return true;
    }
    if (message.role == "developer" && std::exchange(syntax_.takes_developer, false)) return true;
    return lost.index < instructions && instructions < chat.messages.size() &&
           chat.messages[instructions].role == "user" && !std::exchange(user_instructs_, true);
  }

  absl::StatusOr<chat::Chat> Apply(chat::Chat chat) const {
    if (one_instruction_ || user_instructs_) {
      JoinFirst(CountInstructions(chat.messages) + (user_instructs_ ? 1 : 0), chat.messages);
    }
    if (calls_ != Calls::kWithText) PutCallsApart(chat.messages);
    if (results_as_text_) PutCallsInContent(chat.messages);
    return WithTools(std::move(chat), syntax_);
  }

 private:
  // Many templates write an assistant's calls in place of its text. Of those, some insist that a
  // user's turn comes between two texts of the assistant.
  enum class Calls { kWithText, kAfterText, kAfterEmptyTurn };

  // Makes one message of the first `count`. It is the user's if one of them is.
  static void JoinFirst(size_t count, std::vector<chat::ChatMessage>& messages) {
    const std::span<chat::ChatMessage> parts = std::span(messages).first(count);
    const chat::ChatMessage& model = parts.back().role == "user" ? parts.back() : parts.front();
    chat::ChatMessage joined = {model.role, "", model.fields};
    std::string& text = *joined.content;
    for (chat::ChatMessage& part : parts) {
      const std::string own = std::move(part.content).value_or("");
      text.append(text.empty() || own.empty() ? "" : "\n\n").append(own);
      std::ranges::move(part.tool_calls, std::back_inserter(joined.tool_calls));
    }
    messages.erase(messages.begin() + 1, messages.begin() + std::ssize(parts));
    messages.front() = std::move(joined);
  }

  void PutCallsApart(std::vector<chat::ChatMessage>& messages) const {
    for (chat::ChatMessage& message : std::exchange(messages, {})) {
      if (!message.tool_calls.empty() && message.content && !IsBlankText(*message.content)) {
        messages.push_back({message.role, std::exchange(*message.content, "")});
        if (calls_ == Calls::kAfterEmptyTurn) messages.push_back({"user", ""});
      }
      messages.push_back(std::move(message));
    }
  }

  ChatSyntax syntax_;
  Calls calls_ = Calls::kWithText;
  bool one_instruction_ = false;
  bool user_instructs_ = false;  // The first user's turn starts with the instructions.
  bool results_as_text_ = false;
};

class ChatRenderer {
 public:
  ChatRenderer(const chat::ChatTemplate& chat_template, const ChatSyntax& syntax,
               const std::atomic<bool>* cancelled)
      : template_(chat_template), arrangement_(syntax), cancelled_(cancelled) {}

  absl::StatusOr<chat::Prompt> Render(const chat::Chat& chat) const {
    ASSIGN_OR_RETURN(const chat::Chat arranged, arrangement_.Apply(chat));
    return template_.Render(arranged, cancelled_);
  }

  // Settles on an arrangement with which no part is lost. There are few, and each is tried once.
  absl::Status Arrange(const chat::Chat& chat, bool mark_names = true) {
    const MarkedChat marked(chat, mark_names);
    std::optional<ChatPart> lost;
    do {
      const absl::StatusOr<chat::Prompt> prompt = Render(marked.chat());
      if (absl::IsCancelled(prompt.status())) return prompt.status();
      if (prompt.ok()) {
        lost = marked.FirstMissing(prompt->text);
      } else if (!lost) {
        // If the template refuses the chat as it came, its own words are the better error.
        RETURN_IF_ERROR(Render(chat).status());
        // It may insist that each call names one of the tools.
        if (mark_names) return Arrange(chat, /*mark_names=*/false);
        return InvalidField(Field("messages"), " cannot be checked against the chat template, ",
                            "which refuses them with a mark added to each");
      }
      if (!lost) return absl::OkStatus();
    } while (arrangement_.Mend(chat, *lost));
    const bool content = lost->kind == ChatPart::Kind::kContent;
    const bool arguments = lost->kind == ChatPart::Kind::kArguments;
    return InvalidField(
        arguments ? "the text of the arguments in " : "", lost->FieldIn(chat),
        " is left out of this conversation by the chat template",
        content ? Cat("; its role is ", Quote(chat.messages[lost->index].role)) : "");
  }

  // The two arguments that are part of a conversation, and no mere switch, must change the prompt.
  absl::Status CheckLists(const chat::Chat& chat, const chat::Prompt& prompt) const {
    for (const char* name : {"tools", "documents"}) {
      if (chat.arguments[name].size() == 0) continue;
      JsonWriter json;
      json.BeginObject().MembersOf(chat.arguments).Key(name).Null();
      chat::Chat without = chat;
      ASSIGN_OR_RETURN(without.arguments, Json::Parse(json.EndObject().Take(), name));
      if (const absl::StatusOr<chat::Prompt> other = Render(without);
          other.ok() && other->text == prompt.text) {
        return InvalidField(Field("template_arguments"), " has ", name,
                            ", which the chat template leaves out");
      }
    }
    return absl::OkStatus();
  }

 private:
  const chat::ChatTemplate& template_;
  Arrangement arrangement_;
  const std::atomic<bool>* cancelled_;
};

}  // namespace

absl::StatusOr<chat::Prompt> RenderChat(const chat::ChatTemplate& chat_template,
                                        const ChatSyntax& syntax, const chat::Chat& chat,
                                        const std::atomic<bool>* cancelled) {
  RETURN_IF_ERROR(CheckTools(chat.tools));
  if (!chat.tools.empty()) RETURN_IF_ERROR(chat_template.tools_status());
  ChatRenderer renderer(chat_template, syntax, cancelled);
  RETURN_IF_ERROR(renderer.Arrange(chat));
  ASSIGN_OR_RETURN(chat::Prompt prompt, renderer.Render(chat));
  RETURN_IF_ERROR(renderer.CheckLists(chat, prompt));
  return prompt;
}

}  // namespace sardine::tools
