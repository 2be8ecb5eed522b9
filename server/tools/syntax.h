// How a model writes its thinking, its text and its calls, as data. One parser and one constraint
// work from it for every model. Its strings are patterns, with the template's own whitespace.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/grammar/response_format.h"
#include "engine/text/chat/chat.h"
#include "server/tools/token_codes.h"

namespace sardine::tools {

using Patterns = std::vector<std::string>;

// What stands around the thinking and the text.
struct FrameSyntax {
  bool thinks() const { return !thought_end.empty(); }
  // Whether the text has markers before it, as it has where a reply is several messages.
  bool wraps_text() const { return !text_starts.empty(); }

  std::string thought_start;  // Empty if a reply starts with thinking that nothing opens.
  std::string thought_end;    // With the whitespace that follows.
  // The first of each is the template's own, and the others are only read.
  Patterns text_starts;
  Patterns text_ends;
};

// Calls are written as
//
//   start CALL close (next CALL close)* end
//
// where CALL is the arguments, or the arguments in an envelope: {"name": ..., "arguments": ...}.
// Without an envelope, a start and a next have the tool's name.
struct CallSyntax {
  struct Envelope {
    std::string head;  // From its brace to the arguments.
    std::string tail;
    std::string name_key;
    std::string arguments_key;
  };
  enum class Arguments {
    kObject,   // In braces: JSON, or with the quotes of `notation`.
    kMembers,  // One after the other, as `notation` says.
  };

  // Whether nothing but punctuation comes before a call's name. Such a start counts only where the
  // answer starts, so that text can quote a call.
  static bool IsBare(std::string_view start);

  Patterns starts;
  Patterns starts_after_text;
  std::optional<Envelope> envelope;
  Arguments arguments = Arguments::kObject;
  grammar::Notation notation;
  bool cdata = false;  // Whether a bare string may be within <![CDATA[ and ]]>.
  // Whether arrays and objects are written as tags too, and if so what comes before each tag.
  std::optional<std::string> nested_tag_prefix;
  std::string close;
  // The first of each is the template's own, and the others are only read.
  Patterns nexts;  // None if a turn has one call.
  Patterns ends;
};

// What a template does with the parts of a chat.
struct TemplateTraits {
  // What it leaves undone of these, we write into the messages.
  bool lists_tools = false;
  bool writes_calls = false;
  bool writes_calls_without_tools = false;  // A chat with no tools may get another template.

  bool needs_whole_tools = false;  // Whether it refuses one with no description or parameters.
  bool needs_arguments_as_text = false;
  bool refuses_short_ids = false;  // Those of fewer than nine characters, or of more.
  bool refuses_long_ids = false;
  bool takes_results = false;  // Whether it writes the messages of tools.
  bool takes_system = false;
  bool takes_developer = false;
  bool takes_no_effort = false;  // Whether reasoning_effort may be "none".
  // A variable that turns thinking on and off, where enable_thinking does not.
  struct Switch {
    std::string name;
    std::string on;  // These two are JSON.
    std::string off;
  };
  std::optional<Switch> thinking_switch;
};

// Where a prompt leaves its reply.
struct ReplyStart {
  enum class Place {
    kOpen,      // Thinking may come first.
    kThinking,  // Within it.
    kAnswer,    // Before text or calls.
    kText,      // Within the text.
  };

  Place place = Place::kText;
  std::string prefill;  // The assistant's text that the reply goes on with.
};

// The patterns as the parser takes them: trimmed and coded.
struct CodedSyntax {
  TokenCodes codes;
  FrameSyntax frame;
  CallSyntax calls;
  Patterns starts;             // All that may start calls where the answer starts,
  Patterns starts_in_text;     // within the text,
  Patterns starts_in_thought;  // and within thinking.
  Patterns closes;             // The close, and then each of its tags, since models leave some out.
  Patterns python_arguments;   // What they may start with, if they have no tags.
  Patterns member_starts;      // By Notation::Type.
  Patterns after_members;      // All that may follow a member.
};

struct ChatSyntax {
  // This, or that of the template for pictures if the chat gets one.
  const ChatSyntax& For(const chat::Chat& chat) const;
  ReplyStart StartAfter(const chat::Chat& chat, const chat::Prompt& prompt) const;
  // Whether one of `calls.starts` also starts a call within text or thinking.
  bool CountsAnywhere(std::string_view start) const;
  // Whether a token of the syntax has no use but in calls.
  bool MarksOnlyCalls(std::string_view token) const;
  // The tokens that the parser tells from their spelling, though they are not special.
  std::vector<int32_t> MarkerTokens() const;

  TemplateTraits traits;
  FrameSyntax frame;
  CallSyntax calls;
  CodedSyntax coded;
  std::shared_ptr<const ChatSyntax> for_images;  // That of ChatTemplate::for_images, or null.
};

// Fills in `coded` from the rest.
void CodeSyntax(const text::Tokenizer& tokenizer, ChatSyntax& syntax);

}  // namespace sardine::tools
