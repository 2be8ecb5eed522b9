// Follows a grammar byte by byte.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "engine/grammar/grammar.h"

namespace sardine::grammar {

// One way to read the output so far.
struct Item {
  static constexpr int32_t kNoFrame = -1;
  static constexpr int32_t kForgotten = -1;

  auto operator<=>(const Item&) const = default;

  NodeId node = kDeadEnd;
  // The items to go on with when the rule ends. All who call a rule at one byte share a frame, so
  // alternatives that begin alike add up and do not multiply, however deep they nest.
  int32_t frame = kNoFrame;
  int32_t rounds = 0;  // Of the rule's loop, or the members of its object.
  // These three are notes: the MemberTable::Taken of its object, the distinct words that are used,
  // and the bytes so far of the next. The last two may be kForgotten.
  int32_t taken = 0;
  int32_t words = 0;
  int32_t word = 0;
  Cursor at;
};

// All the ways, as a value.
struct Position {
  // Those of frame 0, of frame 1 and so on, each frame ended by an item at kDeadEnd, and then those
  // that read next.
  std::vector<Item> items;
  // From note 1 on, each as its size and its text. Note 0 is empty.
  std::u32string notes;
};

template <typename T>
absl::string_view BytesOf(const T& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(values[0])};
}

// A deterministic automaton, built as far as it is walked. It lasts for one token and its mask, so
// it needs no lock and no eviction.
class Parser {
 public:
  using State = uint16_t;
  static constexpr State kStuck = 0;
  // What may follow depends on a word that is forgotten.
  static constexpr State kUnsure = 1;

  // Each byte of a distinct word leads to a new state, which is too many for a walk of the whole
  // vocabulary. A forgetful parser drops a word as soon as it is unlike all that are used.
  enum class Memory { kExact, kForgetful };

  // A unit of `work` is about what it takes to visit a node of a trie, a few nanoseconds. When that
  // is spent, everything leads to kStuck. `grammar` must outlive the parser.
  Parser(const Grammar& grammar, int64_t work, Memory memory = Memory::kExact);

  State Start();
  State Load(const Position& position);
  Position Save(State state) const;
  // `items` are some of a state's, in order.
  State StateOf(const std::vector<Item>& items);

  State Next(State state, uint8_t byte) {
    const State known = moves_[state][byte];
    return known != kUnknown ? known : FindNext(state, byte);
  }
  State Read(State state, std::string_view bytes) {
    for (const char byte : bytes) state = Next(state, byte);
    return state;
  }
  State NextBySpecial(State state, int32_t token);

  // At a lexeme, at a special token, or at the end of the output.
  std::span<const Item> items(State state) const { return states_[state]; }
  // Whether what the item may read of its lexeme depends on the words that are used.
  bool NearsUsedWord(const Item& item) const;
  const Grammar& grammar() const { return grammar_; }

  // Whether to go on.
  bool Spend(int64_t work) { return (work_left_ -= work) >= 0; }
  int64_t work_left() const { return work_left_; }
  bool exhausted() const { return work_left_ < 0; }

 private:
  static constexpr State kUnknown = UINT16_MAX;

  // Numbers lists of items, each different list once.
  class ItemLists {
   public:
    int32_t Intern(const std::vector<Item>& items);
    int32_t size() const { return lists_.size(); }
    std::span<const Item> operator[](int32_t id) const { return lists_[id]; }

   private:
    std::vector<std::vector<Item>> lists_;
    absl::flat_hash_map<absl::string_view, int32_t> ids_;
  };

  State FindNext(State state, uint8_t byte);
  // The state of all that `open_` leads to without reading.
  State Close();
  void Drain();
  void Expand(const Item& item);
  void ExpandLexeme(const GrammarNode& node, const Item& item);
  void ExpandMember(const GrammarNode& node, Item item);

  int32_t Note(std::u32string text);
  bool ReadDistinct(const GrammarNode& node, Item& item, uint8_t byte, ByteRange& same);
  // Whether `word`, which has led to `at`, can become one that is not among `words`.
  bool CanDiffer(const Lexeme& lexeme, const Cursor& at, std::u32string word,
                 std::u32string_view words);

  const Grammar& grammar_;
  int64_t work_left_;
  const Memory memory_;
  bool unsure_ = false;  // Whether the step under way needs what is forgotten.
  absl::node_hash_map<std::u32string, int32_t> note_ids_;
  std::vector<std::u32string_view> notes_;
  ItemLists frames_;
  ItemLists states_;
  std::vector<std::array<State, 256>> moves_;

  // The work space of Close.
  std::vector<Item> open_;
  std::vector<Item> closed_;
  std::vector<Item> callers_;
  std::vector<std::pair<NodeId, Item>> calls_;  // A rule, and where it returns to.
  absl::flat_hash_set<std::array<int32_t, 5>> seen_;
};

}  // namespace sardine::grammar
