// Sets of strings, and the patterns that make them.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/grammar/bounds.h"
#include "engine/grammar/budget.h"
#include "engine/grammar/char_dfa.h"
#include "engine/grammar/regex.h"

namespace sardine::grammar {

using SharedDfa = std::shared_ptr<const CharDfa>;

inline SharedDfa Share(CharDfa dfa) { return std::make_shared<const CharDfa>(std::move(dfa)); }

struct StringSet {
  // All that is in any of them.
  static StringSet Union(std::span<const StringSet> sets, Budget& budget);

  // True only if it is empty. A set that only its least length makes so may be missed.
  bool empty() const;
  bool Contains(std::string_view text) const;
  StringSet Within(const SharedDfa& other, Budget& budget) const;
  StringSet Without(const CharDfa& other, Budget& budget) const;
  // Without regard to `length`.
  CharDfa Automaton() const { return dfa ? *dfa : CharDfa::Star(CharSet::All()); }

  SharedDfa dfa;  // Null for any string.
  Bounds length;
};

// Compiles each pattern once.
class Patterns {
 public:
  // `budget` must outlive it.
  explicit Patterns(Budget& budget) : budget_(budget) {}

  // As CompileRegex.
  absl::StatusOr<SharedDfa> Find(const std::string& pattern, Match match, Reading reading);
  void Clear() { known_.clear(); }

 private:
  Budget& budget_;
  absl::flat_hash_map<std::tuple<std::string, Match, Reading>, SharedDfa> known_;
};

}  // namespace sardine::grammar
