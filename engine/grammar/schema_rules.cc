#include "engine/grammar/schema_rules.h"

#include <algorithm>
#include <utility>

#include "base/utf8.h"
#include "engine/grammar/rule_writer.h"

namespace sardine::grammar {
namespace {

// An error about a value of the schema has its path in the schema's document. This gives it the
// path in the request, where the schema is `field`. Any other error is about the whole schema.
absl::Status InSchemaField(const absl::Status& status, const Json& schema, std::string_view field) {
  ErrorDetails details = DetailsOf(status);
  const std::string root = schema.Where();
  if (!details.at_fault || !details.at_fault->Path().starts_with(root)) {
    return Prepend(ErrorDetails::Of(Field::AsSent(std::string(field)), " "), status);
  }
  std::string within = details.at_fault->Path().substr(root.size());
  if (within.starts_with(": ")) within.replace(0, 2, ".");  // The schema is a whole document.
  details.at_fault = Field::AsSent(Cat(field, within));
  details.parts.front() = *details.at_fault;
  return details.ToStatus(status.code());
}

absl::Status CheckNotation(const Notation& notation) {
  bool valid = IsValidUtf8(notation.separator) && IsValidUtf8(notation.quote);
  for (const auto& [before, after] : notation.members) {
    valid &= IsValidUtf8(before) && IsValidUtf8(after) &&
             std::ranges::count(before, Notation::kKey) == 1;
  }
  return valid ? absl::OkStatus()
               : Invalid("a notation must be UTF-8, with the key once before each value");
}

absl::StatusOr<NodeId> AddWithRigor(const ResponseFormat& format, Rigor rigor, NodeId next,
                                    GrammarBuilder& builder, SharedParts& shared) {
  Budget& budget = builder.budget();
  const absl::StatusOr<Subschemas> schemas =
      ReadSchema(format.schema, rigor, shared.patterns, budget);
  absl::StatusOr<NodeId> entry = schemas.ok() ? RuleWriter(*schemas, rigor == Rigor::kStrict,
                                                           format.notation.get(), builder, shared)
                                                    .Write(next)
                                              : schemas.status();
  if (!budget.status().ok()) entry = budget.status();
  return entry.ok() ? entry : InSchemaField(entry.status(), format.schema, format.field);
}

}  // namespace

SharedDfa SharedParts::Without(const std::string& text, Budget& budget) {
  SharedDfa& dfa = without[text];
  if (dfa == nullptr) dfa = Share(Containing({text}, budget).Complement(budget));
  return dfa;
}

void SharedParts::Clear() {
  patterns.Clear();
  without.clear();
  lexemes.clear();
  strings.clear();
}

absl::StatusOr<NodeId> AddSchema(const ResponseFormat& format, NodeId next, GrammarBuilder& builder,
                                 SharedParts& shared) {
  if (format.notation != nullptr) RETURN_IF_ERROR(CheckNotation(*format.notation));
  if (!format.loose) return AddWithRigor(format, Rigor::kStrict, next, builder, shared);
  // Where it is too complex or nothing fits it, less of it is enforced. The nodes of an attempt
  // that fails are never reached.
  Budget& budget = builder.budget();
  for (const Rigor rigor : {Rigor::kLoose, Rigor::kOutline}) {
    const NodeId first = builder.size();
    const int64_t aside = budget.SetAside();
    absl::StatusOr<NodeId> entry = AddWithRigor(format, rigor, next, builder, shared);
    if (!budget.status().ok()) shared.Clear();
    budget.GiveBack(aside);
    if (entry.ok() && builder.FindLive(first)[*entry]) return entry;
  }
  return AddWithRigor(format, Rigor::kType, next, builder, shared);
}

}  // namespace sardine::grammar
