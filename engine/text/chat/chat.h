#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/json.h"
#include "engine/text/chat/jinja/stopped_clock.h"
#include "engine/text/encoding.h"

namespace sardine::chat {

// A function that the model may ask for.
struct Tool {
  std::string name;
  std::optional<std::string> description;
  Json parameters;      // The schema of its arguments. Null if it takes none.
  bool strict = false;  // Whether they must fit it even when the model is free not to call.
  std::string field;    // Where the request has it, for errors.
};

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // As the model wrote them, which should be a JSON object.
};

// A picture as it arrived, not yet checked.
struct Image {
  std::shared_ptr<const std::string> file;  // Null while it has only a URL.
  std::string url;
  std::string field;  // Where the request has it, for errors.
};

// A place where one part of a message's text ends, and where a picture may stand.
struct Seam {
  size_t at = 0;
  std::optional<Image> image;
  std::string label;  // Empty, or a text part that goes before the picture wherever that moves.
};

struct ChatMessage {
  // These two keep the seams in their places.
  void Prepend(std::string_view text);
  // Takes the text and the pictures of `other`, after `separator` if this has any of its own.
  void Append(std::string_view separator, const ChatMessage& other);

  bool has_images() const { return !seams.empty(); }
  // The text after the last seam.
  std::string_view LastText() const;

  std::string role;
  std::optional<std::string> content;  // None for null.
  // Null, or an object whose members reach the template too, such as `name`. Its own role and
  // content are passed over.
  Json fields;
  std::vector<ToolCall> tool_calls;
  // In order, and only if it has a picture. The template then gets its content as a list of parts.
  std::vector<Seam> seams;
};

// Makes a message's content from its parts. Without a picture, they are the lines of one text.
class ContentBuilder {
 public:
  void AddText(std::string text) { parts_.emplace_back(std::move(text)); }
  void AddImage(Image image) { parts_.emplace_back(std::move(image)); }
  bool empty() const { return parts_.empty(); }

  // It is empty afterwards.
  ChatMessage Take(std::string role);

 private:
  std::vector<std::variant<std::string, Image>> parts_;
};

// A conversation as it arrived, not yet checked. A template sees its tools and calls only once
// WithTools has put them into its arguments and messages.
struct Chat {
  std::vector<ChatMessage> messages;
  std::optional<bool> add_generation_prompt;  // By default true, unless the next is.
  bool continue_final_message = false;
  Json arguments;  // Null, or an object whose members become variables of the template.
  // How hard the model is to think: a word for the template, or "none" for not at all. It gives way
  // to `arguments`.
  std::optional<std::string> reasoning_effort;
  // Whether it is to think at all. It gives way likewise.
  std::optional<bool> thinks;
  std::vector<Tool> tools;
  std::shared_ptr<jinja::StoppedClock> clock;  // For a template that writes the date. May be null.
};

// Its pictures, in order. They last until the chat changes.
std::vector<const Image*> ImagesOf(const Chat& chat);

// A conversation as text.
struct Prompt {
  // Where the template itself wrote `word`, and not the request.
  std::vector<size_t> FindOwn(std::string_view word) const;

  std::string text;
  std::vector<text::ByteRange> typed;  // The bytes that came from the request. Sorted and disjoint.
  std::vector<Image> images;           // In the order of their placeholders, if RenderChat made it.
};

}  // namespace sardine::chat
