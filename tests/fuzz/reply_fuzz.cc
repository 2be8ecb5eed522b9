// The input is a chat template, and then a reply.
//
// Whatever syntax is learnt from the template, the reply must read alike however it is cut, and the
// format for its calls must compile or be refused.
#include <memory>
#include <string>

#include "base/utf8.h"
#include "engine/grammar/compiler.h"
#include "server/tools/learn_syntax.h"
#include "server/tools/reply_format.h"
#include "server/tools/reply_parser.h"
#include "tests/engine/text/tiny_tokenizer.h"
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

// Each piece goes on to the end of its last character or code.
tools::ReplyParts ParseInPieces(const tools::ReplyRules& rules, std::string_view reply,
                                size_t piece_bytes) {
  tools::ReplyParser parser(std::make_shared<tools::ReplyRules>(rules), 0);
  tools::ReplyParts all;
  for (bool last = false; !last;) {
    last = reply.empty();
    size_t size = std::min(piece_bytes, reply.size());
    while (size < reply.size() && !StartsChar(reply[size])) ++size;
    const std::string_view piece = reply.substr(0, size);
    reply.remove_prefix(piece.size());
    const tools::ReplyParts delta = last ? parser.Finish() : parser.Push(piece);
    FUZZ_CHECK(IsValidUtf8(Spelled(delta)), Quote(Spelled(delta)));
    all.Append(delta);
  }
  SARDINE_CHECK(parser.called() == !all.calls.empty());
  return all;
}

void CheckReplyParsing(const tools::ChatSyntax& syntax, std::string_view reply,
                       std::minstd_rand& random) {
  using Place = tools::ReplyStart::Place;
  constexpr char kSchema[] = R"({"properties": {"s": {"type": "string"}, "n": {"$ref": "#"}}})";
  const tools::ReplyRules rules = {
      .syntax = &syntax,
      .start = syntax.frame.thinks() ? static_cast<Place>(random() % 4) : Place::kAnswer,
      .tools = {{"f", Json::Parse(kSchema, "").value()}, {"g", {}}},
      .formatted = random() % 4 == 0,
      .one_call = random() % 4 == 0,
      .codes = syntax.coded.codes};
  const std::string coded = rules.codes.Coded(reply);
  const tools::ReplyParts whole = ParseInPieces(rules, coded, coded.size());
  const std::string cut = Spelled(ParseInPieces(rules, coded, 1 + random() % 4));
  FUZZ_CHECK(cut == Spelled(whole), cut, "\nand whole:\n", Spelled(whole));
  FUZZ_CHECK(!rules.one_call || whole.calls.size() <= 1, cut);
  for (const tools::CallDelta& call : whole.calls) FUZZ_CHECK(rules.tools.contains(call.name), cut);
  // What is taken for neither a call nor a frame loses no byte.
  const bool framed = syntax.frame.thinks() || syntax.frame.wraps_text() ||
                      !syntax.frame.text_ends.empty() || coded != reply;
  FUZZ_CHECK(framed || !whole.calls.empty() || whole.text == reply, cut);
}

void CheckFormat(const tools::ChatSyntax& syntax, const text::Tokenizer& tokenizer, int32_t eos,
                 std::minstd_rand& random) {
  using Place = tools::ReplyStart::Place;
  const chat::Tool tool = {.name = "f", .field = "tool"};
  const chat::Tool* const tools[] = {&tool};
  const tools::ReplyRules rules = {
      .syntax = &syntax,
      .start = syntax.frame.thinks() ? static_cast<Place>(random() % 4) : Place::kAnswer,
      .tools = {{"f", {}}},
      .calls_only = random() % 2 == 0,
      .one_call = syntax.calls.nexts.empty()};
  grammar::GrammarCompiler compiler(tokenizer, tokenizer.size(), {eos}, {}, syntax.MarkerTokens());
  const grammar::ResponseFormat format = tools::ReplyFormat(rules, tools, std::nullopt).value();
  CheckRefusal(compiler.Start(format, /*starts_text=*/true, nullptr).status());
}

}  // namespace

void FuzzOne(std::string_view input) {
  static const auto tokenizer = [] {
    text::TinyTokenizer tiny = text::TinyTokenizer::ByteLevel();
    for (const char* marker : {"</s>", "<|a|>", "<|b|>", "<|c|>", "[CALL]"}) tiny.Add(marker);
    tiny.Add("</think>", R"("special": false)");
    return tiny.Build();
  }();
  constexpr int32_t kEos[] = {256};
  std::minstd_rand random = RandomFrom(input);
  const text::TemplateSources sources = {.usual = std::string(TakePart(input))};
  const auto chat = chat::ChatTemplate::Load(sources, *tokenizer, {}).value();
  const tools::ChatSyntax syntax = tools::LearnSyntax(chat.get(), *tokenizer, kEos);
  CheckReplyParsing(syntax, input.substr(0, ValidUtf8Prefix(input)), random);
  if (random() % 8 == 0) CheckFormat(syntax, *tokenizer, kEos[0], random);
}

}  // namespace sardine
