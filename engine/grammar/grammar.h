// A compiled response format: a graph whose paths spell the outputs that are allowed.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "engine/grammar/bounds.h"
#include "engine/grammar/budget.h"
#include "engine/grammar/lexeme.h"
#include "engine/grammar/token_table.h"

namespace sardine::grammar {

using NodeId = int32_t;

inline constexpr NodeId kDeadEnd = 0;
// The end of a rule, or of the whole output.
inline constexpr NodeId kRuleEnd = 1;

struct GrammarNode {
  enum Kind {
    kFork,    // Goes on to any of `next`.
    kLexeme,  // Reads lexeme `what`, then next[0].
    kToken,   // Reads special token `what`, then next[0].
    kCall,    // Runs the rule that starts at node `what`, then next[0].
    kLoop,    // Goes round by node `what` so many `times`, then next[0]. At most one in a rule.
    kReturn
  };

  Kind kind = kFork;
  int32_t what = 0;
  Bounds times;
  std::vector<NodeId> next;
};

// Every path from the start can reach the end, and a rule reads a byte before it calls or returns.
struct Grammar {
  int64_t Bytes() const;

  std::vector<GrammarNode> nodes;
  std::vector<Lexeme> lexemes;
  NodeId start = kDeadEnd;
};

// Builds from the end backwards: each node is given what follows it.
class GrammarBuilder {
 public:
  // Both must outlive the builder.
  GrammarBuilder(const TokenTable& tokens, Budget& budget);

  // An id for Read. `dfa` is trimmed.
  int32_t AddLexeme(CharDfa dfa, LexemeEncoding encoding, Bounds length = {});

  NodeId Read(int32_t lexeme, NodeId next);
  // As ResponseFormat::Marker. `text` is valid UTF-8.
  NodeId ReadMarker(std::string_view text, NodeId next);
  NodeId Call(NodeId rule, NodeId next);
  NodeId Fork(std::vector<NodeId> next);
  // Its body is a fork. Whoever reaches the loop must be able to go round it.
  NodeId Loop(NodeId body, Bounds times, NodeId next);
  // Gives a fork one more way, which is how cycles are made.
  void Extend(NodeId fork, NodeId next);

  // For each node, whether the end of its rule can be reached from it.
  std::vector<bool> FindLive() const;
  // Drops the ways that are not `live`, as FindLive gave it.
  Grammar Finish(NodeId start, const std::vector<bool>& live) &&;

  const TokenTable& tokens() const { return tokens_; }
  Budget& budget() const { return budget_; }

 private:
  NodeId Add(GrammarNode node);

  const TokenTable& tokens_;
  Budget& budget_;
  Grammar grammar_;
};

}  // namespace sardine::grammar
