#include "server/tools/render_chat.h"

#include <utility>

#include "base/json_writer.h"
#include "base/status.h"
#include "server/tools/arrangement.h"
#include "server/tools/atoms.h"
#include "server/tools/chat_marks.h"
#include "server/tools/tool_prompt.h"

namespace sardine::tools {
namespace {

// Clients have several ways to say that a call had no arguments.
void SpellOutEmptyArguments(chat::Chat& chat) {
  for (chat::ChatMessage& message : chat.messages) {
    for (chat::ToolCall& call : message.tool_calls) {
      if (IsBlank(call.arguments) || Trimmed(call.arguments) == "null") call.arguments = "{}";
    }
  }
}

class ChatRenderer {
 public:
  ChatRenderer(const chat::ChatTemplate& chat_template, const ChatSyntax& syntax,
               const std::atomic<bool>* cancelled, std::string_view placeholder)
      : template_(chat_template),
        traits_(syntax.traits),
        arrangement_(syntax),
        cancelled_(cancelled),
        placeholder_(placeholder) {}

  absl::StatusOr<chat::Prompt> Render(const chat::Chat& chat) const {
    ASSIGN_OR_RETURN(const chat::Chat arranged, arrangement_.Apply(chat));
    return template_.Render(arranged, cancelled_);
  }

  // Settles on an arrangement with which no part is lost. There are few, and each is tried once.
  // Gives the pictures in the prompt's order.
  absl::StatusOr<std::vector<chat::Image>> Arrange(const chat::Chat& chat, bool mark_names = true) {
    const MarkedChat marked(chat, traits_, mark_names);
    std::optional<ChatPart> lost;
    do {
      absl::StatusOr<chat::Prompt> prompt = Render(marked.chat());
      if (absl::IsCancelled(prompt.status())) return prompt.status();
      if (!prompt.ok() && !lost) {
        RETURN_IF_ERROR(GetPastRefusal(chat));
        prompt = Render(marked.chat());
      }
      if (prompt.ok()) {
        lost = marked.FirstMissing(*prompt, placeholder_);
        if (!lost) return marked.ImagesIn(prompt->text);
      } else if (!lost) {
        // It may insist that each call names one of the tools.
        if (mark_names) return Arrange(chat, /*mark_names=*/false);
        return InvalidField(Field("messages"), " cannot be checked against the chat template, ",
                            "which refuses them with a mark added to each");
      }
    } while (arrangement_.Mend(chat, *lost));
    const bool content =
        lost->kind == ChatPart::Kind::kContent || lost->kind == ChatPart::Kind::kImage;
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
  // If the template refuses every arrangement, its words on the chat as it came are the error.
  absl::Status GetPastRefusal(const chat::Chat& chat) {
    const absl::Status first = Render(chat).status();
    absl::Status last = first;
    while (absl::IsInvalidArgument(last) && arrangement_.MendRefusal(chat)) {
      last = Render(chat).status();
    }
    return absl::IsInvalidArgument(last) ? BlameImage(chat, first) : last;
  }

  // Names a picture, if the template takes the chat without them. Where templates take any, they
  // take the user's.
  absl::Status BlameImage(chat::Chat chat, const absl::Status& refusal) const {
    std::string users;
    std::string others;
    for (chat::ChatMessage& message : chat.messages) {
      std::string& field = message.role == "user" ? users : others;
      for (const chat::Seam& seam : std::exchange(message.seams, {})) {
        if (seam.image && field.empty()) field = seam.image->field;
      }
    }
    const std::string& field = others.empty() ? users : others;
    if (field.empty() || !Render(chat).ok()) return refusal;
    return InField(Field::AsSent(field), refusal);
  }

  const chat::ChatTemplate& template_;
  const TemplateTraits& traits_;
  Arrangement arrangement_;
  const std::atomic<bool>* cancelled_;
  const std::string_view placeholder_;
};

}  // namespace

absl::StatusOr<chat::Prompt> RenderChat(const chat::ChatTemplate& chat_template,
                                        const ChatSyntax& syntax, chat::Chat chat,
                                        const std::atomic<bool>* cancelled,
                                        std::string_view placeholder) {
  RETURN_IF_ERROR(CheckTools(chat.tools));
  if (!chat.tools.empty()) RETURN_IF_ERROR(chat_template.tools_status());
  SpellOutEmptyArguments(chat);
  ChatRenderer renderer(chat_template, syntax, cancelled, placeholder);
  ASSIGN_OR_RETURN(std::vector<chat::Image> images, renderer.Arrange(chat));
  ASSIGN_OR_RETURN(chat::Prompt prompt, renderer.Render(chat));
  RETURN_IF_ERROR(renderer.CheckLists(chat, prompt));
  prompt.images = std::move(images);
  return prompt;
}

}  // namespace sardine::tools
