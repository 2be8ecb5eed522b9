#include "engine/grammar/regex.h"

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/utf8.h"

namespace sardine::grammar {
namespace {

// A nondeterministic automaton. It is built from its end backwards, so at a lookahead all that
// follows is known, and the lookahead is an intersection with that.
class Nfa {
 public:
  explicit Nfa(Budget& budget) : budget_(budget) {
    accept_ = Add({.kind = kAccept});
    at_end_ = Add({.kind = kAtEnd, .next = {accept_}});
    anything_ = AnythingThen(accept_);
  }

  CharDfa Compile(const RegexTree& tree, Match match) {
    const int32_t entry =
        match == Match::kWhole ? Emit(tree, accept_) : AnythingThen(Emit(tree, anything_));
    return Determinize(entry, /*at_start=*/true);
  }

 private:
  enum Kind { kRead, kFork, kAtStart, kPastStart, kAtEnd, kAccept };
  using Ids = std::vector<int32_t>;

  struct Node {
    Kind kind = kFork;
    Ids next;
    const CharSet* chars = nullptr;  // Of kRead.
    Ids families;                    // Of kRead: see Relate.
    int64_t visited[2] = {};         // By which closure, before and after a kAtEnd.
  };

  int32_t Add(Node node) {
    budget_.Spend(12);
    nodes_.push_back(std::move(node));
    return nodes_.size() - 1;
  }

  int32_t AnythingThen(int32_t next) {
    const int32_t loop = Add({});
    const int32_t read = Add({.kind = kRead, .next = {loop}, .chars = &all_});
    nodes_[loop].next = {read, next};
    return loop;
  }

  // The node that matches `tree` and goes on to `next`.
  int32_t Emit(const RegexTree& tree, int32_t next) {
    if (!budget_.Spend(1)) return next;
    switch (tree.kind) {
      case RegexTree::kChars:
        return Add({.kind = kRead, .next = {next}, .chars = &tree.chars});
      case RegexTree::kSequence:
        for (size_t i = tree.parts.size(); i-- > 0;) next = Emit(tree.parts[i], next);
        return next;
      case RegexTree::kChoice: {
        Node fork;
        for (const RegexTree& part : tree.parts) fork.next.push_back(Emit(part, next));
        return Add(std::move(fork));
      }
      case RegexTree::kRepeat:
        return EmitRepeat(tree.parts[0], tree.times, next);
      case RegexTree::kStart:
        return Add({.kind = kAtStart, .next = {next}});
      case RegexTree::kEnd:
        return Add({.kind = kAtEnd, .next = {next}});
      default:
        return EmitLookahead(tree, next);
    }
  }

  int32_t EmitRepeat(const RegexTree& body, Bounds times, int32_t next) {
    int32_t entry = next;
    if (times.max == kUnbounded) {
      entry = Add({});
      const int32_t again = Emit(body, entry);
      nodes_[entry].next = {again, next};
      if (times.min > 0) entry = again;
      times.max = --times.min;
    }
    const int32_t last_copy = nodes_.size();
    const int lookaheads = lookaheads_;
    const bool varies = times.max > std::max(times.min, 1);
    int32_t family = 0;
    for (int32_t count = times.max; count > 0 && budget_.Spend(1); --count) {
      const int32_t copy = nodes_.size();
      entry = Emit(body, entry);
      if (varies && count >= times.min && lookaheads_ == lookaheads) {
        if (copy == last_copy) family = AddFamilies(nodes_.size() - copy);
        Relate(copy, family);
      }
      if (count > times.min) entry = Add({.next = {entry, next}});
    }
    return entry;
  }

  // The first of `count` new ones.
  int32_t AddFamilies(size_t count) {
    budget_.Spend(count);
    widest_.resize(widest_.size() + count);
    return widest_.size() - count;
  }

  // The nodes at one place in the copies of a body are a family, if each copy may be the last. The
  // newer of two has more repetitions left, so it matches all that the older does.
  void Relate(int32_t copy, int32_t first_family) {
    if (!budget_.Spend(2 * (nodes_.size() - copy))) return;
    for (int32_t id = copy; id < nodes_.size(); ++id) {
      if (nodes_[id].kind == kRead) nodes_[id].families.push_back(first_family + id - copy);
    }
  }

