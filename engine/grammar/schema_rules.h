// From JSON Schemas to the rules of a grammar.
#pragma once

#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/files/json.h"
#include "engine/grammar/grammar.h"

namespace sardine::grammar {

// Lexemes that the schemas of one grammar share, by a description of each.
using SharedLexemes = absl::flat_hash_map<std::string, int32_t>;

// The node that reads one value of the schema and goes on to `next`. Messages start with `field`.
absl::StatusOr<NodeId> AddSchema(const Json& schema, std::string_view field, NodeId next,
                                 GrammarBuilder& builder, SharedLexemes& lexemes);

}  // namespace sardine::grammar
