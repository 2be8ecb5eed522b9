#include "engine/text/chat/prompt.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "base/error_details.h"
#include "base/utf8.h"
#include "engine/text/chat/jinja/strings.h"

namespace sardine::chat {
namespace {

using jinja::Dict;
using jinja::Heap;
using jinja::Text;
using jinja::Value;

// These count as the template's own words, since some templates build '<|' + role + '|>'.
constexpr std::string_view kStandardRoles[] = {"system",    "user",     "assistant", "tool",
                                               "developer", "function", "ipython"};

// What the request sets in other ways, or only the operator does.
constexpr std::string_view kReservedArguments[] = {
    "messages", "conversation", "chat_template", "add_generation_prompt", "continue_final_message"};

// Put after the final message, to find where it ends. Templates are written against this spelling.
constexpr std::string_view kContinueTag = "CONTINUE_FINAL_MESSAGE_TAG ";

bool IsIn(std::span<const std::string_view> words, std::string_view word) {
  return std::ranges::find(words, word) != words.end();
}

// The text before each of a message's seams, and then that after the last.
std::vector<std::string_view> TextsOf(const ChatMessage& message) {
  const std::string_view text = message.content ? *message.content : std::string_view();
  std::vector<std::string_view> texts;
  size_t start = 0;
  for (const Seam& seam : message.seams) {
    texts.push_back(text.substr(start, seam.at - start));
    start = seam.at;
  }
  texts.push_back(text.substr(start));
  return texts;
}

absl::Status CheckMessage(const ChatMessage& message, size_t index) {
  const auto field = [&] { return Field("messages")[static_cast<int64_t>(index)]; };
  if (message.role.empty()) return InvalidField(field(), " has no role");
  if (!IsValidUtf8(message.role))
    return InvalidField(field().Member("role"), " is not valid UTF-8");
  if (message.content && !std::ranges::all_of(TextsOf(message), IsValidUtf8)) {
    return InvalidField(field().Member("content"), " is not valid UTF-8");
  }
  if (!message.fields.IsNull() && !message.fields.IsObject()) {
    return InvalidField(field(), " must be an object");
  }
  return absl::OkStatus();
}

absl::Status CheckChat(const Chat& chat, std::span<const NamedToken> named_tokens) {
  if (chat.messages.empty()) return InvalidField("the chat has no ", Field("messages"));
  for (size_t i = 0; i < chat.messages.size(); ++i) {
    RETURN_IF_ERROR(CheckMessage(chat.messages[i], i));
  }
  if (chat.continue_final_message && chat.add_generation_prompt.value_or(false)) {
    return InvalidField(Field("continue_final_message"), " and ", Field("add_generation_prompt"),
                        " cannot both be true");
  }
  if (chat.continue_final_message && !chat.messages.back().content) {
    return InvalidField(Field("continue_final_message"),
                        " is set, but the final message has no content");
  }
  return chat.arguments.ForEachMember([&](const std::string& name, const Json&) {
    if (IsIn(kReservedArguments, name) ||
        std::ranges::find(named_tokens, name, &NamedToken::first) != named_tokens.end()) {
      return InvalidField(Field("template_arguments"), " cannot replace ", Quote(name));
    }
    return absl::OkStatus();
  });
}

// Makes the template's values from a chat that has been checked.
class Converter {
 public:
  explicit Converter(jinja::Heap& heap) : heap_(heap) {}

  Value Typed(std::string_view text) { return Value::String(heap_.NewText(text, true)); }

  // `text` must outlive the converter.
  Value Own(std::string_view text) {
    const auto [entry, added] = own_.emplace(text, Value::None());
    if (added) entry->second = heap_.NewString(text);
    return entry->second;
  }

  Value FromJson(const Json& json) {
    if (json.IsBool()) return Value::Bool(*json.Bool());
    if (json.IsString()) return Typed(*json.String());
    if (json.IsNumber()) {
      const double number = *json.Number();
      const bool fits = json.IsInteger() && (number < 0x1p63 || *json.Uint64() <= INT64_MAX);
      return fits ? Value::Int(*json.Int(INT64_MIN, INT64_MAX)) : Value::Float(number);
    }
    if (json.IsObject()) {
      Dict* dict = heap_.NewDict();
      AddMembers(json, *dict);
      return Value::Of(dict);
    }
    if (!json.IsArray()) return Value::None();
    jinja::ListBuilder items(heap_);
    const absl::Status status = json.ForEach([&](const Json& item) {
      items.Add(FromJson(item));
      return absl::OkStatus();
    });
    SARDINE_CHECK(status.ok());
    return items.value();
  }

  void AddMembers(const Json& object, Dict& dict) {
    ForEachMember(object, [&](const std::string& key, const Json& value) {
      dict.Set(heap_, Typed(key), FromJson(value));
    });
  }