  // `ids` are in order. Keeps only the newest of each family, or .{1,64}@.{1,64} would have 2^64
  // states.
  void DropNarrower(Ids& ids) {
    for (const int32_t id : ids) {
      budget_.Spend(nodes_[id].families.size());
      for (const int32_t family : nodes_[id].families) widest_[family] = id;
    }
    std::erase_if(ids, [&](int32_t id) {
      return std::ranges::any_of(nodes_[id].families,
                                 [&](int32_t family) { return widest_[family] != id; });
    });
  }

  int32_t EmitLookahead(const RegexTree& tree, int32_t next) {
    ++lookaheads_;
    const int32_t body = Emit(tree.parts[0], anything_);
    const auto variant = [&](bool at_start) {
      CharDfa ahead = Determinize(body, at_start);
      if (tree.kind == RegexTree::kNotAhead) ahead = ahead.Complement(budget_);
      return Embed(ahead.Intersect(Determinize(next, at_start), budget_));
    };
    start_matters_ = false;
    const int32_t first = variant(true);
    if (!start_matters_) return first;
    return Add({.next = {Add({.kind = kAtStart, .next = {first}}),
                         Add({.kind = kPastStart, .next = {variant(false)}})}});
  }

  // A node from which the rest of the string must be one of `dfa`.
  int32_t Embed(const CharDfa& dfa) {
    const int32_t base = Add({});
    for (int32_t state = 1; state < dfa.size(); ++state) Add({});
    for (int32_t state = 0; state < dfa.size() && budget_.Spend(1); ++state) {
      Ids next;
      if (dfa.accepts(state)) next.push_back(at_end_);
      for (const auto [first, last, to] : dfa.edges(state)) {
        sets_.push_back(CharSet::Of({{first, last}}));
        next.push_back(Add({.kind = kRead, .next = {base + to}, .chars = &sets_.back()}));
      }
      nodes_[base + state].next = std::move(next);
    }
    return base;
  }

  // The kRead and kAccept nodes that `seeds` lead to without reading, in order.
  Ids Closure(const Ids& seeds, bool at_start) {
    ++closures_;
    Ids found;
    for (const int32_t seed : seeds) stack_.emplace_back(seed, false);
    while (!stack_.empty()) {
      const auto [id, ended] = stack_.back();
      stack_.pop_back();
      budget_.Spend(1);
      Node& node = nodes_[id];
      if (std::exchange(node.visited[ended], closures_) == closures_) continue;
      if (node.kind == kRead || node.kind == kAccept) {
        if (!ended || node.kind == kAccept) found.push_back(id);
        continue;
      }
      if (node.kind == kAtStart || node.kind == kPastStart) {
        start_matters_ |= at_start;
        if (at_start != (node.kind == kAtStart)) continue;
      }
      for (const int32_t next : node.next) stack_.emplace_back(next, ended || node.kind == kAtEnd);
    }
    // Once a search has found its match, the other ways to match add nothing.
    if (nodes_[anything_].visited[0] == closures_) return {accept_, nodes_[anything_].next[0]};
    std::ranges::sort(found);
    found.erase(std::ranges::unique(found).begin(), found.end());
    DropNarrower(found);
    return found;
  }

  // Cuts the characters at `cuts`, and gives for each piece the nodes that `members` go on to.
  std::vector<Ids> Moves(const Ids& members, std::vector<char32_t>& cuts) {
    cuts.clear();
    for (const int32_t id : members) {
      if (id == accept_) continue;
      if (!budget_.Spend(2 * nodes_[id].chars->ranges().size())) return {};
      for (const auto [first, last] : nodes_[id].chars->ranges()) {
        cuts.insert(cuts.end(), {first, static_cast<char32_t>(last + 1)});
      }
    }
    std::ranges::sort(cuts);
    cuts.erase(std::ranges::unique(cuts).begin(), cuts.end());
    std::vector<Ids> moves(cuts.size());
    for (const int32_t id : members) {
      if (id == accept_) continue;
      for (const auto [first, last] : nodes_[id].chars->ranges()) {
        for (size_t i = std::ranges::lower_bound(cuts, first) - cuts.begin(); cuts[i] <= last;
             ++i) {
          if (!budget_.Spend(1)) return {};
          moves[i].push_back(nodes_[id].next[0]);
        }
      }
    }
    return moves;
  }

