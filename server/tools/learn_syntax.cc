#include "server/tools/learn_syntax.h"

#include <utility>

#include "server/tools/atoms.h"
#include "server/tools/learn_calls.h"
#include "server/tools/unshown_syntax.h"

namespace sardine::tools {

ChatSyntax LearnSyntax(const chat::ChatTemplate* chat_template, const text::Tokenizer& tokenizer,
                       std::span<const int32_t> eos_ids) {
  ChatSyntax syntax = {.calls = HermesCalls()};
  if (chat_template == nullptr) return syntax;
  if (const chat::ChatTemplate* other = chat_template->for_images(); other != nullptr) {
    syntax.for_images = std::make_shared<ChatSyntax>(LearnSyntax(other, tokenizer, eos_ids));
  }
  std::vector<std::string> eos;
  for (const int32_t id : eos_ids) {
    // A letter or a line break that ends a reply says nothing of where a turn ends.
    if (tokenizer.IsSpecial(id) || IsTag(tokenizer.TokenBytes(id))) {
      eos.emplace_back(tokenizer.TokenBytes(id));
    }
  }
  TemplateTraits& traits = syntax.traits = LearnTraits(*chat_template);
  const Prober prober(*chat_template, traits);
  const ReplyFrame frame(prober, std::move(eos));
  syntax.frame = frame.syntax();

  // A list of tools is of use only if we can read the calls that it asks for.
  if (const std::string listing = prober.Render(Prober::Question()); Shows(listing, kProbeTool)) {
    std::optional<CallSyntax> calls = LearnCalls(prober, frame);
    traits.writes_calls = calls.has_value();
    if (!calls) calls = MentionedCalls(prober.source() + listing);
    traits.lists_tools = calls.has_value();
    if (calls) {
      syntax.calls = *std::move(calls);
      AddOtherStarts(listing, syntax.frame, syntax.calls);
    }
    // What ends the text is then not just a special token, but a marker that calls start with too.
    const std::string_view end = frame.AfterText();
    if (syntax.frame.text_ends.empty() && !IsBlank(CommonStart(end, syntax.calls.starts[0]))) {
      syntax.frame.text_ends.emplace_back(end);
    }
  }
  traits.writes_calls_without_tools = traits.writes_calls_without_tools && traits.writes_calls;
  CodeSyntax(tokenizer, syntax);
  return syntax;
}

}  // namespace sardine::tools
