#include "engine/grammar/masks.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

namespace sardine::grammar {
namespace {

void Allow(int32_t token, kernels::TokenMask& mask) {
  mask[token / 32] |= uint32_t{1} << (token % 32);
}

struct Findings {
  kernels::TokenMask allowed;
  std::vector<int32_t> unsure;
};

// Finds the tokens of `trie` that the parser can read from `state`.
void WalkTrie(const VocabularyTrie& trie, Parser& parser, Parser::State state, Findings& found) {
  struct Siblings {
    int32_t begin;
    int32_t end;
    Parser::State state;
  };
  if (state == Parser::kStuck) return;
  std::vector<Siblings> open;
  open.reserve(256);
  open.push_back({trie[0].children, trie[0].end, state});
  while (!open.empty()) {
    const Siblings siblings = open.back();
    open.pop_back();
    if (!parser.Spend(2 + siblings.end - siblings.begin)) return;
    for (int32_t i = siblings.begin; i < siblings.end; ++i) {
      const VocabularyNode& node = trie[i];
      const Parser::State next = parser.Next(siblings.state, node.byte);
      if (next == Parser::kStuck) continue;
      if (node.token >= 0) {
        next == Parser::kUnsure ? found.unsure.push_back(node.token)
                                : Allow(node.token, found.allowed);
      }
      if (node.end > node.children) open.push_back({node.children, node.end, next});
    }
  }
}

// The n for which the words of `style` that can be read from `state` are those of up to n
// characters, if it is that simple.
std::optional<int32_t> WordChars(const WordStyle& style, Parser& parser, Parser::State state) {
  constexpr size_t kMaxStates = 16;
  std::vector<Parser::State> states = {state};  // After any `chars` characters.
  std::vector<Parser::State> next;
  for (int32_t chars = 0; chars < kMaxPlainChars; ++chars) {
    const auto [first, last] = style.At(chars);
    if (!parser.Spend(states.size() * (last - first + 1))) return std::nullopt;
    bool stuck = false;
    next.clear();
    for (const Parser::State from : states) {
      for (char32_t byte = first; byte <= last; ++byte) {
        const Parser::State to = parser.Next(from, byte);
        if (to == Parser::kStuck) {
          stuck = true;
        } else if (std::ranges::find(next, to) == next.end()) {
          next.push_back(to);
        }
        if (to == Parser::kUnsure || (stuck && !next.empty()) || next.size() > kMaxStates)
          return std::nullopt;
      }
    }
    if (stuck) return chars;
    states.swap(next);
  }
  return kMaxPlainChars;
}

void AllowPlain(const TokenIndex& index, Parser& parser, Parser::State state, Findings& found) {
  if (state == Parser::kStuck) return;
  kernels::TokenMask& mask = found.allowed;
  for (const WordSlice& slice : index.words) {
    const std::optional<int32_t> chars = WordChars(slice.style, parser, state);
    if (!chars) {
      WalkTrie(slice.trie, parser, state, found);
    } else if (*chars > 0 && parser.Spend(mask.size() / 8)) {
      std::ranges::transform(mask, slice.up_to[*chars], mask.begin(), std::bit_or());
    }
  }
  WalkTrie(index.other_plain, parser, state, found);
}

Findings FindTokens(Parser& parser, Parser::State state, const TokenTable& tokens, Lead lead) {
  const Grammar& grammar = parser.grammar();
  // In a string that may hold anything, only a token with a quote, an escape or part of a character
  // needs a walk. The others are allowed up to a length, or never.
  int32_t room = 0;
  bool all_plain = false;
  std::vector<Item> particular;
  std::vector<int32_t> special;
  for (const Item& item : parser.items(state)) {
    const GrammarNode& node = grammar.nodes[item.node];
    if (node.kind == GrammarNode::kLexeme) {
      const Lexeme& lexeme = grammar.lexemes[node.what];
      room = std::max(room, lexeme.Room(item.at));
      all_plain |= lexeme.TakesAllPlain(item.at) && !parser.NearsUsedWord(item);
      if (lexeme.Room(item.at) < 0) particular.push_back(item);
    } else if (node.kind == GrammarNode::kToken) {
      special.push_back(node.what);
    } else {
      special.insert(special.end(), tokens.eos_ids().begin(), tokens.eos_ids().end());
    }
  }
  const TokenIndex& index = tokens.index(lead);
  const int32_t plain_chars = all_plain ? kMaxPlainChars : std::min(room, kMaxPlainChars);
  Findings found = {index.plain_up_to[plain_chars]};
  for (const auto [chars, id] : index.long_tokens) {
    if (chars > room) break;
    Allow(id, found.allowed);
  }
  const Parser::State walked = parser.StateOf(particular);
  if (plain_chars < kMaxPlainChars) AllowPlain(index, parser, walked, found);
  WalkTrie(index.long_or_broken, parser, walked, found);
  WalkTrie(index.rest, parser, state, found);
  for (const int32_t token : special) Allow(token, found.allowed);
  for (const int32_t token : index.silent) Allow(token, found.allowed);
  return found;
}

}  // namespace

kernels::TokenMask FindMask(Parser& parser, Parser::State state, const TokenTable& tokens,
                            Lead lead) {
  if (!parser.grammar().has_distinct) return FindTokens(parser, state, tokens, lead).allowed;
  Parser forgetful(parser.grammar(), parser.work_left(), Parser::Memory::kForgetful);
  Findings found = FindTokens(forgetful, forgetful.Load(parser.Save(state)), tokens, lead);
  parser.Spend(parser.work_left() - forgetful.work_left());
  for (const int32_t token : found.unsure) {
    if (!parser.Spend(8)) break;
    if (parser.Read(state, tokens.Read(token, lead).bytes) != Parser::kStuck)
      Allow(token, found.allowed);
  }
  return std::move(found.allowed);
}

}  // namespace sardine::grammar
