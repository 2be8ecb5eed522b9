#include "engine/grammar/forced.h"

#include <algorithm>
#include <optional>

#include "base/utf8.h"

namespace sardine::grammar {
namespace {

constexpr size_t kMaxGapBytes = 48;
constexpr size_t kMaxForcedBytes = 96;

bool IsGap(int byte) { return byte == ' ' || byte == '\n' || byte == '\t'; }

// The one byte that may come next, if need be besides whitespace or the backslash of an escape.
struct Onward {
  static std::optional<Onward> From(Parser& parser, Parser::State state) {
    std::vector<uint8_t> bytes;
    for (int byte = 0; byte <= 0xFF; ++byte) {
      if (parser.Next(state, byte) == Parser::kStuck) continue;
      bytes.push_back(byte);
      if (bytes.size() > 5) return std::nullopt;
    }
    const bool optional_gap = bytes.size() > 1 && std::erase_if(bytes, IsGap) > 0;
    if (bytes.size() > 1) std::erase(bytes, '\\');
    if (bytes.size() != 1) return std::nullopt;
    return Onward{static_cast<char>(bytes[0]), optional_gap};
  }

  char byte;
  bool optional_gap;
};

bool OnlyReadsText(const Parser& parser, Parser::State state) {
  return std::ranges::all_of(parser.items(state), [&](const Item& item) {
    return parser.grammar().nodes[item.node].kind == GrammarNode::kLexeme;
  });
}

// Moves `state` past the text.
std::string ForcedText(Parser& parser, Parser::State& state, Spacing& spacing) {
  std::string text;
  while (text.size() < kMaxForcedBytes && OnlyReadsText(parser, state)) {
    const std::optional<Onward> onward = Onward::From(parser, state);
    if (!onward) break;
    std::string bytes =
        Cat(onward->optional_gap ? spacing.Likely() : "", std::string(1, onward->byte));
    if (parser.Read(state, bytes) == Parser::kStuck) bytes = onward->byte;
    state = parser.Read(state, bytes);
    spacing.Read(bytes);
    text += bytes;
  }
  return text;
}

// The special token, if nothing else may come next.
std::optional<int32_t> ForcedToken(const Parser& parser, Parser::State state) {
  std::optional<int32_t> token;
  for (const Item& item : parser.items(state)) {
    const GrammarNode& node = parser.grammar().nodes[item.node];
    if (node.kind != GrammarNode::kToken || token.value_or(node.what) != node.what)
      return std::nullopt;
    token = node.what;
  }
  return token;
}

}  // namespace

void Spacing::Read(std::string_view bytes) {
  for (const char byte : bytes) {
    if (IsGap(byte)) {
      if (gap_.size() < kMaxGapBytes) gap_ += byte;
      continue;
    }
    // Prose has commas and colons too, but seldom before a quote.
    if (byte == '"' && last_ == ',') after_comma_ = gap_;
    if (byte == '"' && last_ == ':') after_colon_ = gap_;
    // The first member shows how the others will be set.
    if (byte == '"' && last_ == '{' && gap_.starts_with('\n')) after_comma_ = gap_;
    last_ = byte;
    gap_.clear();
  }
}

std::string_view Spacing::Likely() const {
  if (last_ != ',' && last_ != ':') return "";
  const std::string_view usual = last_ == ',' ? after_comma_ : after_colon_;
  return usual.starts_with(gap_) ? usual.substr(gap_.size()) : "";
}

std::vector<int32_t> FindForced(Parser& parser, Parser::State state, Spacing spacing,
                                const TokenTable& tokens, int32_t most) {
  std::vector<int32_t> forced;
  while (std::ssize(forced) < most) {
    std::string text = ForcedText(parser, state, spacing);
    const std::optional<int32_t> special = ForcedToken(parser, state);
    // A space is nearly always in one token with what follows it.
    if (!special && text.ends_with(' ')) text.pop_back();
    text.resize(ValidUtf8Prefix(text));
    for (const int32_t token : tokens.Spell(text)) forced.push_back(token);
    if (!special) break;
    forced.push_back(*special);
    state = parser.NextBySpecial(state, *special);
  }
  forced.resize(std::min<size_t>(forced.size(), most));
  return forced;
}

}  // namespace sardine::grammar
