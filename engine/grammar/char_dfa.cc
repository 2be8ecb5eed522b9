#include "engine/grammar/char_dfa.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "base/utf8.h"
#include "engine/grammar/bounds.h"

namespace sardine::grammar {

CharDfa CharDfa::OfWords(std::vector<std::string_view> words, Budget& budget) {
  struct Group {  // Words that share their first `depth` bytes.
    uint32_t begin;
    uint32_t end;
    uint32_t depth;
  };
  int64_t bytes = 0;
  for (const std::string_view word : words) bytes += std::ssize(word) + 1;
  if (words.empty() || !budget.Spend(3 * bytes)) return {};
  std::ranges::sort(words);
  CharDfa dfa;
  std::vector<Group> groups = {{0, static_cast<uint32_t>(words.size()), 0}};
  for (size_t state = 0; state < groups.size(); ++state) {
    auto [next, end, depth] = groups[state];
    dfa.AddState(words[next].size() == depth);
    while (next < end && words[next].size() == depth) ++next;
    while (next < end) {
      const uint32_t begin = next;
      size_t after = depth;
      const char32_t c = NextChar(words[begin], after);
      const std::string_view bytes_of_c = words[begin].substr(depth, after - depth);
      while (next < end && words[next].substr(depth).starts_with(bytes_of_c)) ++next;
      dfa.AddEdge({c, c, static_cast<int32_t>(groups.size())});
      groups.push_back({begin, next, static_cast<uint32_t>(after)});
    }
  }
  return dfa;
}

CharDfa CharDfa::Star(const CharSet& chars) {
  CharDfa dfa;
  dfa.AddState(true);
  for (const auto [first, last] : chars.ranges()) dfa.AddEdge({first, last, 0});
  return dfa;
}

void CharDfa::AddState(bool accepts) {
  states_.push_back({static_cast<int32_t>(edges_.size()), 0, accepts});
}

void CharDfa::AddEdge(const Edge& edge) {
  State& state = states_.back();
  if (state.size > 0 && edges_.back().to == edge.to && edges_.back().last + 1 == edge.first) {
    edges_.back().last = edge.last;
  } else {
    edges_.push_back(edge);
    ++state.size;
  }
}

CharDfa CharDfa::Intersect(const CharDfa& other, Budget& budget) const {
  if (size() == 0 || other.size() == 0) return {};
  using Pair = std::pair<int32_t, int32_t>;
  std::vector<Pair> pairs = {{0, 0}};
  absl::flat_hash_map<Pair, int32_t> ids = {{pairs[0], 0}};
  CharDfa both;
  for (size_t state = 0; state < pairs.size(); ++state) {
    const std::span<const Edge> ours = edges(pairs[state].first);
    const std::span<const Edge> theirs = other.edges(pairs[state].second);
    if (!budget.Spend(4 + 2 * (ours.size() + theirs.size()))) return {};
    both.AddState(accepts(pairs[state].first) && other.accepts(pairs[state].second));
    for (auto a = ours.begin(), b = theirs.begin(); a != ours.end() && b != theirs.end();
         ++(a->last < b->last ? a : b)) {
      const char32_t first = std::max(a->first, b->first);
      const char32_t last = std::min(a->last, b->last);
      if (first > last) continue;
      const auto [id, added] = ids.try_emplace(Pair(a->to, b->to), pairs.size());
      if (added) pairs.push_back(id->first);
      both.AddEdge({first, last, id->second});
    }
  }
  return both.Trimmed();
}

CharDfa CharDfa::Union(const CharDfa& other, Budget& budget) const {
  if (size() == 0 || other.size() == 0) return size() == 0 ? other : *this;
  return Complement(budget).Intersect(other.Complement(budget), budget).Complement(budget);
}

CharDfa CharDfa::Complement(Budget& budget) const {
  if (!budget.Spend(4 * (states_.size() + edges_.size()))) return {};
  const int32_t outside = size();
  CharDfa rest;
  const auto add_gap = [&](char32_t first, char32_t end) {
    const char32_t low_end = std::min<char32_t>(end, 0xD800);
    const char32_t high_first = std::max<char32_t>(first, 0xE000);
    if (first < low_end) rest.AddEdge({first, low_end - 1, outside});
    if (high_first < end) rest.AddEdge({high_first, end - 1, outside});
  };
  for (int32_t state = 0; state < size(); ++state) {
    rest.AddState(!accepts(state));
    char32_t next = 0;
    for (const Edge& edge : edges(state)) {
      add_gap(next, edge.first);
      rest.AddEdge(edge);
      next = edge.last + 1;
    }
    add_gap(next, kLastChar + 1);
  }
  rest.AddState(true);
  add_gap(0, kLastChar + 1);
  return rest.Trimmed();
}

CharDfa CharDfa::Trimmed() const {
  const std::vector<int32_t> distances = Distances();
  if (size() == 0 || distances[0] == kUnbounded) return {};
  std::vector<int32_t> ids(size(), -1);
  for (int32_t state = 0, kept = 0; state < size(); ++state) {
    if (distances[state] != kUnbounded) ids[state] = kept++;
  }
  CharDfa trimmed;
  for (int32_t state = 0; state < size(); ++state) {
    if (ids[state] < 0) continue;
    trimmed.AddState(accepts(state));
    for (const auto [first, last, to] : edges(state)) {
      if (ids[to] >= 0) trimmed.AddEdge({first, last, ids[to]});
    }
  }
  return trimmed;
}

std::vector<int32_t> CharDfa::Distances() const {
  // The states with an edge to `s` are sources[starts[s]] up to sources[starts[s + 1]].
  std::vector<int32_t> starts(size() + 1);
  for (const Edge& edge : edges_) ++starts[edge.to];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<int32_t> sources(edges_.size());
  std::vector<int32_t> distances(size(), kUnbounded);
  std::vector<int32_t> queue;
  for (int32_t state = 0; state < size(); ++state) {
    for (const Edge& edge : edges(state)) sources[--starts[edge.to]] = state;
    if (!accepts(state)) continue;
    distances[state] = 0;
    queue.push_back(state);
  }
  for (size_t head = 0; head < queue.size(); ++head) {
    const int32_t state = queue[head];
    for (int32_t i = starts[state]; i < starts[state + 1]; ++i) {
      if (distances[sources[i]] != kUnbounded) continue;
      distances[sources[i]] = distances[state] + 1;
      queue.push_back(sources[i]);
    }
  }
  return distances;
}

bool CharDfa::Accepts(std::string_view text) const {
  if (size() == 0) return false;
  int32_t state = 0;
  for (size_t pos = 0; pos < text.size();) {
    const char32_t c = NextChar(text, pos);
    const std::span<const Edge> found = EdgesFrom(state, c);
    if (found.empty() || found[0].first > c) return false;
    state = found[0].to;
  }
  return accepts(state);
}

std::span<const CharDfa::Edge> CharDfa::EdgesFrom(int32_t state, char32_t c) const {
  const std::span<const Edge> all = edges(state);
  return {std::ranges::lower_bound(all, c, {}, &Edge::last), all.end()};
}

}  // namespace sardine::grammar
