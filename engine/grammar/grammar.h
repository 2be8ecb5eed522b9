// A compiled response format: a graph whose paths spell the outputs that are allowed.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "engine/grammar/bounds.h"
#include "engine/grammar/budget.h"
#include "engine/grammar/lexeme.h"
#include "engine/grammar/member_table.h"
#include "engine/grammar/token_table.h"

namespace sardine::grammar {

using NodeId = int32_t;

inline constexpr NodeId kDeadEnd = 0;
// The end of a rule, or of the whole output.
inline constexpr NodeId kRuleEnd = 1;

struct GrammarNode {
  // All but a fork and a return go on to next[0].
  enum Kind : int8_t {
    kFork,    // Goes on to any of `next`.
    kLexeme,  // Reads lexeme `what`.
    kToken,   // Reads special token `what`.
    kCall,    // Runs the rule that starts at node `what`.
    kLoop,    // Goes round by node `what` so many `times`.
    kReturn,

    // These read nothing, and ask member table `what`. A rule is within at most one loop or object
    // at a time.
    kOpen,   // Starts an object.
    kOffer,  // Passes if any of the members in `times` may come next.
    kTake,   // The same for one member, which is then written.
    kClose,  // Passes if the object may end.

    kFresh,  // Passes if lexeme `what` has a word left that the loop or object has not had.
  };

  // The words of a loop or an object that must differ. A string never equals a bare word, and the
  // bare words 1 and 1.0 are equal.
  enum Distinct : int8_t { kNo, kString, kBare };

  Kind kind = kFork;
  Distinct distinct = kNo;  // Of kLexeme and kFresh.
  int32_t what = 0;
  Bounds times;
  std::vector<NodeId> next;
};

// Every path from the start can reach the end, and a rule reads a byte before it calls or returns.
struct Grammar {
  int64_t Bytes() const;

  std::vector<GrammarNode> nodes;
  std::vector<Lexeme> lexemes;
  std::vector<MemberTable> tables;
  NodeId start = kDeadEnd;
  bool has_distinct = false;
};

// Builds from the end backwards: each node is given what follows it.
class GrammarBuilder {
 public:
  // Both must outlive the builder.
  GrammarBuilder(const TokenTable& tokens, Budget& budget);

  // An id for Read. `dfa` is trimmed.
  int32_t AddLexeme(CharDfa dfa, LexemeEncoding encoding, Bounds length = {});
  const Lexeme& lexeme(int32_t id) const { return grammar_.lexemes[id]; }
  // An id for Ask. The table is filled in once its nodes exist.
  int32_t AddTable();
  MemberTable& table(int32_t id) { return grammar_.tables[id]; }

  NodeId Read(int32_t lexeme, NodeId next, GrammarNode::Distinct distinct = GrammarNode::kNo);
  // As ResponseFormat::Marker. `text` is valid UTF-8.
  NodeId ReadMarker(std::string_view text, NodeId next);
  NodeId Call(NodeId rule, NodeId next);
  NodeId Fork(std::vector<NodeId> next);
  // Its body is a fork. Whoever reaches the loop must be able to go round it.
  NodeId Loop(NodeId body, Bounds times, NodeId next);
  // `kind` is one of those that ask a table.
  NodeId Ask(GrammarNode::Kind kind, int32_t table, NodeId next, Bounds members = {});
  // It must come before a distinct lexeme, and before any text that leads only to that.
  NodeId Fresh(int32_t lexeme, GrammarNode::Distinct distinct, NodeId next);
  // Gives a fork one more way, which is how cycles are made.
  void Extend(NodeId fork, NodeId next);

  // For each node, whether the end of its rule can be reached from it. That is taken for granted of
  // the nodes from kRuleEnd to before `first`.
  std::vector<bool> FindLive(NodeId first = kRuleEnd + 1) const;
  // Drops the ways that are not `live`, as FindLive gave it.
  Grammar Finish(NodeId start, const std::vector<bool>& live) &&;

  NodeId size() const { return grammar_.nodes.size(); }
  const TokenTable& tokens() const { return tokens_; }
  Budget& budget() const { return budget_; }

 private:
  NodeId Add(GrammarNode node);

  const TokenTable& tokens_;
  Budget& budget_;
  Grammar grammar_;
};

}  // namespace sardine::grammar
