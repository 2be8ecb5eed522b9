#include "tests/fuzz/reply_properties.h"

#include <memory>
#include <string>

#include "base/utf8.h"
#include "server/tools/reply_parser.h"
#include "tests/fuzz/fuzz.h"

namespace sardine {
namespace {

// All that `parts` holds, as one text.
std::string Spelled(const tools::ReplyParts& parts) {
  std::string all = Cat("text: ", parts.text, "\nreasoning: ", parts.reasoning);
  for (const tools::CallDelta& call : parts.calls) {
    all += Cat("\ncall ", call.index, " ", call.id, " ", call.name, ": ", call.arguments);
  }
  return all;
}

// `piece_bytes` is at least those of a character.
tools::ReplyParts ParseInPieces(const tools::ReplyRules& rules, std::string_view reply,
                                size_t piece_bytes) {
  tools::ReplyParser parser(std::make_shared<tools::ReplyRules>(rules), 0);
  tools::ReplyParts all;
  for (bool last = false; !last;) {
    last = reply.empty();
    const std::string_view piece = reply.substr(0, ValidUtf8Prefix(reply.substr(0, piece_bytes)));
    reply.remove_prefix(piece.size());
    const tools::ReplyParts delta = last ? parser.Finish() : parser.Push(piece);
    FUZZ_CHECK(IsValidUtf8(Spelled(delta)), Quote(Spelled(delta)));
    all.Append(delta);
  }
  SARDINE_CHECK(parser.called() == !all.calls.empty());
  return all;
}

}  // namespace

void CheckReplyParsing(std::string_view reply, std::minstd_rand& random) {
  for (const tools::CallFormat format :
       {tools::CallFormat::kHermes, tools::CallFormat::kLlama, tools::CallFormat::kMistral}) {
    const tools::ReplyRules rules = {.thinking = static_cast<tools::Thinking>(random() % 3),
                                     .format = format,
                                     .tools = {"f", "g"},
                                     .calls_or_text = random() % 4 == 0,
                                     .one_call = random() % 4 == 0};
    const tools::ReplyParts whole = ParseInPieces(rules, reply, reply.size());
    const std::string cut = Spelled(ParseInPieces(rules, reply, 4 + random() % 4));
    FUZZ_CHECK(cut == Spelled(whole), cut, "\nand whole:\n", Spelled(whole));
    FUZZ_CHECK(!rules.one_call || whole.calls.size() <= 1, cut);
    for (const tools::CallDelta& call : whole.calls)
      FUZZ_CHECK(rules.tools.contains(call.name), cut);
    // What is taken for neither a call nor thinking loses no byte.
    const bool thinks = rules.thinking == tools::Thinking::kBegun ||
                        reply.find(tools::kThinkingStart) != std::string_view::npos;
    FUZZ_CHECK(thinks || !whole.calls.empty() || whole.text == reply, cut);
  }
}

}  // namespace sardine
