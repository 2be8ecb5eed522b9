#include "engine/grammar/grammar.h"

#include <algorithm>
#include <set>
#include <utility>

namespace sardine::grammar {

int64_t Grammar::Bytes() const {
  int64_t bytes = nodes.capacity() * sizeof(GrammarNode);
  for (const GrammarNode& node : nodes) bytes += 32 + node.next.size() * sizeof(NodeId);
  for (const Lexeme& lexeme : lexemes) bytes += lexeme.Bytes();
  for (const MemberTable& table : tables) {
    bytes += sizeof(MemberTable) + table.members.capacity() * sizeof(MemberTable::Member);
  }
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

int32_t GrammarBuilder::AddTable() {
  grammar_.tables.emplace_back();
  return grammar_.tables.size() - 1;
}

NodeId GrammarBuilder::Read(int32_t lexeme, NodeId next, GrammarNode::Distinct distinct) {
  if (grammar_.lexemes[lexeme].empty()) return kDeadEnd;
  return Add({.kind = GrammarNode::kLexeme, .distinct = distinct, .what = lexeme, .next = {next}});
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

NodeId GrammarBuilder::Ask(GrammarNode::Kind kind, int32_t table, NodeId next, Bounds members) {
  return Add({.kind = kind, .what = table, .times = members, .next = {next}});
}

NodeId GrammarBuilder::Fresh(int32_t lexeme, GrammarNode::Distinct distinct, NodeId next) {
  if (grammar_.lexemes[lexeme].empty()) return kDeadEnd;
  grammar_.has_distinct = true;
  return Add({.kind = GrammarNode::kFresh, .distinct = distinct, .what = lexeme, .next = {next}});
}

void GrammarBuilder::Extend(NodeId fork, NodeId next) {
  if (budget_.Spend(1) && fork != kDeadEnd) grammar_.nodes[fork].next.push_back(next);
}

std::vector<bool> GrammarBuilder::FindLive(NodeId first) const {
  const std::vector<GrammarNode>& nodes = grammar_.nodes;
  std::vector<bool> live(nodes.size());
  std::fill(live.begin() + kRuleEnd, live.begin() + first, true);
  // From `first` on: who waits for each node, and how many more successors each one needs.
  std::vector<std::vector<NodeId>> waiting(nodes.size() - first);
  std::vector<int32_t> needs(nodes.size() - first, 1);
  std::vector<NodeId> told;  // Each has one more live successor.
  for (NodeId id = first; id < size(); ++id) {
    const auto wait = [&](NodeId next) {
      if (next != kDeadEnd) (next < first ? told : waiting[next - first]).push_back(id);
    };
    std::ranges::for_each(nodes[id].next, wait);
    if (nodes[id].kind == GrammarNode::kCall) {
      wait(nodes[id].what);
      needs[id - first] = 2;
    } else if (nodes[id].kind == GrammarNode::kOpen) {
      for (const MemberTable::Member& member : grammar_.tables[nodes[id].what].members)
        wait(member.node);
    }
  }
  const auto found = [&](NodeId id) {
    live[id] = true;
    told.insert(told.end(), waiting[id - first].begin(), waiting[id - first].end());
  };
  // A table is slow to ask, so objects wait until all else is known.
  std::set<NodeId> objects;
  while (!told.empty() || !objects.empty()) {
    if (told.empty()) {
      const NodeId id = objects.extract(std::prev(objects.end())).value();
      if (live[nodes[id].next[0]] && grammar_.tables[nodes[id].what].Feasible(live)) found(id);
      continue;
    }
    const NodeId id = told.back();
    told.pop_back();
    if (nodes[id].kind != GrammarNode::kOpen) {
      if (--needs[id - first] == 0) found(id);
    } else if (!live[id]) {
      objects.insert(id);
    }
  }
  return live;
}

Grammar GrammarBuilder::Finish(NodeId start, const std::vector<bool>& live) && {
  for (GrammarNode& node : grammar_.nodes) {
    std::erase_if(node.next, [&](NodeId next) { return !live[next]; });
  }
  for (MemberTable& table : grammar_.tables) table.Finish(live);
  grammar_.start = start;
  return std::move(grammar_);
}

}  // namespace sardine::grammar