  // As in `transformers`, null members are left out, and reasoning gets its two usual names.
  Value FromMessage(const ChatMessage& message, bool continued) {
    const Value role = IsIn(kStandardRoles, message.role) ? Own(message.role) : Typed(message.role);
    Value content = message.content ? Typed(message.LastText()) : Value::None();
    if (continued) content.text = heap_.Concat(content.text, Own(kContinueTag).text);
    if (message.has_images()) content = Parts(message, content);
    const Value reasoning = Reasoning(message.fields);

    Dict* dict = heap_.NewDict();
    const auto set = [&](const Value& key, const Value& value) {
      if (!value.Is(jinja::Kind::kNone)) dict->Set(heap_, key, value);
    };
    set(Own("thinking"), reasoning);
    if (!message.fields.Has("role")) set(Own("role"), role);
    if (!message.fields.Has("content")) set(Own("content"), content);
    ForEachMember(message.fields, [&](const std::string& key, const Json& value) {
      if (key == "role" || key == "content") return set(Own(key), key == "role" ? role : content);
      set(Typed(key), FromJson(value));
    });
    set(Own("reasoning_content"), reasoning);
    return Value::Of(dict);
  }

 private:
  static void ForEachMember(const Json& object,
                            absl::FunctionRef<void(const std::string&, const Json&)> visit) {
    const absl::Status status =
        object.ForEachMember([&](const std::string& key, const Json& value) {
          visit(key, value);
          return absl::OkStatus();
        });
    SARDINE_CHECK(status.ok());
  }

  // As `transformers` has them, but for empty texts.
  Value Parts(const ChatMessage& message, const Value& last_text) {
    jinja::ListBuilder parts(heap_);
    const auto add = [&](std::string_view type) {
      Dict* part = heap_.NewDict();
      part->Set(heap_, Own("type"), Own(type));
      parts.Add(Value::Of(part));
      return part;
    };
    const auto add_text = [&](const Value& text) {
      if (text.Is(jinja::Kind::kString) && text.text.size > 0) {
        add("text")->Set(heap_, Own("text"), text);
      }
    };
    const std::vector<std::string_view> texts = TextsOf(message);
    for (size_t i = 0; i < message.seams.size(); ++i) {
      add_text(Typed(texts[i]));
      if (!message.seams[i].image) continue;
      add_text(Typed(message.seams[i].label));
      add("image");
    }
    add_text(last_text);
    return parts.value();
  }

  Value Reasoning(const Json& fields) {
    for (const char* name : {"reasoning_content", "thinking", "reasoning"}) {
      if (fields.Has(name) && !fields[name].IsNull()) return FromJson(fields[name]);
    }
    return Value::None();
  }

  jinja::Heap& heap_;
  std::map<std::string_view, Value> own_;
};

void Define(const Chat& chat, std::span<const NamedToken> named_tokens, jinja::Heap& heap,
            Dict& variables) {
  Converter convert(heap);
  const auto set = [&](std::string_view name, const Value& value) {
    variables.Set(heap, convert.Own(name), value);
  };
  jinja::ListBuilder messages(heap);
  for (const ChatMessage& message : chat.messages) {
    const bool last = &message == &chat.messages.back();
    messages.Add(convert.FromMessage(message, last && chat.continue_final_message));
  }
  set("messages", messages.value());
  set("add_generation_prompt",
      Value::Bool(chat.add_generation_prompt.value_or(!chat.continue_final_message)));
  set("tools", Value::None());
  set("documents", Value::None());
  for (const auto& [name, token] : named_tokens) set(name, convert.Own(token));
  convert.AddMembers(chat.arguments, variables);
}

// The length of the text up to the end of the final message.
absl::StatusOr<size_t> EndOfFinalMessage(std::string_view text, std::string_view content) {
  const size_t at = text.rfind(kContinueTag.substr(0, kContinueTag.size() - 1));
  content = jinja::DropLastBlanks(jinja::SkipBlanks(content));
  if (at == std::string_view::npos ||
      memmem(text.data(), text.size(), content.data(), content.size()) == nullptr) {
    return InvalidField(Field("continue_final_message"),
                        " is set, but the template drops or changes that message");
  }
  // A template that trims the tag's space would have trimmed the message's.
  if (text.substr(at).starts_with(kContinueTag)) return at;
  return jinja::DropLastBlanks(text.substr(0, at)).size();
}

}  // namespace

absl::StatusOr<Prompt> RenderPrompt(const jinja::Template& chat_template, const Chat& chat,
                                    std::span<const NamedToken> named_tokens, jinja::Heap& heap) {
  RETURN_IF_ERROR(CheckChat(chat, named_tokens));
  absl::StatusOr<Text> text = chat_template.Render(
      heap, [&](Dict& variables) { Define(chat, named_tokens, heap, variables); });
  RETURN_IF_ERROR(Annotate(text.status(), "chat template"));
  if (chat.continue_final_message) {
    ASSIGN_OR_RETURN(text->size, EndOfFinalMessage(text->view(), chat.messages.back().LastText()));
  }
  Prompt prompt = {.text = std::string(text->view())};
  for (const jinja::Range range : text->buffer->typed) {
    if (range.begin >= text->size) break;
    prompt.typed.push_back({range.begin, std::min(range.end, text->size)});
  }
  return prompt;
}

}  // namespace sardine::chat
