#include "engine/grammar/masks.h"

#include <algorithm>
#include <vector>

namespace sardine::grammar {
namespace {

void Allow(int32_t token, TokenMask& mask) { mask[token / 32] |= uint32_t{1} << (token % 32); }

// Allows the tokens of `trie` that the parser can read from `state`.
void WalkTrie(const VocabularyTrie& trie, Parser& parser, Parser::State state, TokenMask& mask) {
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
      if (node.token >= 0) Allow(node.token, mask);
      if (node.end > node.children) open.push_back({node.children, node.end, next});
    }
  }
}

}  // namespace

TokenMask FindMask(Parser& parser, Parser::State state, const TokenTable& tokens, Lead lead) {
  const Grammar& grammar = parser.grammar();
  // Within a string, the plain tokens need no walk: they are allowed up to some length.
  int32_t plain_chars = 0;
  std::vector<Item> particular;
  std::vector<int32_t> special;
  for (const Item& item : parser.items(state)) {
    const GrammarNode& node = grammar.nodes[item.node];
    if (node.kind == GrammarNode::kLexeme) {
      const int32_t chars = grammar.lexemes[node.what].PlainChars(item.at);
      plain_chars = std::max(plain_chars, chars);
      if (chars < 0) particular.push_back(item);
    } else if (node.kind == GrammarNode::kToken) {
      special.push_back(node.what);
    } else {
      special.insert(special.end(), tokens.eos_ids().begin(), tokens.eos_ids().end());
    }
  }
  const TokenIndex& index = tokens.index(lead);
  TokenMask mask = index.plain_up_to[plain_chars];
  if (plain_chars < kMaxPlainChars) WalkTrie(index.plain, parser, parser.StateOf(particular), mask);
  WalkTrie(index.others, parser, state, mask);
  for (const int32_t token : special) Allow(token, mask);
  for (const int32_t token : index.silent) Allow(token, mask);
  return mask;
}

}  // namespace sardine::grammar