  // The subset construction.
  CharDfa Determinize(int32_t entry, bool at_start) {
    std::vector<Ids> subsets = {Closure({entry}, at_start)};
    absl::flat_hash_map<Ids, int32_t> by_subset = {{subsets[0], 0}};
    absl::flat_hash_map<Ids, int32_t> by_seeds;
    std::vector<char32_t> cuts;
    CharDfa dfa;
    for (size_t state = 0; state < subsets.size(); ++state) {
      const Ids members = std::move(subsets[state]);
      dfa.AddState(!members.empty() && members[0] == accept_);
      std::vector<Ids> moves = Moves(members, cuts);
      if (!budget_.Spend(16)) return {};
      for (size_t i = 0; i < moves.size(); ++i) {
        if (moves[i].empty()) continue;
        const auto [move, unseen] = by_seeds.try_emplace(std::move(moves[i]));
        if (unseen) {
          if (!budget_.Spend(8)) return {};
          const auto [subset, added] =
              by_subset.try_emplace(Closure(move->first, /*at_start=*/false), subsets.size());
          if (added) subsets.push_back(subset->first);
          move->second = subset->second;
        }
        dfa.AddEdge({cuts[i], cuts[i + 1] - 1, move->second});
      }
    }
    return dfa.Trimmed();
  }

  Budget& budget_;
  const CharSet all_ = CharSet::All();
  std::deque<CharSet> sets_;
  std::vector<Node> nodes_;
  int32_t accept_;  // Node 0.
  int32_t at_end_;
  int32_t anything_;
  Ids widest_;  // By family: the work space of DropNarrower.
  int lookaheads_ = 0;
  int64_t closures_ = 0;
  bool start_matters_ = false;
  std::vector<std::pair<int32_t, bool>> stack_;
};

// Its atoms, with each repetition written out, but at most one past the limit.
int64_t CountAtoms(const RegexTree& tree) {
  int64_t atoms = tree.parts.empty() ? 1 : 0;
  for (const RegexTree& part : tree.parts) atoms += CountAtoms(part);
  if (tree.kind == RegexTree::kRepeat) {
    atoms *= tree.times.max == kUnbounded ? std::max(tree.times.min, 1) : tree.times.max;
  }
  return std::min(atoms, kMaxPatternAtoms + 1);
}

}  // namespace

absl::StatusOr<CharDfa> CompileRegex(std::string_view pattern, Match match, Budget& budget,
                                     Reading reading) {
  ASSIGN_OR_RETURN(const RegexTree tree, RegexTree::Parse(pattern, reading, budget));
  if (CountAtoms(tree) > kMaxPatternAtoms) {
    return Invalid("has more than ", kMaxPatternAtoms,
                   " atoms once its repetitions are written out");
  }
  CharDfa dfa = Nfa(budget).Compile(tree, match);
  RETURN_IF_ERROR(budget.status());
  return dfa;
}

CharDfa Containing(const std::vector<std::string_view>& texts, Budget& budget) {
  RegexTree tree = {.kind = RegexTree::kChoice};
  for (const std::string_view text : texts) {
    if (!budget.Spend(10 * text.size())) return {};
    RegexTree& word = tree.parts.emplace_back();
    for (size_t pos = 0; pos < text.size();) {
      const char32_t c = NextChar(text, pos);
      word.parts.push_back({.kind = RegexTree::kChars, .chars = CharSet::Of({{c, c}})});
    }
  }
  return Nfa(budget).Compile(tree, Match::kAnywhere);
}

}  // namespace sardine::grammar
