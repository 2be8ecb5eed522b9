// From the shapes of one schema to the nodes of a grammar.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/grammar/grammar.h"
#include "engine/grammar/notation.h"
#include "engine/grammar/schema_rules.h"
#include "engine/grammar/shape.h"

namespace sardine::grammar {

// One rule for each branch that a value may have to meet. Rules are written in turn, not as they
// are met, so a recursive schema needs no recursion. Each function gives the node that reads its
// part and goes on to `next`, or else ends the rule.
class RuleWriter {
 public:
  // All must outlive it. `notation` is null for a JSON value.
  RuleWriter(const Subschemas& schemas, bool strict, const Notation* notation,
             GrammarBuilder& builder, SharedParts& shared);

  absl::StatusOr<NodeId> Write(NodeId next);

 private:
  using Rule = std::tuple<Branch, TypeSet, Branch>;  // As Shapes::Merge takes them.
  using Distinct = GrammarNode::Distinct;

  // The members of an object, in the order of its table: those with a name by name, then the rest.
  struct Roster {
    struct Key {
      std::string_view name;
      int32_t names = -1;  // Or else the lexeme of the names.
      StringSet strings;   // And the set of them.
      const Conjunction* value = nullptr;
    };

    int32_t table = 0;
    std::vector<Key> keys;
    int32_t named = 0;
    Distinct distinct = GrammarNode::kNo;
  };

  // rule_writer.cc
  absl::StatusOr<NodeId> Value(const Conjunction& conjunction, NodeId next,
                               TypeSet types = kAllTypes);
  absl::Status WriteRule(const Shape& shape, NodeId rule);
  NodeId Shared(const std::string& description, absl::FunctionRef<CharDfa()> make, Bounds length,
                NodeId next);
  // A pattern of our own.
  SharedDfa Known(const std::string& pattern);
  NodeId Syntax(const std::string& pattern, NodeId next);
  int32_t LexemeOf(const StringSet& strings, LexemeEncoding encoding);
  NodeId Literal(std::string_view text, LexemeEncoding encoding, NodeId next);
  // Null, booleans and listed numbers. With `once`, each in one way.
  std::vector<std::string> Spellings(const Shape& shape, bool once) const;
  NodeId Numbers(const NumberSet& set, bool points);
  // The lexeme of what stands between the quotes.
  int32_t Unquoted(const StringSet& strings, Distinct distinct);
  NodeId Quoted(int32_t lexeme, Distinct distinct, NodeId next);
  bool python() const { return notation_ != nullptr && notation_->python; }
  bool json() const { return notation_ == nullptr || notation_->quote.empty(); }

  // array_rules.cc
  absl::StatusOr<NodeId> Array(const ArrayShape& array);
  // These start at the first element, and give a dead end if there can be none.
  absl::StatusOr<NodeId> Elements(const ArrayShape& array, NodeId close);
  absl::StatusOr<NodeId> CountedElements(const ArrayShape& array, NodeId close);
  absl::StatusOr<NodeId> UniqueElements(const ArrayShape& array, NodeId close);

  // object_rules.cc
  absl::StatusOr<Roster> Enroll(const ObjectShape& object, bool bare_keys, bool others);
  absl::Status EnrollOthers(const ObjectShape& object, bool bare_keys, Roster& roster);
  absl::StatusOr<NodeId> Object(const ObjectShape& object);
  // From the opening quote of any key, if it has one. `values` has the node after each colon.
  NodeId Keys(const Roster& roster, std::span<const NodeId> values, const std::string& quote);
  // Reads the names of `range` from byte `depth` on. `takes` has the node after each.
  NodeId KeyTree(const Roster& roster, std::span<const NodeId> takes, LexemeEncoding encoding,
                 Bounds range, size_t depth);
  absl::StatusOr<NodeId> Members(const ObjectShape& object, NodeId next);
  absl::StatusOr<NodeId> NotedMember(const Roster& roster, const Roster::Key& key, NodeId next);
  // `others` are the types that have the same markers.
  absl::StatusOr<NodeId> BareString(const Conjunction& value, TypeSet others,
                                    std::string_view after, NodeId next);

  const Subschemas& schemas_;
  const bool strict_;
  const Notation* const notation_;
  const std::string gap_;  // The pattern of the space within brackets and after commas.
  GrammarBuilder& builder_;
  Budget& budget_;
  SharedParts& shared_;
  Shapes shapes_;
  absl::flat_hash_map<Rule, NodeId> rules_;
  std::vector<std::pair<Rule, NodeId>> unwritten_;
};

}  // namespace sardine::grammar
