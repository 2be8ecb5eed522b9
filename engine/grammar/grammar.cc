#include "engine/grammar/grammar.h"

#include <utility>

namespace sardine::grammar {

int64_t Grammar::Bytes() const {
  int64_t bytes = nodes.capacity() * sizeof(GrammarNode);
  for (const GrammarNode& node : nodes) bytes += 32 + node.next.size() * sizeof(NodeId);
  for (const Lexeme& lexeme : lexemes) bytes += lexeme.Bytes();
  return bytes;
}

GrammarBuilder::GrammarBuilder(const TokenTable& tokens, Budget& budget)
    : tokens_(tokens), budget_(budget) {
  grammar_.nodes = {{.kind = GrammarNode::kFork}, {.kind = GrammarNode::kReturn}};
}

NodeId GrammarBuilder::Add(GrammarNode node) {
  if (!budget_.Spend(12 + node.next.size())) return kDeadEnd;
  grammar_.nodes.push_back(std::move(node));
  return grammar_.nodes.size() - 1;
}

int32_t GrammarBuilder::AddLexeme(CharDfa dfa, LexemeEncoding encoding, Bounds length) {
  grammar_.lexemes.emplace_back(std::move(dfa), length, encoding, tokens_.alphabet(), budget_);
  return grammar_.lexemes.size() - 1;
}

NodeId GrammarBuilder::Read(int32_t lexeme, NodeId next) {
  if (grammar_.lexemes[lexeme].empty()) return kDeadEnd;
  return Add({.kind = GrammarNode::kLexeme, .what = lexeme, .next = {next}});
}

NodeId GrammarBuilder::ReadMarker(std::string_view text, NodeId next) {
  const std::vector<MarkerPart> parts = tokens_.Split(text);
  for (size_t i = parts.size(); i-- > 0;) {
    const auto [bytes, token] = parts[i];
    if (tokens_.IsEos(token)) return kDeadEnd;
    next = token >= 0
               ? Add({.kind = GrammarNode::kToken, .what = token, .next = {next}})
               : Read(AddLexeme(CharDfa::OfWords({bytes}, budget_), LexemeEncoding::kUtf8), next);
  }
  return next;
}

NodeId GrammarBuilder::Call(NodeId rule, NodeId next) {
  return Add({.kind = GrammarNode::kCall, .what = rule, .next = {next}});
}

NodeId GrammarBuilder::Fork(std::vector<NodeId> next) {
  if (next.size() == 1) return next[0];
  return Add({.kind = GrammarNode::kFork, .next = std::move(next)});
}

NodeId GrammarBuilder::Loop(NodeId body, Bounds times, NodeId next) {
  return Add({.kind = GrammarNode::kLoop, .what = body, .times = times, .next = {next}});
}

void GrammarBuilder::Extend(NodeId fork, NodeId next) {
  if (budget_.Spend(1)) grammar_.nodes[fork].next.push_back(next);
}

std::vector<bool> GrammarBuilder::FindLive() const {
  const std::vector<GrammarNode>& nodes = grammar_.nodes;
  std::vector<std::vector<NodeId>> waiting(nodes.size());
  std::vector<int32_t> needs(nodes.size(), 1);  // How many more of its successors must be live.
  for (NodeId id = 0; id < nodes.size(); ++id) {
    for (const NodeId next : nodes[id].next) waiting[next].push_back(id);
    if (nodes[id].kind != GrammarNode::kCall) continue;
    waiting[nodes[id].what].push_back(id);
    needs[id] = 2;
  }
  std::vector<bool> live(nodes.size());
  for (std::vector<NodeId> found = {kRuleEnd}; !found.empty();) {
    const NodeId id = found.back();
    found.pop_back();
    live[id] = true;
    for (const NodeId before : waiting[id]) {
      if (--needs[before] == 0) found.push_back(before);
    }
  }
  return live;
}

Grammar GrammarBuilder::Finish(NodeId start, const std::vector<bool>& live) && {
  for (GrammarNode& node : grammar_.nodes) {
    std::erase_if(node.next, [&](NodeId next) { return !live[next]; });
  }
  grammar_.start = start;
  return std::move(grammar_);
}

}  // namespace sardine::grammar
