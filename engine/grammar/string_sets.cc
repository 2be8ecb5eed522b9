#include "engine/grammar/string_sets.h"

#include <utility>

#include "base/utf8.h"

namespace sardine::grammar {
namespace {

// The state is the length so far.
CharDfa StringsOfLength(Bounds length, Budget& budget) {
  const int32_t last = length.max == kUnbounded ? length.min : length.max;
  CharDfa dfa;
  if (!budget.Spend(int64_t{4} * last)) return dfa;
  const CharSet all = CharSet::All();
  for (int32_t state = 0; state <= last; ++state) {
    dfa.AddState(state >= length.min);
    if (state == length.max) break;
    for (const auto [from, to] : all.ranges()) dfa.AddEdge({from, to, length.Next(state)});
  }
  return dfa;
}

}  // namespace

StringSet StringSet::Union(std::span<const StringSet> sets, Budget& budget) {
  if (sets.size() == 1) return sets[0];
  CharDfa all;
  for (const StringSet& set : sets) {
    all = all.Union(set.Automaton().Intersect(StringsOfLength(set.length, budget), budget), budget);
  }
  return {Share(std::move(all))};
}

bool StringSet::empty() const {
  if (length.empty() || dfa == nullptr) return length.empty();
  return dfa->size() == 0 || (length.max != kUnbounded && dfa->Distances()[0] > length.max);
}

bool StringSet::Contains(std::string_view text) const {
  return length.Contains(CountChars(text)) && (dfa == nullptr || dfa->Accepts(text));
}

StringSet StringSet::Within(const SharedDfa& other, Budget& budget) const {
  if (other == nullptr || other == dfa) return *this;
  return {dfa == nullptr ? other : Share(dfa->Intersect(*other, budget)), length};
}

StringSet StringSet::Without(const CharDfa& other, Budget& budget) const {
  return other.size() == 0 ? *this : Within(Share(other.Complement(budget)), budget);
}

absl::StatusOr<SharedDfa> Patterns::Find(const std::string& pattern, Match match, Reading reading) {
  budget_.Spend(1 + pattern.size() / 16);
  if (pattern.find_first_of("\\.$") == std::string::npos) reading = Reading::kNarrow;
  SharedDfa& dfa = known_[{pattern, match, reading}];
  if (dfa == nullptr) {
    ASSIGN_OR_RETURN(CharDfa compiled, CompileRegex(pattern, match, budget_, reading));
    dfa = Share(std::move(compiled));
  }
  return dfa;
}

}  // namespace sardine::grammar
