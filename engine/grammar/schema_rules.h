// From JSON Schemas to the rules of a grammar.
#pragma once

#include <string>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/grammar/grammar.h"
#include "engine/grammar/response_format.h"
#include "engine/grammar/string_sets.h"

namespace sardine::grammar {

// What the schemas of one grammar build only once.
struct SharedParts {
  explicit SharedParts(Budget& budget) : patterns(budget) {}

  // The strings that do not contain `text`.
  SharedDfa Without(const std::string& text, Budget& budget);
  void Clear();

  Patterns patterns;
  absl::flat_hash_map<std::string, SharedDfa> without;
  // Lexemes, by a description of each, or by a StringSet and an encoding.
  absl::flat_hash_map<std::string, int32_t> lexemes;
  absl::flat_hash_map<std::tuple<SharedDfa, int32_t, int32_t, LexemeEncoding>, int32_t> strings;
};

// The node that reads a format of kSchema or kMembers and goes on to `next`.
absl::StatusOr<NodeId> AddSchema(const ResponseFormat& format, NodeId next, GrammarBuilder& builder,
                                 SharedParts& shared);

}  // namespace sardine::grammar
