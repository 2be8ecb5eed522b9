#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "engine/grammar/budget.h"
#include "engine/grammar/char_set.h"

namespace sardine::grammar {

// A set of strings, as a deterministic automaton over code points. State 0 is the start, and the
// empty set may have no states.
class CharDfa {
 public:
  struct Edge {
    char32_t first;
    char32_t last;
    int32_t to;
  };

  // `words` are valid UTF-8.
  static CharDfa OfWords(std::vector<std::string_view> words, Budget& budget);
  // Any number of these characters.
  static CharDfa Star(const CharSet& chars);

  // States are added in order, each followed by its edges in order.
  void AddState(bool accepts);
  void AddEdge(const Edge& edge);

  CharDfa Intersect(const CharDfa& other, Budget& budget) const;
  CharDfa Union(const CharDfa& other, Budget& budget) const;
  CharDfa Complement(Budget& budget) const;
  // Without the states that lead to no accepting one.
  CharDfa Trimmed() const;

  // For each state the fewest characters to an accepting one, or kUnbounded.
  std::vector<int32_t> Distances() const;
  // `text` is valid UTF-8.
  bool Accepts(std::string_view text) const;

  int32_t size() const { return states_.size(); }
  bool accepts(int32_t state) const { return states_[state].accepts; }
  std::span<const Edge> edges() const { return edges_; }
  std::span<const Edge> edges(int32_t state) const {
    return edges().subspan(states_[state].begin, states_[state].size);
  }
  // The edges of `state`, from the first that ends at or after `c`.
  std::span<const Edge> EdgesFrom(int32_t state, char32_t c) const;
  int64_t Bytes() const {
    return states_.capacity() * sizeof(State) + edges_.capacity() * sizeof(Edge);
  }

 private:
  struct State {
    int32_t begin;
    int32_t size;
    bool accepts;
  };

  std::vector<State> states_;
  std::vector<Edge> edges_;
};

}  // namespace sardine::grammar
