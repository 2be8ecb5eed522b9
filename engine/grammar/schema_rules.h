// From JSON Schemas to the rules of a grammar.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "base/json.h"
#include "engine/grammar/grammar.h"
#include "engine/grammar/regex.h"

namespace sardine::grammar {

// What the schemas of one grammar build only once.
struct SharedParts {
  absl::flat_hash_map<std::string, int32_t> lexemes;  // By a description of each.
  absl::flat_hash_map<std::pair<std::string, Match>, std::unique_ptr<CharDfa>> patterns;
};

// The node that reads one value of the schema and goes on to `next`. Messages start with `field`.
absl::StatusOr<NodeId> AddSchema(const Json& schema, std::string_view field, NodeId next,
                                 GrammarBuilder& builder, SharedParts& shared);

}  // namespace sardine::grammar
